"""The clips that a program may give: paths, time ranges of files, and arrays of frames."""

import hashlib
import math
import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fsar.errors import UsageError
from fsar.pipeline.video.clip import DecodedClip, Pixels, choose_frames
from fsar.stores.listing import Source

PathLike = str | os.PathLike[str]
Paths = PathLike | Iterable[PathLike]
Clip = PathLike | tuple[PathLike, float, float] | NDArray[Any]
"""A video or a folder of frames, a part of one as (path, start, end) in seconds, or an array of frames."""
Clips = Clip | Iterable[Clip]


@dataclass(frozen=True, kw_only=True)
class FrameArray(Source):
    """Frames in memory. Its `path` is only a name."""

    pixels: Pixels = field(compare=False, repr=False)
    fps: float

    @property
    def seconds(self) -> float:
        return len(self.pixels) / self.fps

    @cached_property
    def digest(self) -> str:
        found = hashlib.sha256(repr((self.pixels.shape, self.fps)).encode())
        for frame in self.pixels:
            found.update(frame.tobytes())
        return found.hexdigest()[:24]

    def decode(self, fps: float, cached: int) -> DecodedClip:
        """Choose and scale the frames as for a file."""
        from av import VideoFrame

        from fsar.pipeline.video.convert import FrameConverter

        times = np.arange(len(self.pixels), dtype=np.float64) / self.fps
        chosen = choose_frames(times, self, fps, cached)
        frames = (VideoFrame.from_ndarray(np.ascontiguousarray(self.pixels[i]), "rgb24") for i in chosen)
        convert = FrameConverter(self.path, first := next(frames))
        pixels = np.stack([convert(first), *map(convert, frames)])
        return DecodedClip.of(pixels, times[chosen], convert.size, cached)


def path_list(paths: Paths) -> list[str]:
    """Turn one path or several into a list of strings, with `~` expanded."""
    several = [paths] if isinstance(paths, str | os.PathLike) else paths
    return [os.path.expanduser(path) for path in several]  # noqa: PTH111  (a Path would drop a leading ./)


def sources_of(clips: Clips, fps: float | None = None, name: str = "array") -> list[Source]:
    """Check one clip or several. `fps` is the rate of the arrays, which are called `name` and their place."""
    several: Any = clips
    if (
        isinstance(clips, str | bytes)
        or not isinstance(clips, Iterable)
        or _is_range(clips)
        or _is_array(clips)
    ):
        several = [clips]
    return [_source(clip, fps, f"<{name} {index}>") for index, clip in enumerate(several)]


def _source(clip: Any, fps: float | None, name: str) -> Source:
    if isinstance(clip, str | os.PathLike):
        return Source(path_list(clip)[0])
    if _is_range(clip):
        path, start, end = clip
        if not 0 <= start < end < math.inf:
            raise UsageError(
                f"The clip of {path} runs from {start} s to {end} s. Give a start of 0 or more, and an end "
                "after it."
            )
        return Source(path_list(path)[0], float(start), float(end))
    pixels = np.asarray(clip) if _is_array(clip) else None
    if pixels is None or pixels.dtype != np.uint8 or pixels.shape[3:] != (3,) or not pixels.size:
        found = f"{clip.dtype} of shape {tuple(clip.shape)}" if hasattr(clip, "dtype") else repr(clip)[:80]
        raise UsageError(
            f"A clip is {found}. Give a path, (path, start, end) in seconds, or RGB frames as one uint8 "
            "array of shape (frames, height, width, 3)."
        )
    if not isinstance(fps, Real) or not 0 < float(fps) < math.inf:
        raise UsageError(f"An array of frames needs its rate, and fps is {fps!r}. Give it as in fps=30.")
    return FrameArray(name, pixels=pixels, fps=float(fps))


def _is_range(clip: Any) -> bool:
    kinds = str | os.PathLike, Real, Real
    return isinstance(clip, tuple | list) and len(clip) == 3 and all(map(isinstance, clip, kinds))


def _is_array(clip: Any) -> bool:
    """Whether it is meant as one clip. With one axis it may list paths, and with five it stacks clips."""
    return getattr(clip, "ndim", None) in (2, 3, 4)
