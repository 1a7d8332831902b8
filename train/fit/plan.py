"""Plan a run from its data: the training and validation classes, the episodes' size, the number of steps."""

import hashlib
import json
import math
from dataclasses import dataclass
from typing import Any

from fsar.errors import FsarError, UsageError
from fsar.stores.cache import Cache
from fsar.train.data.episodes import EpisodePool, derive_seed
from fsar.train.data.layer_choice import Layers
from fsar.train.data.loader import pool_of, rows_of
from fsar.train.fit.convergence import MAX_VALIDATIONS, validation_interval
from fsar.train.settings.run_settings import Settings, TrainSettings

WAYS = 5
QUERIES = 3
VAL_SHOTS = (1, 5)
VAL_EPISODES = 2000
VAL_EPISODES_A_STEP = 10
"""So many episodes, at both shots, cost the slowest head a quarter of a step."""
PASSES = 12
"""The default length of a run that cannot follow validation."""
MIN_STEPS = 100
FIXED_SCHEDULE = ("warmup", "schedule", "milestones", "rate_epochs", "validations")
"""These settings refer to the number of steps, so that must be known where one of them is changed."""
DIGESTS_KEPT = 8
"""A run records the content hashes of this many clips of each training class."""
DIGEST_LENGTH = 12


@dataclass(frozen=True, kw_only=True, eq=False)
class Plan:
    train: EpisodePool
    val: EpisodePool | None
    """None if there are too few classes for validation."""
    steps: int
    """With an `interval`, the most that are made."""
    ways: int
    queries: int
    interval: int | None = None
    """The steps between validations, where the run's length follows them (see `convergence.py`)."""
    val_shots: tuple[int, ...] = ()
    val_ways: int = 0
    val_episodes: int = VAL_EPISODES
    must_win: bool = False
    """The head is kept as it is with no run, unless validation shows that training clearly beats it."""
    views: int = 0
    """The augmented views that training draws among."""
    notes: tuple[str, ...] = ()
    """Messages that say where the data forced a change of the defaults."""
    train_digests: tuple[str, ...] = ()
    """Short hashes of some training clips, by which a training class is recognised under another name."""

    def to_json(self) -> dict[str, Any]:
        return {
            "steps": self.steps,
            "interval": self.interval,
            "val_shots": list(self.val_shots),
            "val_episodes": self.val_episodes,
            "ways": self.ways,
            "queries": self.queries,
            "views": self.views,
            "train_classes": list(self.train.classes),
            "train_digests": " ".join(self.train_digests),
            "val_classes": list(self.val.classes) if self.val else [],
            "notes": list(self.notes),
        }


