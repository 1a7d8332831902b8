"""The base class of point trackers. Axes: F frames, M points, H and W pixels.

A coordinate is (x, y) with the frame's outer edges at ±1: the centre of pixel i is (2i + 1) / W − 1.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np

from fsar.errors import FsarError
from fsar.pipeline.video.shared import WindowClip


@dataclass(frozen=True)
class Tracks:
    """`xy` is float32 (F, M, 2) and `visible` bool (F, M). A point beyond ±1 is never visible."""

    xy: np.ndarray
    visible: np.ndarray

    @classmethod
    def through(cls, queries: np.ndarray, xy: np.ndarray, visible: np.ndarray) -> "Tracks":
        """A tracker's estimates, made to pass exactly through the queries and hidden outside the picture."""
        xy, visible = xy.astype(np.float32), visible.copy()
        own = queries[:, 0].astype(np.intp), np.arange(len(queries))
        xy[own], visible[own] = queries[:, 1:], True
        return cls(xy, visible & in_picture(xy))


class Tracker(ABC):
    """Follows points forwards and backwards from each point's own frame."""

    on_device: ClassVar[bool] = False
    """Whether it runs on the encoders' torch device. If not, several threads call it at once, on the CPU."""

    def __init__(
        self, weights: Path | None = None, *, device: str = "cpu", precision: str = "float32"
    ) -> None:
        """`weights` is the result of `find_weights`. The other arguments matter only with `on_device`."""
        self.weights = weights

    @classmethod
    def find_weights(cls, weights: Path | None) -> Path | None:
        """Check `--tracker-weights` before a job starts, and return the file of the weights, if any."""
        if weights is not None and not weights.is_file():
            raise FsarError(f"There is no file {weights}. Check the path given to --tracker-weights.")
        return weights

    @abstractmethod
    def track(self, videos: Sequence[np.ndarray], queries: Sequence[np.ndarray]) -> list[Tracks]:
        """Track each video's points.

        A video is uint8 RGB (F, H, W, 3), and its queries are float32 (M, 3): frame index, x, y.
        F, H, W and M may differ from video to video.
        """

    def track_windows(self, clips: Sequence[WindowClip], queries: Sequence[np.ndarray]) -> list[Tracks]:
        """Track windows of a recording. Override it to share work between windows that overlap."""
        return self.track([clip.frames for clip in clips], queries)


def in_picture(xy: np.ndarray) -> np.ndarray:
    """(..., 2) → bool (...)."""
    return np.asarray((np.abs(xy) <= 1).all(-1))


def to_pixels(xy: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """(..., 2) → pixel indices in a frame of `size` (width, height), whose first pixel's centre is 0."""
    return np.asarray(((xy + 1) * np.array(size) - 1) / 2, np.float32)


def from_pixels(pixels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """The inverse of `to_pixels`."""
    return np.asarray((2 * pixels + 1) / np.array(size) - 1, np.float32)
