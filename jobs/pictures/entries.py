"""Gather what a report shows of each run: from its folder, and where that can be opened from its cache."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from string import ascii_uppercase

from fsar.errors import FsarError, UsageError
from fsar.jobs.pictures.episode import ShownEpisode, first_episode
from fsar.jobs.pictures.frames import Frames, frames_of
from fsar.stores.cache import Cache, open_cache
from fsar.train.data.episodes import EpisodePool
from fsar.train.data.loader import pool_of
from fsar.train.evaluation.evaluate import evaluate, opened
from fsar.train.evaluation.results import Score
from fsar.train.fit.plan import WAYS, fingerprint
from fsar.train.machine import Machine, MachineSettings
from fsar.train.model import Model
from fsar.train.runs import RESULTS, WEIGHTS, Run, open_run

_COLOURS = "#2563eb #d9570b #0f8a5f #9333ea #d6285b #0e7f96 #a16207 #4f46a5 #5c7f12 #64748b"


@dataclass(kw_only=True, eq=False)
class ReportedRun:
    """A run on the page."""

    run: Run
    name: str
    letter: str
    colour: str
    scores: list[Score]
    data: str | None
    """A hash of the scored videos. Entries that share it were scored on the same episodes."""
    source: str
    """The data set and cache of the scores, in words."""
    kept: int | None
    """The step of the weights; None where there are none yet."""
    episode: ShownEpisode | None = None
    left_out: list[str] = field(default_factory=list)


def gather(runs: Sequence[Run | str | Path], other: Cache | str | Path | None) -> list[ReportedRun]:
    """An entry for each distinct run, on its own cache or all on `other`."""
    if not runs:
        raise UsageError("There is nothing to report on. Name at least one run folder.")
    found = (run if isinstance(run, Run) else open_run(run) for run in runs)
    distinct = {run.path.resolve(): run for run in found}
    given = None if other is None else opened(other)
    own_cache, frames_at = cache(open_cache), cache(frames_of)  # runs mostly share a cache and an episode
    colours, entries = _COLOURS.split(), []
    for n, (name, run) in enumerate(zip(_names(list(distinct)), distinct.values(), strict=True)):
        entry = ReportedRun(
            run=run,
            name=name,
            letter=ascii_uppercase[n % 26] + str(n // 26 or ""),
            colour=colours[n % len(colours)],
            scores=run.results,
            data=run.read_json(RESULTS).get("data"),
            source=_source(run.record.dataset, run.record.cache),
            kept=run.read_notes(WEIGHTS).get("step"),
        )
        try:
            _add_from_cache(entry, given or own_cache(run.record.cache), frames_at, rescore=given is not None)
        except (FsarError, OSError) as error:
            entry.left_out.append(
                f"All that needs the named cache; any scores here are from the end of training. {error}"
                if given
                else f"The episode and the attention. {error} (`--cache DIR` names a cache that has moved.)"
            )
        if not entry.scores:
            why = "the cache has too few test clips" if run.finished else "training is unfinished"
            entry.left_out.insert(0, f"The test scores, because {why}.")
        entries.append(entry)
    return entries


def _add_from_cache(
    entry: ReportedRun, store: Cache, frames_at: Callable[[Cache, int, str], Frames], *, rescore: bool
) -> None:
    model = Model.trained(store, entry.run, Machine.pick(MachineSettings(device="cpu", precision="float32")))
    pool = pool_of(store, "test", model.layers.values())
    if rescore and entry.run.finished and (data := fingerprint(store, pool)) != entry.data:
        shots = (1, 5) if pool.most_shots >= 5 else (1,)
        entry.scores = evaluate(entry.run, store, ways=_ways(pool), shots=shots, progress=True)
        entry.data, entry.source = data, _source(store.dataset, str(store.location))
    if not entry.scores:  # the test classes are not looked at before the final score
        val, train = (pool_of(store, split, model.layers.values()) for split in ("val", "train"))
        pool = val if len(val.classes) > 1 else train
    layer = next(iter(model.layers.values()))
    episode = entry.episode = first_episode(
        model, pool, _ways(pool), lambda row: frames_at(store, row, layer)
    )
    problems = [video.frames.problem for video in (episode.query, *episode.supports) if video.frames.problem]
    if problems and (episode.levels or episode.attention):
        entry.left_out.append(f"The frames of {len(problems)} of the episode's 3 clips. {problems[0]}")


def _ways(pool: EpisodePool) -> int:
    return max(min(WAYS, len(pool.classes)), 2)


def _names(paths: list[Path]) -> list[str]:
    """Each path's shortest ending that no other has."""
    depths = range(1, max(len(path.parts) for path in paths) + 1)
    endings = Counter(path.parts[-n:] for path in paths for n in depths if n <= len(path.parts))
    return [str(Path(*next(p.parts[-n:] for n in depths if endings[p.parts[-n:]] == 1))) for p in paths]


def _source(dataset: str, location: str) -> str:
    folder = "/".join(location.split("/")[-2:])
    return folder if dataset in ("folder", "csv") else f"{dataset} in {folder}"