def make_plan(cache: Cache, layers: Layers, settings: Settings) -> Plan:
    """Plan from the training and validation splits alone, and refuse episodes that they cannot fill."""
    training = settings.training
    if not settings.head_class.trainable:
        note = f"{settings.method} has nothing to train, so it is only scored."
        return Plan(train=EpisodePool.of("train", []), val=None, steps=0, ways=0, queries=0, notes=(note,))
    train = pool_of(cache, "train", layers.values())
    if not train.classes:
        raise FsarError(
            f"{cache.location} has no training split. Train on a cache that has one, then score that run "
            "here with `fsar eval RUN --cache DIR`; or score a method that needs no training with "
            "`fsar eval --method fused --cache DIR`."
        )
    train, val, notes = _validation(train, pool_of(cache, "val", layers.values()), training)
    train, available = _limited(train, training), len(train)
    if available < (training.train_clips or 0):
        notes.append(f"There are only {available} training clips, so `train_clips` leaves none out.")
    if train.most_shots < training.shots < train.counts.min():
        train = _limited(
            pool_of(cache, "train", layers.values(), by_file=False).only(train.classes), training
        )
        notes.append(
            "A training class has too few recordings, so separate parts of a file support each other."
        )
    needed_shots = max(training.val_shots or [1])
    if val is not None and val.most_shots < needed_shots < val.counts.min():
        val = None
        notes.append("A validation class has too few recordings for a fair score, so nothing is validated.")
    ways = training.ways or max(2, min(settings.head_class.train_ways, len(train.classes)))
    queries = training.queries or max(1, min(QUERIES, int(train.counts.min()) - training.shots))
    train.check(ways, training.shots, queries)
    if training.ways is None and ways < WAYS:
        notes.append(f"There are {ways} training classes, so training episodes are {ways}-way.")
    steps, interval = fixed_steps(training, len(train), ways, queries), None
    val_shots: tuple[int, ...] = ()
    if val is not None:
        val.check(2, needed_shots)
        val_shots = tuple(sorted({min(shots, val.most_shots) for shots in training.val_shots or VAL_SHOTS}))
        if training.steps is None and training.passes is None:
            if changed := [x for x in FIXED_SCHEDULE if getattr(training, x) != getattr(TrainSettings, x)]:
                notes.append(f"`{changed[0]}` needs a fixed length, so training makes {steps} steps.")
            else:
                step_clips = training.batch * ways * (training.shots + queries)
                interval = validation_interval(len(train), len(val), step_clips)
                steps = MAX_VALIDATIONS * interval
        if len(val.classes) < WAYS:
            notes.append(f"There are {len(val.classes)} validation classes, so validation is that many ways.")
    must_win = training.require_gain and not settings.head_class.needs_training
    if must_win and val is None:  # nothing can show a gain, so it trains only where a length is given
        must_win = not (training.steps or training.passes)
        steps = 0 if must_win else steps
    views = 0
    if training.use_views and steps:
        counts = {name: len(cache.views(name)) for name in cache.layers}
        poorest = min(layers.values(), key=counts.__getitem__)
        if (views := counts[poorest]) < (most := max(counts.values())):
            notes.append(
                f"The cache has {most} augmented views, but layer {poorest} has {views}, so training uses "
                "that many. Run that layer's `fsar extract` again to add the rest."
            )
    return Plan(
        train=train,
        val=val,
        steps=steps,
        interval=interval,
        val_shots=val_shots,
        val_ways=min(max(training.ways or 0, WAYS), len(val.classes)) if val else 0,
        val_episodes=training.val_episodes
        or min(VAL_EPISODES, VAL_EPISODES_A_STEP * (interval or VAL_EPISODES)),
        ways=ways,
        queries=queries,
        must_win=must_win,
        views=views,
        notes=tuple(notes),
        train_digests=tuple(
            each for held in class_digests(cache, train) for each in sorted(held)[:DIGESTS_KEPT]
        ),
    )


def fixed_steps(training: TrainSettings, clips: int, ways: int, queries: int) -> int:
    """The length of a run on this many clips that does not follow validation."""
    if training.steps is not None:
        return training.steps
    passes = PASSES if training.passes is None else training.passes
    return max(MIN_STEPS, math.ceil(passes * clips / (training.batch * ways * (training.shots + queries))))


def _limited(train: EpisodePool, training: TrainSettings) -> EpisodePool:
    if training.train_clips is None:
        return train
    each = training.shots + (training.queries or 1)
    if training.train_clips < each * len(train.classes):
        raise UsageError(
            f"The setting train_clips is {training.train_clips}, but each of the {len(train.classes)} "
            f"training classes needs {each} clips for an episode. Use at least {each * len(train.classes)}."
        )
    return train.sample(training.train_clips, training.seed)


def class_digests(cache: Cache, pool: EpisodePool) -> list[set[str]]:
    """For each class, the short content hashes of its clips."""
    digests: list[set[str]] = [set() for _ in pool.classes]
    for label, row in zip(pool.labels.tolist(), rows_of(cache, pool), strict=True):
        if row.digest:
            digests[label].add(row.digest[:DIGEST_LENGTH])
    return digests


def fingerprint(cache: Cache, *pools: EpisodePool | None) -> str:
    """A hash of which videos these are, their content, classes and groups, whatever their rows."""
    digest, manifest = hashlib.sha256(), cache.manifest
    classes = [(each.name, each.prompt) for each in manifest.classes]
    for pool in pools:
        rows = rows_of(cache, pool) if pool else []
        digest.update(json.dumps([(row.id, row.digest, classes[row.label]) for row in rows]).encode())
        if pool and pool.grouped:
            digest.update(json.dumps(pool.groups.tolist()).encode())
    return digest.hexdigest()


def _validation(
    train: EpisodePool, val: EpisodePool, training: TrainSettings
) -> tuple[EpisodePool, EpisodePool | None, list[str]]:
    """The pools to train and validate on. Without validation classes, some training classes are held out."""
    if len(val.classes) >= 2:
        return train, val, []
    lack = "The validation split has one class" if val.classes else "There is no validation split"
    count = min(max(2, len(train.classes) // 4), len(train.classes) - (training.ways or 2))
    if count < 2:
        return train, None, [f"{lack} and no training classes to spare, so nothing is validated."]
    order = sorted(train.classes, key=lambda name: derive_seed("held out", name))
    note = f"{lack}, so {count} training classes are held out to validate on."
    return train.only(order[count:]), train.only(order[:count]), [note]
