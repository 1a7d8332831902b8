"""The peak memory of every shipped recipe and sweep on a 16 GB GPU: `python -m benchmarks.memory`.

It needs no GPU. The real step, embedding and scoring run on meta tensors, which have sizes but no values,
and each tensor is counted until it is freed. They run in float32 and without fused attention, so a real GPU
should need less. The features have the sizes of `--preset paper`.
"""

import sys
import weakref
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any, cast

import click
import numpy as np
import open_clip
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from fsar.jobs.sweep.file import read_sweep
from fsar.pipeline.encoders import dense
from fsar.stores.cache import Cache
from fsar.stores.schema import ArraySpec
from fsar.train.data.episodes import EpisodePool
from fsar.train.data.layer_choice import kind_of
from fsar.train.data.loader import VideoLoader
from fsar.train.evaluation.scoring import embed, score_episodes
from fsar.train.fit.plan import QUERIES, Plan
from fsar.train.fit.step import Stepper
from fsar.train.heads import METHODS
from fsar.train.heads.base import Inputs
from fsar.train.machine import Machine
from fsar.train.settings.recipes import RECIPES
from fsar.train.settings.run_settings import DEFAULT_METHOD, Settings, resolve, setting_names, with_recipe

GIB = 2**30
RESERVED = GIB
"""GPU memory that the CUDA context and the allocator's fragmentation take."""
SCORED_VIDEOS = 10_000
"""The number of videos whose embeddings are in memory during scoring."""
TOKENS = {"ViT-B-16": (8, 197, 768), "RN50": (8, 1024, 14, 14)}
GPU = Machine(device=torch.device("cuda"), precision="float32")


class SimulatedGpu(TorchDispatchMode):
    """Counts the bytes of the meta tensors in use, and raises an out-of-memory error above `capacity`."""

    def __init__(self, capacity: int) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.capacity, self.peak = capacity, 0
        self._sizes: dict[int, int] = {}

    @property
    def used(self) -> int:
        return sum(self._sizes.values())

    def count(self, tensor: Tensor) -> Tensor:
        storage = tensor.untyped_storage()
        if tensor.is_meta and id(storage) not in self._sizes:
            if (used := self.used + storage.nbytes()) > self.capacity:
                raise torch.OutOfMemoryError("CUDA out of memory.")
            self._sizes[id(storage)], self.peak = storage.nbytes(), max(self.peak, used)
            weakref.finalize(storage, self._sizes.pop, id(storage))
        return tensor

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.ops.aten._local_scalar_dense.default and args[0].is_meta:
            return True
        if func is torch.ops.aten._to_copy.default and kwargs.get("device") == torch.device("cpu"):
            return torch.zeros(args[0].shape, dtype=args[0].dtype)
        result = func(*args, **(kwargs or {}))
        for each in tree_leaves(result):
            if isinstance(each, Tensor):
                self.count(each)
        return result


@dataclass(frozen=True, kw_only=True)
class SimulatedMachine(Machine):
    gpu: SimulatedGpu

    @property
    def batch_bytes(self) -> int:
        return GPU.batch_bytes

    def free_bytes(self) -> int:
        return self.gpu.capacity - self.gpu.used

    def send(self, tensor: Tensor) -> Tensor:
        return self.gpu.count(super().send(tensor))  # the threads that read ahead are outside the mode


class EmptyCache:
    """A cache with shapes but no values, for `VideoLoader`."""

    def __init__(self, clip: str, points: int, classes: Sequence[str]) -> None:
        self.config, self.classes = open_clip.get_model_config(clip), classes
        self.specs = {
            "patches": ArraySpec((8, 16, 16, 768), "float16"),
            "tracks": ArraySpec((8, points, 2), "float32"),
            "visible": ArraySpec((8, points), "bool"),
            "cluster": ArraySpec((points,), "int16"),
            "seed_frame": ArraySpec((points,), "int16"),
            "frames": ArraySpec((8, self.config["embed_dim"]), "float16"),
            "tokens": ArraySpec(TOKENS[clip], "float16"),
            "flow": ArraySpec(dense.SHAPE, "float16"),
        }

    def spec(self, layer: str, name: str) -> ArraySpec:
        return self.specs[name]

    def constant(self, layer: str, name: str) -> np.ndarray:
        return np.zeros((len(self.classes), 8, self.config["embed_dim"]), np.float32)

    def read(self, *_: object, out: np.ndarray) -> None:
        """There is nothing to read, since meta tensors have no values."""


@dataclass(frozen=True, kw_only=True)
class Peaks:
    chunks: int
    step: int
    scoring: int
    """The peak of embedding and 10-way 5-shot scoring with the optimiser's state kept, as in validation."""


