"""A split's features, in batches on the device: kept there or in memory if they fit, else streamed."""

import tempfile
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from fsar.files import naming_in_errors
from fsar.stores.cache import Cache
from fsar.stores.groups import OWN_DATA, Link, recordings
from fsar.stores.manifest import Row
from fsar.stores.schema import KINDS, ArraySpec
from fsar.train.data.episodes import EpisodePool, Indices
from fsar.train.data.layer_choice import Layers, kind_of, stored_name
from fsar.train.data.near_copies import near_copies, temporal_variation
from fsar.train.data.points import POINT_AXIS, draw_points, first_points, take_points
from fsar.train.heads.base import PRECOMPUTED, Features
from fsar.train.machine import Machine

PREFETCH_BATCHES = 2
"""The number of batches that are prepared while one is in use, each by a thread of its own."""
Batch = dict[str, Tensor]
"""A head's `Features`, and `labels` (V,), each video's class in its pool."""
Batches = Generator[Batch, None, None]


def pool_of(cache: Cache, split: str, layers: Iterable[str], *, by_file: bool = True) -> EpisodePool:
    """A split's usable videos.

    A video that failed in any default layer is left out, even if the head does not read that layer, so that
    all methods get the same episodes. `by_file` is passed to `recordings`. In the validation and test splits,
    re-encoded copies also count as one recording.
    """
    default_layers = [k for k in KINDS if k in cache.layers and cache.manifest.finished(cache.layers[k])]
    classes, labels = cache.classes, cache.labels
    rows = cache.rows(split, [*layers, *default_layers]).tolist()
    listed = (classes[label] for label in np.unique(labels[cache.rows(split, [])]))
    pool = EpisodePool.of(split, ((classes[labels[row]], cache.ids[row], row) for row in rows), listed)
    if cache.dataset not in OWN_DATA:
        return pool
    copies = (
        _re_encodings(cache, tuple(pool.rows.tolist()))
        if split != "train" and "clip" in default_layers
        else ()
    )
    groups = recordings(rows_of(cache, pool), by_file=by_file, also=copies)
    return replace(pool, groups=np.array(groups, np.int64))


@lru_cache(maxsize=8)  # A sweep asks for the same pools for each of its cells.
def _re_encodings(cache: Cache, rows: tuple[int, ...]) -> list[Link]:
    clips = [[temporal_variation(cache.read("clip", "frames", [row])[0])] for row in rows]
    return list(near_copies(clips, cache.labels[list(rows)].tolist()))


def rows_of(cache: Cache, pool: EpisodePool) -> list[Row]:
    return [cache.manifest.rows[row] for row in pool.rows.tolist()]


def text_of(cache: Cache, layer: str, classes: Iterable[str]) -> Tensor:
    """A clip layer's embeddings (classes, P, D) of these classes' prompts."""
    index = {name: label for label, name in enumerate(cache.classes)}
    return torch.from_numpy(cache.constant(layer, "text")[[index[name] for name in classes]]).float()


@dataclass(frozen=True, eq=False)
class BatchRequest:
    """The videos of one batch, by their positions in the pool."""

    positions: Indices
    seed: int | None = None
    """The seed for sampling each video's view and points. With None, there is no augmentation."""
    views: Indices | None = None
    """Without a seed, each video's view. By default it is the original video."""


