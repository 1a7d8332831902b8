"""Plan a sweep: the runs of each row, all checked before any is trained."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path, PurePath
from typing import Any

from fsar.errors import CacheError, FsarError, UsageError
from fsar.jobs.extract.workers import require_persistent_paths
from fsar.jobs.sweep.file import Sweep, SweepData, SweepRow, read_sweep
from fsar.pipeline.datasets import DATASETS
from fsar.stores.cache import Cache, open_cache
from fsar.stores.listing import SPLITS
from fsar.stores.location import locate
from fsar.stores.manifest import read_manifest
from fsar.train.data.extraction_hints import MissingLayerError, command_to_make
from fsar.train.data.layer_choice import wanted_layers
from fsar.train.data.loader import pool_of
from fsar.train.evaluation.evaluate import EPISODES, Protocol
from fsar.train.evaluation.results import Score, percent
from fsar.train.fit.plan import fingerprint
from fsar.train.fit.training import RUNS, TrainingJob
from fsar.train.machine import MachineSettings
from fsar.train.model import inputs_for
from fsar.train.runs import is_run, open_run
from fsar.train.settings.parsing import check_name, convert, field_names, merge, with_plain_keys
from fsar.train.settings.run_settings import resolve, setting_names, with_recipe


@dataclass(frozen=True, kw_only=True)
class SweepTask:
    """One run and its scores. It holds all that a worker on another machine needs."""

    cache: str
    settings: dict[str, Any]
    out: Path
    protocol: Protocol
    scores_file: str
    """The file of the run that keeps the scores, named after the protocol and the videos scored."""
    progress: bool

    @property
    def key(self) -> tuple[Path, str]:
        return self.out, self.scores_file

    def saved_scores(self) -> list[Score]:
        """The scores of an earlier sweep, unless their run has been damaged since."""
        if not is_run(self.out):
            return []
        run = open_run(self.out)
        return [] if run.damage() else run.read_scores(self.scores_file)


@dataclass(frozen=True, kw_only=True)
class SweepCell:
    """A task's place in the table."""

    row: SweepRow
    data: SweepData
    task: SweepTask
    unlike_paper: str
    """Why its scores cannot be compared with the published ones; empty if they can."""


def plan_sweep(
    file: str | Path,
    *,
    caches: Sequence[str | Path] = (),
    settings: Mapping[str, Any] | None = None,
    seeds: Iterable[int] | None = None,
    out: str | Path = RUNS,
    progress: bool = False,
) -> tuple[Sweep, list[SweepCell]]:
    """Check every run of a sweep without training any. One error names all the extractions that it lacks."""
    sweep, overrides = read_sweep(file), with_plain_keys(settings or {})
    if "seed" in overrides:
        seeds = [convert("seed", overrides.pop("seed"), int)]
    sweep = replace(sweep, seeds=tuple(dict.fromkeys(sweep.seeds if seeds is None else seeds)))
    sweep = replace(sweep, data=_replaced_data(sweep, caches)) if caches else sweep
    if not sweep.data:
        raise UsageError(f"The sweep {file} names no data. Give --cache DIR, or add a [[data]] to it.")
    require_persistent_paths(
        {"--out": out} | {f"The cache of {data.name}": data.cache for data in sweep.data}
    )
    cells, parent = [], Path(out).expanduser().resolve()
    commands: dict[str, None] = {}
    for data in sweep.data:
        cache = open_cache(data.cache) if read_manifest(locate(data.cache)) else None
        dataset = data.name if data.name in DATASETS else "folder"
        extraction = partial(command_to_make, dataset, f"data/{data.name}", data.cache)
        if cache is None:
            commands[extraction({})] = None
        for row, values in zip(sweep.row, _row_settings(sweep, data, cache, overrides), strict=True):
            try:
                if cache is None:
                    resolved = resolve(values)
                    wanted = wanted_layers(resolved.head_class, resolved.head, resolved.layers)
                    commands[extraction(wanted)] = None
                    continue
                changed = sorted(overrides.keys() - set(field_names(MachineSettings)))
                for job, task in _tasks(sweep, cache, values, parent, progress):
                    unlike = _unlike_paper(sweep, data, job, changed)
                    cells.append(SweepCell(row=row, data=data, task=task, unlike_paper=unlike))
            except MissingLayerError as error:
                commands[error.args[1]] = None
            except FsarError as error:
                raise type(error)(f"Row {row.name!r} of {file}, on {data.name}: {error}") from error
    if commands:
        raise CacheError(
            f"The sweep {file} needs caches or layers that are not there, so nothing was trained. Run these "
            "in order, or name other caches with --cache:\n  "
            + "\n  ".join(sorted(commands, key=lambda command: "--variant" in command))
        )
    return sweep, cells


