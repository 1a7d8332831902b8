"""Collect what the report shows of each run: scores from its folder, and pictures from its cache."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache
from pathlib import Path
from string import ascii_uppercase

from fsar.errors import CacheError, FsarError
from fsar.jobs.pictures.episode import ShownEpisode, first_episode
from fsar.jobs.pictures.frames import Frames, frames_of
from fsar.jobs.pictures.mistakes import Mistake, confident_mistakes
from fsar.stores.cache import Cache, open_cache
from fsar.train.data.episodes import EpisodePool
from fsar.train.data.loader import pool_of
from fsar.train.evaluation.evaluate import evaluate, opened
from fsar.train.evaluation.results import Score
from fsar.train.fit.plan import WAYS, fingerprint
from fsar.train.machine import Machine, MachineSettings
from fsar.train.model import Model
from fsar.train.runs import RESULTS, WEIGHTS, Run

_COLOURS = "#2563eb #d9570b #0f8a5f #9333ea #d6285b #0e7f96 #a16207 #4f46a5 #5c7f12 #64748b"


@dataclass(kw_only=True, eq=False)
class ReportedRun:
    run: Run
    name: str
    letter: str
    colour: str
    scores: list[Score]
    videos_hash: str | None
    """A hash of the scored videos. Runs that share it were scored on the same episodes."""
    source: str
    """The data set and cache of the scores, in words."""
    best_step: int | None
    """The step of the saved weights, or None if there are none yet."""
    episode: ShownEpisode | None = None
    mistakes: list[Mistake] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    """What the page lacks for this run, and why."""


def collect_runs(runs: Sequence[Run], other_cache: Cache | str | Path | None) -> list[ReportedRun]:
    """An entry for each distinct run. Each is shown on its own cache, unless `other_cache` is given."""
    distinct = {run.path.resolve(): run for run in runs}
    given = None if other_cache is None else opened(other_cache)
    own_cache, frames_at = (
        cache(open_cache),
        lru_cache(16)(frames_of),
    )  # runs often share a cache and an episode
    colours, entries = _COLOURS.split(), []
    for n, (name, run) in enumerate(zip(_short_names(list(distinct)), distinct.values(), strict=True)):
        entry = ReportedRun(
            run=run,
            name=name,
            letter=ascii_uppercase[n % 26] + str(n // 26 or ""),
            colour=colours[n % len(colours)],
            scores=run.results,
            videos_hash=run.read_json(RESULTS).get("data"),
            source=_describe_source(run.record.dataset, run.record.cache),
            best_step=run.read_notes(WEIGHTS).get("step"),
        )
        try:
            _add_from_cache(entry, given or own_cache(run.record.cache), frames_at, rescore=given is not None)
        except (FsarError, OSError) as error:
            missing = "The mistakes, the episode and the attention."
            if given:
                missing += " Any scores here are from the end of training, not from --cache."
            moved = not given and isinstance(error, CacheError)
            entry.left_out.append(f"{missing} {error}{' If the cache has moved, give --cache DIR.' * moved}")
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
    if rescore and entry.run.finished and (data := fingerprint(store, pool)) != entry.videos_hash:
        entry.scores = evaluate(entry.run, store, ways=_ways(pool), progress=True)
        entry.videos_hash, entry.source = data, _describe_source(store.dataset, str(store.location))
    if not entry.scores:  # the test classes are not looked at before the final score
        val, train = (pool_of(store, split, model.layers.values()) for split in ("val", "train"))
        pool = val if len(val.classes) > 1 else train
    layer = next(iter(model.layers.values()))

    def read_frames(row: int) -> Frames:
        return frames_at(store, row, layer)

    episode = entry.episode = first_episode(model, pool, _ways(pool), read_frames)
    videos = [episode.query, *episode.supports] if episode.matches or episode.attention else []
    if entry.scores:  # this embeds every test video, so it uses a GPU if there is one
        model = Model.trained(store, entry.run, Machine.pick(MachineSettings()))
        entry.mistakes = confident_mistakes(model, pool, _ways(pool), read_frames)
    videos += [mistake.video for mistake in entry.mistakes]
    if problems := [video.problem for video in videos if video.problem]:
        entry.left_out.append(f"The frames of videos that cannot be read. {problems[0]}")


def _ways(pool: EpisodePool) -> int:
    return max(min(WAYS, len(pool.classes)), 2)


def _short_names(paths: list[Path]) -> list[str]:
    """The fewest last parts of each path that tell it from the others."""
    depths = range(1, max(len(path.parts) for path in paths) + 1)
    endings = Counter(path.parts[-n:] for path in paths for n in depths if n <= len(path.parts))
    return [str(Path(*next(p.parts[-n:] for n in depths if endings[p.parts[-n:]] == 1))) for p in paths]


def _describe_source(dataset: str, location: str) -> str:
    folder = "/".join(location.split("/")[-2:])
    return folder if dataset in ("folder", "csv") else f"{dataset} in {folder}"