class VideoLoader:
    """Loads the arrays that a head reads, for the videos of one pool."""

    def __init__(
        self,
        cache: Cache,
        layers: Layers,
        reads: Iterable[str],
        pool: EpisodePool,
        machine: Machine,
        *,
        points: int | None = None,
        use_views: bool = False,
        draw_points: bool = False,
    ) -> None:
        self.cache, self.layers, self.pool, self.machine = cache, layers, pool, machine
        self._reads = tuple(reads)
        arrays = [name for name in self._reads if name != "text"]
        cached = cache.spec(layers["motion"], "cluster").shape[0] if "motion" in layers else None
        self._points = points if cached is not None and points != cached else None
        self._draws = draw_points and self._points is not None
        if self._draws and "cluster" not in arrays:
            arrays.append("cluster")
        self._specs = {name: cache.spec(layers[kind_of(name)], stored_name(name)) for name in arrays}
        self._labels = pool.labels
        self._has_view = self._available_views() if use_views else np.ones((1, len(pool)), bool)
        self._slots = np.cumsum(self._has_view).reshape(self._has_view.shape) - 1
        """(views, videos): the row of each in what is preloaded or precomputed."""
        self._preloaded: Batch | None = None
        self._precomputed: dict[str, np.ndarray] = {}

    @property
    def views(self) -> int:
        """The number of views to sample from, including the original video."""
        return len(self._has_view)

    @property
    def video_bytes(self) -> int:
        return sum(spec.nbytes for spec in self._specs.values())

    def text(self) -> Tensor | None:
        """The prompts (classes, P, D) of the pool's classes on the device, if the head reads them."""
        if "text" not in self._reads:
            return None
        return self.machine.send(text_of(self.cache, self.layers["clip"], self.pool.classes))

    def preload(self, device: torch.device) -> None:
        """Read every view of every video once, into the memory of `device`."""
        views, positions = np.nonzero(self._has_view)
        preloaded = self._empty(len(positions), device)
        for part in self._slices(len(positions)):
            for name, values in self._read(positions[part], views[part]).items():
                preloaded[name][part] = values
        self._preloaded = preloaded

    def unload(self) -> None:
        """Undo `preload`."""
        self._preloaded = None

    def precompute(
        self, work: Callable[[Features], Features], folder: Path, advance: Callable[[int], None]
    ) -> None:
        """Do a head's `precomputed` for every view of every video, and from now on load what it returns.

        The results go to a temporary file in `folder`, and are then streamed or preloaded like any array.
        """
        views, positions = np.nonzero(self._has_view)
        requests = (BatchRequest(positions[part], views=views[part]) for part in self._slices(len(views)))
        with naming_in_errors(folder), tempfile.TemporaryFile(dir=folder) as file:
            for batch in self.batches(requests):
                advance(len(batch.pop("labels")))
                returned = work(batch)
                unchanged = [name for name, values in batch.items() if returned.get(name) is values]
                results = {
                    PRECOMPUTED + n: x.cpu().numpy() for n, x in returned.items() if n not in unchanged
                }
                if not results:
                    return
                row = np.dtype([(name, values.dtype, values.shape[1:]) for name, values in results.items()])
                file.write(np.rec.fromarrays(list(results.values()), row).tobytes())
            file.flush()
            stored = np.memmap(file, row, "r")
        self._precomputed = {name: stored[name] for name in results}
        self._reads = (*unchanged, *results, *{"text"}.intersection(self._reads))
        self._draws &= any(name in POINT_AXIS for name in unchanged)
        self._specs = {name: self._specs[name] for name in unchanged + ["cluster"] * self._draws}
        self._specs |= {
            name: ArraySpec(values.shape[1:], values.dtype.name) for name, values in results.items()
        }

    def in_order(self, positions: Indices | None = None) -> Batches:
        """Load the videos at `positions`, or all, without augmentation, in batches that suit the machine."""
        chosen = np.arange(len(self.pool)) if positions is None else positions
        return self.batches(BatchRequest(chosen[part]) for part in self._slices(len(chosen)))

    def batches(self, requests: Iterable[BatchRequest]) -> Batches:
        """Load each batch onto the device. Threads read ahead, and copy to a GPU on a separate stream."""
        device = self.machine.device
        stream = torch.cuda.Stream(device) if self.machine.cuda else None  # type: ignore[no-untyped-call]

        def prepare(request: BatchRequest) -> tuple[Batch, torch.cuda.Event | None]:
            if stream is None:
                return self._load(request), None
            with torch.cuda.stream(stream):
                return self._load(request), stream.record_event()

        def take() -> Batch:
            batch, copied = queue.popleft().result()
            if copied is not None:
                working = torch.cuda.current_stream(device)
                working.wait_event(copied)
                for tensor in batch.values():
                    tensor.record_stream(working)
            return batch

        queue: deque[Future[tuple[Batch, torch.cuda.Event | None]]] = deque()
        with ThreadPoolExecutor(PREFETCH_BATCHES, "fsar-reader") as reader:
            for request in requests:
                queue.append(reader.submit(prepare, request))
                if len(queue) > PREFETCH_BATCHES:
                    yield take()
            while queue:
                yield take()

    def _slices(self, count: int) -> Iterator[slice]:
        size = min(max(self.machine.batch_bytes // self.video_bytes, 1), 256)
        return (slice(start, start + size) for start in range(0, count, size))

    def _available_views(self) -> np.typing.NDArray[np.bool_]:
        """(views, videos): whether every layer that is read has that view of that video."""
        names = sorted({self.layers[kind_of(array)] for array in self._specs})
        has_view = [np.ones(len(self.pool), bool)]
        while self.cache.layers.keys() >= set(views := [f"{name}@{len(has_view)}" for name in names]):
            self.cache.require(views)
            has_view.append(np.isin(self.pool.rows, self.cache.rows(None, views)))
        return np.stack(has_view)

    def _load(self, request: BatchRequest) -> Batch:
        positions, send = request.positions, self.machine.send
        rng = None if request.seed is None else np.random.default_rng(request.seed)
        views = np.zeros_like(positions) if request.views is None else request.views
        if rng is not None:
            views = rng.integers(self.views, size=len(positions))
            views *= self._has_view[views, positions]  # use the original video where a view failed
        batch = (
            self._read(positions, views)
            if self._preloaded is None
            else self._gather(self._preloaded, positions, views)
        )
        batch = {name: send(values) for name, values in batch.items()}
        if self._points is not None and self._draws and rng is not None:
            noise = send(torch.from_numpy(rng.integers(2**31, size=batch["cluster"].shape)))
            batch = take_points(batch, draw_points(batch["cluster"], self._points, noise))
        else:
            batch = first_points(batch, self._points)
        batch = {name: batch[name].contiguous() for name in self._reads if name in batch}
        return batch | {"labels": send(torch.from_numpy(self._labels[positions]))}

    def _empty(self, count: int, device: torch.device | None = None) -> Batch:
        """Allocate `count` videos on `device`, or else in CPU memory, which is pinned if there is a GPU."""
        pin = device is None and self.machine.cuda
        return {
            name: torch.empty(
                count, *spec.shape, dtype=getattr(torch, spec.dtype), device=device, pin_memory=pin
            )
            for name, spec in self._specs.items()
        }

    def _read(self, positions: Indices, views: Indices) -> Batch:
        batch, rows = self._empty(len(positions)), self.pool.rows[positions]
        starts = np.flatnonzero(np.diff(views, prepend=-1))
        for start, stop in zip(starts, [*starts[1:], len(views)], strict=True):
            for name in batch.keys() - self._precomputed.keys():
                layer = self.layers[kind_of(name)] + (f"@{views[start]}" if views[start] else "")
                self.cache.read(
                    layer, stored_name(name), rows[start:stop], out=batch[name].numpy()[start:stop]
                )
        for name, values in self._precomputed.items():
            batch[name].numpy()[:] = values[self._slots[views, positions]]
        return batch

    def _gather(self, preloaded: Batch, positions: Indices, views: Indices) -> Batch:
        slots = self._slots[views, positions]
        if next(iter(preloaded.values())).is_cuda:
            index = self.machine.send(torch.from_numpy(slots))
            return {name: values.index_select(0, index) for name, values in preloaded.items()}
        batch = self._empty(len(slots))
        for name, out in batch.items():  # torch would start a second team of threads beside the step's
            np.take(preloaded[name].numpy(), slots, axis=0, out=out.numpy(), mode="clip")
        return batch