def _replaced_data(sweep: Sweep, caches: Sequence[str | Path]) -> list[SweepData]:
    """A cache of one of the file's data sets takes over its settings; any other has none of its own.

    Its heading is the first of these that is unique: its benchmark's name, its folder's name, its path.
    """
    listed = {data.name: data.settings for data in sweep.data}
    opened = {str(cache): open_cache(cache) for cache in caches}
    benchmarks = Counter(cache.dataset for cache in opened.values() if cache.dataset not in ("folder", "csv"))
    names = {
        path: cache.dataset if benchmarks[cache.dataset] == 1 else PurePath(cache.location.url).name
        for path, cache in opened.items()
    }
    shared = Counter(names.values())
    return [
        SweepData(
            name=name if shared[name] == 1 else path,
            cache=path,
            settings=listed.get(opened[path].dataset, {}),
        )
        for path, name in names.items()
    ]


def _row_settings(
    sweep: Sweep, data: SweepData, cache: Cache | None, overrides: Mapping[str, Any]
) -> list[dict[str, Any]]:
    """Return each row's settings. A setting for all rows applies only to the methods that have it."""
    shared = merge(sweep.settings, data.settings)
    rows, known = [], set()
    for row in sweep.row:
        values = merge(shared, row.settings, overrides)
        values["method"] = with_recipe(values)["method"]  # with its class, which Ray sends to the workers
        version, _ = values["method"].head_class.choose_version(values, cache and cache.kinds)
        names = [*setting_names(values["method"]), *field_names(version.Settings)]
        known.update(names)
        rows.append({key: value for key, value in values.items() if key in names or key in row.settings})
    for key in (*shared, *overrides):
        check_name(key, known, "a setting of any row")
    return rows


def _tasks(
    sweep: Sweep, cache: Cache, values: dict[str, Any], parent: Path, progress: bool
) -> Iterable[tuple[TrainingJob, SweepTask]]:
    per_shots = sweep.run_for_each_shots and resolve(values, cache).head_class.trainable
    parts = [(shots,) for shots in sweep.protocol.shots] if per_shots else [sweep.protocol.shots]
    for index, (seed, shots) in enumerate(product(sweep.seeds, parts)):
        settings = ({"shots": shots[0]} if per_shots else {}) | values | {"seed": seed}
        job, protocol = TrainingJob(cache, settings, parent=parent), replace(sweep.protocol, shots=shots)
        pool = pool_of(cache, protocol.split, job.layers.values())
        protocol.check(pool)
        if index == 0:  # some settings are checked only against the features
            inputs = inputs_for(cache, job.layers, job.settings, len(job.plan.train.classes))
            job.settings.head_class(job.settings.head, inputs)
        digest = hashlib.sha256(f"{protocol} {fingerprint(cache, pool)}".encode()).hexdigest()
        yield (
            job,
            SweepTask(
                cache=str(cache.location),
                settings=settings,
                out=job.path,
                protocol=protocol,
                scores_file=f"scores-{digest[:12]}.json",
                progress=progress,
            ),
        )


def _unlike_paper(sweep: Sweep, data: SweepData, job: TrainingJob, changed: Sequence[str]) -> str:
    cache = job.cache
    if cache.dataset != data.name or not cache.manifest.official:
        return "the cache is not of that benchmark"
    for split in SPLITS:
        if split in cache.manifest.official:
            share = cache.coverage(split, len(pool_of(cache, split, job.layers.values())))
            if share != 1:
                return f"the cache has {percent(share)} of the official {split} split"
    if (sweep.protocol.split, sweep.protocol.episodes) != ("test", EPISODES):
        return f"they are of {EPISODES:,} test episodes"
    for kind, settings in job.record.layers.items():
        for key, value in sweep.published_with.get(kind, {}).items():
            if settings.get(key) != value:
                return f"the {kind} layer's {key} is {settings.get(key)}, not {value}"
    return f"the command line changed {', '.join(changed)}" if changed else ""
