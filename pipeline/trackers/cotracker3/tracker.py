"""CoTracker3 behind the tracker interface. It matches the package's predictor with backward tracking."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch

from fsar.pipeline.trackers.base import Tracker, Tracks, from_pixels, to_pixels
from fsar.pipeline.trackers.cotracker3.model import VISIBLE, load_model
from fsar.pipeline.trackers.cotracker3.network import Chunks, Network
from fsar.pipeline.trackers.cotracker3.weights import find_cotracker_weights
from fsar.pipeline.transfers import Transfers

SUPPORT = 6  # the side of a grid of further points on frame 0, which are tracked jointly and dropped
CPU = Chunks(batch_frames=1, encoder_frames=1, correlation_tokens=2048, transformer_tokens=2048)
GPU = Chunks(batch_frames=256, encoder_frames=16, correlation_tokens=32768, transformer_tokens=131072)
FLOAT32_PRECISION = "ieee"
"""Not "tf32", which rounds float32 inputs to 10 bits and is the default for a GPU's convolutions."""


class CoTracker(Tracker):
    """`precision` is that of the features and matrix products. Coordinates are always float32."""

    on_device = True

    def __init__(self, weights: Path, *, device: str, precision: str, chunks: Chunks | None = None) -> None:
        self.device = torch.device(device)
        self.chunks = chunks or (CPU if self.device.type == "cpu" else GPU)
        self.transfers = Transfers(self.device)
        model = load_model(weights).to(self.device)
        self.network = Network(model, getattr(torch, precision), self.chunks)
        self.support = _support_grid(*model.model_resolution)
        self.last_pixel = np.array(model.model_resolution[::-1]) - 1

    @classmethod
    def find_weights(cls, weights: Path | None) -> Path:
        return find_cotracker_weights(weights)

    def track(self, videos: Sequence[np.ndarray], queries: Sequence[np.ndarray]) -> list[Tracks]:
        by_shape = defaultdict(list)
        for index, (video, points) in enumerate(zip(videos, queries, strict=True)):
            by_shape[len(video), len(points)].append(index)
        started = []  # start every batch before waiting for any, so that a GPU is never idle
        for (frames, _), indices in by_shape.items():
            size = max(1, self.chunks.batch_frames // frames)
            for first in range(0, len(indices), size):
                batch = indices[first : first + size]
                started.append((batch, self._start([videos[i] for i in batch], [queries[i] for i in batch])))
        found = {i: tracks for batch, finish in started for i, tracks in zip(batch, finish(), strict=True)}
        return [found[index] for index in range(len(videos))]

    def _start(self, videos: list[np.ndarray], queries: list[np.ndarray]) -> Callable[[], list[Tracks]]:
        """Start tracking videos with equally many frames and points. The returned function waits."""
        frames, points = len(videos[0]), len(queries[0])
        sizes = [(video.shape[2], video.shape[1]) for video in videos]
        zooms = self.last_pixel / np.maximum(np.array(sizes) - 1, 1)
        asked = np.stack([np.concatenate([own, self.support]) for own in queries], dtype=np.float32)
        for row, own, size, zoom in zip(asked, queries, sizes, zooms, strict=True):
            row[:points, 1:] = to_pixels(own[:, 1:], size) * zoom

        starts = asked[:, :points, 0]
        backward = [False] if not starts.any() else [True] if (starts == frames - 1).all() else [False, True]
        upload, full_float32 = self.transfers.upload, float32_as(FLOAT32_PRECISION)
        with torch.inference_mode(), torch.autocast(self.device.type, enabled=False), full_float32:
            estimates = self.network([upload(video) for video in videos], upload(asked), backward)
        wait = self.transfers.download(estimates[:, :points])

        def finish() -> list[Tracks]:
            passes = wait().transpose(2, 0, 3, 1, 4)  # D, B, F, M, 3
            before = np.arange(frames)[:, None] < starts[:, None]
            joined = np.where(before[..., None], passes[-1], passes[0])
            return [
                Tracks.through(own, from_pixels(track[..., :2] / zoom, size), track[..., 2] > VISIBLE)
                for own, track, size, zoom in zip(queries, joined, sizes, zooms, strict=True)
            ]

        return finish


def _support_grid(height: int, width: int) -> np.ndarray:
    """Queries (frame, x, y) on frame 0, row by row, a 64th of the width from each edge."""
    ys, xs = (np.linspace(width / 64, side - width / 64, SUPPORT) for side in (height, width))
    return np.array([(0, x, y) for y in ys for x in xs], np.float32)


@contextmanager
def float32_as(precision: str) -> Iterator[None]:
    """Run float32 matrix products and convolutions as "ieee" or as "tf32"."""
    backends: Any = torch.backends
    kernels = [backends.cuda.matmul, backends.cudnn.conv, backends.mkldnn.matmul, backends.mkldnn.conv]
    before = [each.fp32_precision for each in kernels]
    for each in kernels:
        each.fp32_precision = precision
    try:
        yield
    finally:
        for each, earlier in zip(kernels, before, strict=True):
            each.fp32_precision = earlier
