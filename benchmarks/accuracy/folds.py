"""Cross-validation over classes: each training and validation class is held out once for each seed."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from numpy.typing import NDArray

from fsar.errors import FsarError
from fsar.progress import Reporter
from fsar.stores.cache import Cache
from fsar.train.data.episodes import EpisodePool, derive_seed
from fsar.train.data.layer_choice import Layers
from fsar.train.data.loader import pool_of
from fsar.train.evaluation.evaluate import Protocol
from fsar.train.evaluation.scoring import embed, score_episodes
from fsar.train.fit.loop import Loop
from fsar.train.fit.plan import fixed_steps
from fsar.train.fit.training import TrainingJob
from fsar.train.model import Model
from fsar.train.runs import hold_run

MAX_FOLDS = 3


def development_pool(cache: Cache, layers: Layers) -> EpisodePool:
    """The training and validation videos together."""
    pools = [pool_of(cache, split, layers.values()) for split in ("train", "val")]
    videos = [
        (pool.classes[label], name, row)
        for pool in pools
        for label, name, row in zip(pool.labels, pool.ids, pool.rows.tolist(), strict=True)
    ]
    return EpisodePool.of("held-out", videos)


def folds(pool: EpisodePool, ways: int, seed: int) -> Iterator[tuple[EpisodePool, EpisodePool]]:
    """The pools to train on and to score, for each of as many folds as have `ways` classes."""
    count = min(len(pool.classes) // ways, MAX_FOLDS)
    if count < 2:
        raise FsarError(
            f"Two folds of {ways} classes need {2 * ways} training and validation classes, but the cache has "
            f"{len(pool.classes)}. Set fewer `ways` in the sweep file."
        )
    order = sorted(pool.classes, key=lambda name: derive_seed("fold", seed, name))
    for fold in range(count):
        held_out = order[fold::count]
        yield pool.only([name for name in order if name not in held_out]), pool.only(held_out)


def class_accuracies(job: TrainingJob, protocol: Protocol, *, untrained: bool) -> NDArray[np.float64]:
    """Each class's accuracy in percent while it is held out: (pairs of ways and shots, classes)."""
    pool, seed = development_pool(job.cache, job.layers), job.settings.training.seed
    pairs = list(product(protocol.ways, protocol.shots))
    accuracies = np.zeros((len(pairs), len(pool.classes)))
    for train, held_out in folds(pool, max(protocol.ways), seed):
        protocol.check(held_out)
        model = Model.new(job.cache, job.layers, job.settings, job.machine, train.classes)
        if model.head.trainable and not untrained:
            _train(job, model, train)
        places = [pool.classes.index(name) for name in held_out.classes]
        with job.machine.session():
            embedded = embed(model.head, model.videos(held_out))
            score = partial(score_episodes, model.head, embedded, job.machine, seed=seed)
            for column, (ways, shots) in zip(accuracies, pairs, strict=True):
                confusion = score(ways=ways, shots=shots, episodes=protocol.episodes).confusion
                column[places] = 100 * confusion.diagonal() / confusion.sum(1).clip(1)
    return accuracies


def _train(job: TrainingJob, model: Model, pool: EpisodePool) -> None:
    """Train for a fixed length. The last weights are kept, so held-out classes choose nothing."""
    steps = fixed_steps(job.settings.training, len(job.plan.train), job.plan.ways, job.plan.queries)
    ways, steps = min(job.plan.ways, len(pool.classes)), steps if model.parameters else 0
    plan = replace(job.plan, train=pool, val=None, ways=ways, steps=steps, interval=None)
    with TemporaryDirectory() as folder, hold_run(Path(folder), job.record) as run:
        Loop(run, model, plan, job.settings.training, Reporter(False)).train()
