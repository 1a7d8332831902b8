"""Score a run or an untrained method on a cache, and compare two on the same episodes."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Self

from fsar.errors import UsageError
from fsar.progress import Reporter
from fsar.settings import CheckedSettings, Range
from fsar.stores.cache import Cache, open_cache
from fsar.stores.groups import common_file
from fsar.stores.listing import SPLITS
from fsar.terminal import fsar_command
from fsar.train.data.episodes import EpisodePool
from fsar.train.data.extraction_hints import comparable_name
from fsar.train.data.loader import pool_of, rows_of
from fsar.train.evaluation.predictions import predictions_path, write_predictions
from fsar.train.evaluation.results import Comparison, Score
from fsar.train.evaluation.scoring import Outcome, embed, mean_with_interval, score_episodes
from fsar.train.fit.plan import class_digests
from fsar.train.heads import METHODS
from fsar.train.heads.fused.head import Fused
from fsar.train.machine import Machine
from fsar.train.model import Model, layers_for, prompt_note, version_notes
from fsar.train.runs import Run, is_run, open_run, open_runs
from fsar.train.settings.methods import MethodChoice, is_import_path
from fsar.train.settings.parsing import check_name, field_names, with_plain_keys
from fsar.train.settings.run_settings import ALIASES, TrainSettings, resolve, with_recipe

EPISODES = 10_000


@dataclass(frozen=True, kw_only=True)
class Protocol(CheckedSettings):
    """The episodes to score: every pair of `ways` and `shots`, with one query a class."""

    split: str = "test"
    ways: Annotated[tuple[int, ...], Range(2)] = (5,)
    shots: Annotated[tuple[int, ...], Range(1)] = (1, 5)
    episodes: Annotated[int, Range(1, 10_000_000)] = EPISODES
    seed: Annotated[int, Range(0)] = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_name(self.split, SPLITS, "a split")
        for name in ("ways", "shots"):
            self.expect(name, bool(getattr(self, name)), "one or more numbers")

    def check(self, pool: EpisodePool) -> None:
        pool.check(max(self.ways), max(self.shots))

    def with_default_shots(
        self, shots: int | Iterable[int] | None, pool: EpisodePool, reporter: Reporter
    ) -> Self:
        """If `shots` is None, use 1 and 5, or only 1 if the pool has too few clips for 5-shot episodes."""
        if shots is None and pool.most_shots < 5:
            pool.check(max(self.ways), 1)
            reporter.say(
                f"A {pool.split} class has too few clips or recordings, so there is no 5-shot score."
            )
            shots = 1
        return replace(self, shots=(1, 5) if shots is None else _numbers(shots))


def evaluate(
    run: Run | str | Path | None,
    cache: Cache | str | Path,
    *,
    method: MethodChoice | None = None,
    split: str = "test",
    ways: int | Iterable[int] = 5,
    shots: int | Iterable[int] | None = None,
    episodes: int = EPISODES,
    seed: int = 0,
    predictions: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    progress: bool = False,
) -> list[Score]:
    """Score a run, or with `run` None a `method` that needs no training, for each of `ways` and `shots`.

    `shots` is by default 1 and 5, or only 1 where a class has too few clips or recordings for 5.
    With a run of your own head, `method` names that head. `predictions` is a CSV file to write, with a
    line for each query.
    `settings` are the machine's (device, precision), `variant`, and without a run the method's own.
    """
    protocol = Protocol(split=split, ways=_numbers(ways), episodes=episodes, seed=seed)
    values = with_plain_keys(settings or {}) | ({"method": method} if method else {})
    reporter, path = Reporter(progress), None if predictions is None else predictions_path(predictions)
    model = _load(run, cache, values, reporter)
    pool = pool_of(model.cache, split, model.layers.values())
    protocol = protocol.with_default_shots(shots, pool, reporter)
    scored = list(score_model(model, pool, protocol, reporter, keep_predictions=path is not None))
    if path is not None:
        write_predictions(path, pool, scored)
    return [score for score, _ in scored]


def compare(
    a: Run | Path | MethodChoice,
    b: Run | Path | MethodChoice,
    cache: Cache | str | Path,
    *,
    method: MethodChoice | Sequence[MethodChoice] = (),
    split: str = "test",
    ways: int | Iterable[int] = 5,
    shots: int | Iterable[int] | None = None,
    episodes: int = EPISODES,
    seed: int = 0,
    settings: Mapping[str, Any] | None = None,
    progress: bool = False,
) -> list[Comparison]:
    """The accuracy of `a` minus that of `b` on the same episodes. Each is a run or an untrained method.

    `method` names the heads of runs of your own heads. `settings` are the machine's.
    """
    protocol = Protocol(split=split, ways=_numbers(ways), episodes=episodes, seed=seed)
    cache, values, reporter = opened(cache), with_plain_keys(settings or {}), Reporter(progress)
    folders = {index: run for index, side in enumerate((a, b)) if (run := _as_run(side)) is not None}
    heads = [method] if isinstance(method, str) or not isinstance(method, Sequence) else method
    if heads and not folders:
        raise UsageError("--method names the head of a run, and neither A nor B is a run. Leave it out.")
    runs = dict(zip(folders, open_runs(folders.values(), heads), strict=True))
    models = [
        _load(runs.get(index), cache, values if index in runs else values | {"method": side}, reporter)
        for index, side in enumerate((a, b))
    ]
    pool = pool_of(cache, split, [name for model in models for name in model.layers.values()])
    protocol = protocol.with_default_shots(shots, pool, reporter)
    first, second = (list(score_model(model, pool, protocol, reporter)) for model in models)
    comparisons = []
    for (score_a, outcome_a), (score_b, outcome_b) in zip(first, second, strict=True):
        difference, ci95 = mean_with_interval(outcome_a.episodes - outcome_b.episodes)
        comparisons.append(Comparison(a=score_a, b=score_b, difference=difference, ci95=ci95))
    return comparisons


def score_model(
    model: Model, pool: EpisodePool, protocol: Protocol, reporter: Reporter, *, keep_predictions: bool = False
) -> Iterator[tuple[Score, Outcome]]:
    """Embed a pool once, and score it at each of the protocol's ways and shots."""
    protocol.check(pool)
    videos = model.videos(pool)
    trained_on = set(map(comparable_name, model.train_classes))
    seen = sum(
        comparable_name(name) in trained_on or not digests.isdisjoint(model.train_digests)
        for name, digests in zip(pool.classes, class_digests(model.cache, pool), strict=True)
    )
    if seen and pool.split != "train":
        reporter.say(
            f"{seen} of these {len(pool.classes)} classes have the names or the clips of training classes of "
            "the run."
        )
    if one_recording := common_file(rows_of(model.cache, pool)) is not None:
        reporter.say(
            f"Every {pool.split} class is cut from one file, so the score holds for that recording only."
        )
    with model.machine.session(), reporter.task("Embedding", len(pool), "videos") as advance:
        embedded = embed(model.head, videos, advance)
        flops = model.flops(videos)
    pairs = list(product(protocol.ways, protocol.shots))
    score = partial(
        score_episodes,
        model.head,
        embedded,
        model.machine,
        seed=protocol.seed,
        keep_predictions=keep_predictions,
    )
    total = len(pairs) * protocol.episodes
    with model.machine.session(), reporter.task("Scoring", total, "episodes") as advance:
        outcomes = [score(ways=n, shots=k, episodes=protocol.episodes, advance=advance) for n, k in pairs]
    for (ways, shots), outcome in zip(pairs, outcomes, strict=True):
        accuracy, ci95 = mean_with_interval(outcome.episodes)
        result = Score(
            method=model.method,
            version=2 if isinstance(model.head, Fused) else 1,
            split=pool.split,
            ways=ways,
            shots=shots,
            episodes=protocol.episodes,
            accuracy=accuracy,
            ci95=ci95,
            uses_class_names=model.head.uses_class_names,
            videos=len(pool),
            coverage=model.cache.coverage(pool.split, len(pool)),
            seed=protocol.seed,
            parameters=model.parameters,
            flops=flops,
            seen_classes=seen,
            one_recording=one_recording,
            classes=list(pool.classes),
            confusion=outcome.confusion.tolist(),
        )
        yield result, outcome


