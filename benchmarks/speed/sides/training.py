"""Our side of training, evaluation and reading."""

import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from benchmarks.speed.sides.setting import Setting
from fsar.hardware import keep_freed_memory
from fsar.progress import Reporter
from fsar.stores.cache import open_cache
from fsar.stores.schema import SHARD_ROWS, chunk_key
from fsar.train.data.episodes import EpisodePool
from fsar.train.data.loader import AHEAD, Batch, Pick, pool_of
from fsar.train.evaluation import evaluate as evaluating
from fsar.train.evaluation.scoring import embed, score_episodes
from fsar.train.fit.step import Stepper
from fsar.train.fit.training import TrainingJob
from fsar.train.heads import METHODS
from fsar.train.model import Model
from fsar.train.settings.recipes import RECIPES

_COPIED_VIDEOS = 320
"""Enough that no processor's cache holds them."""


def steps(setting: Setting, cache: str, method: str, precision: str, stream: bool) -> dict[str, Any]:
    """What `fsar train` does ahead of the test, with a clock around the same steps as the baseline's."""
    sizes, step, waits, marks = setting.sizes, Stepper.step, [], {}
    settled = 1 + sizes.warm_up
    count = settled + sizes.timed

    def waited_for(batches: Iterator[Batch], number: int) -> Iterator[Batch]:
        while True:
            start = time.perf_counter()
            batch = next(batches)
            waits.append((number, time.perf_counter() - start))
            yield batch

    def clocked(stepper: Stepper, number: int, batches: Iterator[Batch]) -> Tensor:
        if number == 0:
            marks[0] = setting.now()
        result = step(stepper, number, waited_for(batches, number))
        if number + 1 in (1, settled, count):
            marks[number + 1] = setting.now()
        return result

    recipe = {"recipe": "trokens/hmdb51"} if method == "trokens" else {}
    values = {"steps": count, "queries": sizes.queries, "validations": 1, "val_episodes": 2}
    job = _job(setting, cache, method, precision=precision, memory=0 if stream else None, **recipe, **values)
    with patch.object(Stepper, "step", clocked):
        run = job.run(Reporter(False))
    model = job.model()
    return {
        "first": marks[1] - marks[0],
        "seconds": (marks[count] - marks[settled]) / sizes.timed,
        "wait": sum(seconds for number, seconds in waits if number >= settled) / sizes.timed,
        "flops": 3 * sizes.step_videos * model.flops(model.videos(job.plan.train)),
        "precision": job.machine.precision,
        "recipe": RECIPES["trokens/hmdb51"],
        "run": run.path,
    }


def evaluation(setting: Setting, cache: str, run: str) -> dict[str, Any]:
    """`fsar eval RUN --shots 1`, from opening the cache and the run to the score."""
    keep_freed_memory()
    embedding = []

    def clocked(*arguments: Any) -> Any:
        start = setting.now()
        embedded = embed(*arguments)
        embedding.append(setting.now() - start)
        return embedded

    start, values = setting.now(), {"device": setting.device}
    with patch.object(evaluating, "embed", clocked):
        (score,) = evaluating.evaluate(run, cache, shots=1, episodes=setting.sizes.episodes, settings=values)
    return {"seconds": setting.now() - start, "embedding": embedding[0], "flops": score.flops * score.videos}


def scoring(setting: Setting, cache: str) -> dict[str, Any]:
    """Each method's seconds at 1 and 5 shots, and those of embedding 100 videos with `trokens`.

    The embeddings of a few videos are repeated to the size of the test split, which changes no time.
    """
    methods = {}
    for method in METHODS:
        model, pool = _model(setting, cache, method)
        with model.machine.session():
            if method == "trokens":
                hundred = _part(pool, 100)
                seconds = setting.seconds(partial(embed, model.head, model.videos(hundred)))
            few = embed(model.head, model.videos(_part(pool, 2)))
            support, query = _repeated(few.support, len(pool)), _repeated(few.query, len(pool))
            embedded = replace(few, pool=pool, support=support, query=query)
            score = partial(score_episodes, model.head, embedded, model.machine, ways=5, seed=0)
            episodes = setting.sizes.episodes
            methods[method] = [setting.seconds(partial(score, shots=k, episodes=episodes)) for k in (1, 5)]
    return {"methods": methods, "hundred": seconds * 100 / len(hundred)}


def reading(setting: Setting, cache: str) -> dict[str, float]:
    """Bytes a second: random videos as the trainer gets them, and the same patches copied within memory."""
    model, pool = _model(replace(setting, device="cpu"), cache, "trokens")
    pool = _part(pool, _COPIED_VIDEOS)
    videos, size = model.videos(pool), setting.sizes.step_videos
    picks = np.array_split(np.random.default_rng(0).permutation(len(pool)), len(pool) // size)
    held = open_cache(cache).read("appearance", "patches", pool.rows)
    outs = np.ones((AHEAD, *held[: len(picks[0])].shape), held.dtype)

    def read() -> None:
        for _ in videos.batches(map(Pick, picks)):
            pass

    def copy(place: NDArray[Any], position: int) -> None:
        place[...] = held[position]

    def bare_read(place: NDArray[Any], position: int) -> None:
        row = int(pool.rows[position])
        key = chunk_key("appearance", "patches", row // SHARD_ROWS, held.ndim)
        with Path(cache, key).open("rb", buffering=0) as file:
            file.seek(row % SHARD_ROWS * place.nbytes)
            file.readinto(place)

    def rate(fill: Callable[[NDArray[Any], int], None]) -> float:
        """With as many threads as the trainer's reader has."""

        def share(thread: int) -> None:
            for pick in picks[thread::AHEAD]:
                for place, position in zip(outs[thread], pick, strict=False):
                    fill(place, position)

        with ThreadPoolExecutor(AHEAD) as threads:
            return held.nbytes / setting.best(lambda: list(threads.map(share, range(AHEAD))), 5)

    with model.machine.session():
        first, again = setting.seconds(read), setting.best(read, 5)
    total = len(pool) * videos.video_bytes
    return {"first": total / first, "read": total / again, "copy": rate(copy), "bare": rate(bare_read)}


def _job(setting: Setting, cache: str, method: str, **values: Any) -> TrainingJob:
    keep_freed_memory()  # as the commands do
    return TrainingJob(
        cache, {"method": method, "device": setting.device, **values}, setting.folder() / "run"
    )


def _model(setting: Setting, cache: str, method: str) -> tuple[Model, EpisodePool]:
    job = _job(setting, cache, method)
    return job.model(), pool_of(job.cache, "test", job.layers.values())


def _part(pool: EpisodePool, count: int) -> EpisodePool:
    """The first videos of a pool, under all its classes."""
    videos = zip((pool.classes[label] for label in pool.labels), pool.ids, pool.rows.tolist(), strict=True)
    return EpisodePool.of(pool.split, list(videos)[:count], pool.classes)


def _repeated(embedding: Mapping[str, Tensor], count: int) -> dict[str, Tensor]:
    return {name: values[np.arange(count) % len(values)] for name, values in embedding.items()}