def measure(settings: Settings, clip: str, blocks: int, capacity: int) -> Peaks:
    """Raises an out-of-memory error where the step, as first planned, or the scoring does not fit."""
    gpu, training, method = SimulatedGpu(capacity), settings.training, METHODS[settings.method]
    machine = SimulatedMachine(device=torch.device("meta"), precision="float32", gpu=gpu)
    classes = max(method.train_ways, 10)
    pool = EpisodePool.of("train", ((f"class {row % classes}", str(row), row) for row in range(11 * classes)))
    cache = EmptyCache(clip, settings.layers.tracked_points or 256, pool.classes)
    reads = method.reads(settings.head)
    shapes = {name: cache.specs[name].shape for name in reads if name != "text"}
    inputs = Inputs(
        shapes=shapes, layers={"tokens": {"config": cache.config, "blocks": blocks}}, train_classes=64
    )
    with machine.device:
        head = method(settings.head, inputs)
    videos = VideoLoader(cast(Cache, cache), {kind_of(name): "" for name in reads}, reads, pool, machine)
    chunks = step = 0
    with gpu:
        for tensor in head.state_dict().values():
            gpu.count(tensor)
        if method.trainable and any(each.requires_grad for each in head.parameters()):
            ways, queries = training.ways or method.train_ways, training.queries or QUERIES
            plan = Plan(train=pool, val=None, steps=5, ways=ways, queries=queries)
            if "tokens" in reads:  # a pass has two episodes at most, and later passes repeat the second
                training = replace(training, batch=min(training.batch, 3))
            stepper = Stepper(head, videos, plan, training)
            # Adam's moments are allocated from the start, as in every step after the first.
            moments = [torch.empty_like(each) for each in head.parameters() for _ in range(2)]
            stepper.optimizer.step = lambda: None  # type: ignore[method-assign,assignment,misc]
            with closing(stepper.batches(0)) as batches:
                stepper.step(0, batches)
            chunks, step, gpu.peak = stepper.chunks, gpu.peak, sum(each.nbytes for each in moments)
        embedded = embed(head, videos)
        score_episodes(head, embedded, machine, ways=10, shots=5, episodes=2000, seed=0)
    kept = sum(value[0].nbytes for each in (embedded.support, embedded.query) for value in each.values())
    return Peaks(chunks=chunks, step=step, scoring=gpu.peak + SCORED_VIDEOS * kept)


def shipped() -> Iterator[tuple[str, dict[str, Any]]]:
    """The name and settings of each method, recipe and row of a sweep."""
    yield from ((method, {"method": method}) for method in METHODS if method != "video-freeze")
    yield from ((recipe, {"recipe": recipe}) for recipe in RECIPES)
    for file in sorted(Path(__file__).parents[1].glob("sweeps/*.toml")):
        sweep = read_sweep(file)
        for data, row in product(sweep.data, sweep.row):
            values = sweep.settings | data.settings | row.settings
            known = setting_names(with_recipe(values).get("method", DEFAULT_METHOD))
            yield f"{file.stem}: {row.name}", {key: value for key, value in values.items() if key in known}


def cases(tuned_blocks: Sequence[int], only: str = "") -> Iterator[tuple[str, Settings, str, int]]:
    """Each shipped setting at 1 and 5 shots and with each CLIP, skipping cases of equal size."""
    seen = set()
    for (name, values), shots in product((each for each in shipped() if only in each[0]), (1, 5)):
        settings = resolve(values | {"shots": shots})
        reads, training = METHODS[settings.method].reads(settings.head), settings.training
        clips = [("ViT-B-16", 0)] + [("RN50", 0)] * ("frames" in reads)
        if "tokens" in reads:
            clips = [*(("ViT-B-16", blocks) for blocks in tuned_blocks), ("RN50", 1)]
        head = {
            key: bool(value) if isinstance(value, float) else value
            for key, value in vars(settings.head).items()
        }
        sizes = training.ways, shots, training.queries, training.batch, settings.layers.tracked_points
        for clip in clips:
            if (key := (settings.method, str(head), sizes, clip)) not in seen:
                seen.add(key)
                yield name, settings, *clip


@click.command(help=__doc__)
@click.option("--gigabytes", default=16.0, show_default=True, help="The GPU's memory.")
@click.option(
    "--clip-tokens",
    "blocks",
    multiple=True,
    default=(1, 2, 3, 4),
    show_default=True,
    help="Tuned ViT-B/16 blocks.",
)
@click.option("--only", default="", help="Measure only the rows whose names contain this.")
def main(gigabytes: float, blocks: tuple[int, ...], only: str) -> None:
    capacity, fits = int(gigabytes * 1e9) - RESERVED, True
    click.echo(f"Tensors may take {capacity / GIB:.1f} GiB.\n")
    click.echo(
        "| Settings | Shots | CLIP, tuned blocks | Chunks | Step, GiB | Scoring, GiB |\n" + "|---" * 6 + "|"
    )
    for name, settings, clip, count in cases(blocks, only):
        try:
            peaks = measure(settings, clip, count, capacity)
            figures = f"{peaks.chunks} | {peaks.step / GIB:.1f} | {peaks.scoring / GIB:.1f}"
            fits &= peaks.scoring <= capacity
        except (MemoryError, torch.OutOfMemoryError):
            figures, fits = "| does not fit |", False
        click.echo(f"| {name} | {settings.training.shots} | {clip}, {count} | {figures} |")
    sys.exit(0 if fits else 1)


if __name__ == "__main__":
    main()