def opened(cache: Cache | str | Path) -> Cache:
    return cache if isinstance(cache, Cache) else open_cache(cache)


def _as_run(side: Run | Path | MethodChoice) -> Run | str | Path | None:
    """Return the run, or None if this names a method. A run folder wins over a method of the same name."""
    if not isinstance(side, str):
        return side if isinstance(side, Run | Path) else None
    if not is_run(side) and (side in METHODS or is_import_path(side)):
        return None
    if not Path(side).exists() and "/" not in side:
        check_name(side, METHODS, "a run folder or a method")
    return side


def _load(
    run: Run | str | Path | None, cache: Cache | str | Path, values: dict[str, Any], reporter: Reporter
) -> Model:
    if run is None:
        ready = ", ".join(name for name, head in METHODS.items() if not head.needs_training)
        if "method" not in values:
            raise UsageError(f"Name a run folder, or with --method one that needs no training: {ready}.")
        settings = resolve(values, cache := opened(cache))
        if settings.head_class.needs_training or getattr(settings.head, "tune_clip", False):
            command = fsar_command("train", "--method", settings.definition.origin or settings.method)
            raise UsageError(
                f"{settings.method} has to be trained first: run `{command}` and "
                f"name its run folder. These need no run, unless they tune CLIP: {ready}."
            )
        unused = [key for key in (*field_names(TrainSettings), *ALIASES) if not hasattr(settings.head, key)]
        _refuse(values, unused, "is a setting of training, and nothing is trained here")
        for note in version_notes(settings, cache, layers := layers_for(cache, settings)):
            reporter.say(note)
        return Model.new(cache, layers, settings, Machine.pick(settings.machine))
    if isinstance(run, str | Path) and not is_run(run) and (str(run) in METHODS or is_import_path(str(run))):
        raise UsageError(f"{run} is a method, not a run folder. Give it as --method {run}.")
    run = open_run(run, values.get("method"))
    values = with_recipe(values | {"method": run.definition})
    recorded, settings = run.settings.flat(), run.settings.updated(values)
    fixed = [key for key, value in settings.flat().items() if value != recorded[key] and key != "variant"]
    _refuse(values, fixed, f"was fixed when {run.path} was trained")
    variant = settings.layers.variant if "variant" in values else None
    model = Model.trained(opened(cache), run, Machine.pick(settings.machine), variant)
    if note := prompt_note(run, model.cache, model.layers):
        reporter.say(note)
    if not run.finished:
        reporter.say(
            f"{run.path} is unfinished; these are its best weights so far, from step {run.best_step}."
        )
    return model


def _refuse(values: Mapping[str, Any], keys: Sequence[str], why: str) -> None:
    for key in values.keys() & set(keys):
        raise UsageError(f"The setting {key} {why}. Leave it out, or give it to `fsar train`.")


def _numbers(numbers: int | Iterable[int]) -> tuple[int, ...]:
    return tuple(dict.fromkeys(numbers)) if isinstance(numbers, Iterable) else (numbers,)
