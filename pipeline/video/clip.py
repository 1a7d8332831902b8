"""A decoded clip, and the rule that says which frames it holds."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fsar.errors import VideoError
from fsar.stores.listing import Source

KEYFRAMES = 8
"""How many frames are cached, unless `--frames` says otherwise."""
MAX_FRAMES = 128
LONG_SIDE = 640
"""Larger frames are scaled down to this."""
LOOK_AHEAD = 0.48
"""The share of the gap between frames by which a frame may come after the moment that it is chosen for."""
MAX_SIDE = 8192
MAX_SECONDS = 4 * 3600
TIME_TOLERANCE = 0.001
"""The seconds by which a timestamp may be wrong. Matroska rounds timestamps to milliseconds."""

Pixels = NDArray[np.uint8]
Seconds = NDArray[np.float64]
Indices = NDArray[np.int64]
ProgressCallback = Callable[[], None]
"""A function that a decoder calls whenever it has made progress."""


class PendingFrame(NamedTuple):
    """A frame that is on screen from `time` to `until`, in seconds. It is converted only if it is needed."""

    time: float
    until: float
    convert: Callable[[], Pixels]


@dataclass(frozen=True, eq=False)
class DecodedClip:
    frames: Pixels
    """(F, H, W, 3) upright RGB: the frames to track. T ≤ F ≤ 128, and neither side is over 640."""
    times: Seconds
    """(F,) seconds from the video's first frame. A repeated frame repeats its time."""
    cached_indices: Indices
    """(T,) indices into `frames`, evenly spaced from the first to the last: the frames that are cached."""
    size: tuple[int, int]
    """Width and height of the upright original."""

    @classmethod
    def of(
        cls, frames: Pixels, times: Seconds, size: tuple[int, int], cached: int = KEYFRAMES
    ) -> "DecodedClip":
        return cls(frames, times, np.linspace(0, len(frames) - 1, cached).round().astype(np.int64), size)


def choose_frames(times: Seconds, source: Source, fps: float, min_frames: int = KEYFRAMES) -> Indices:
    """Choose the F frames to track between the source's start and end, given all frames' sorted `times` (N,).

    They are the frames on screen every 1 / `fps` seconds. If that gives more than 128 frames, fewer than
    `min_frames`, or more than the clip has, the moments are spread evenly from the first frame to the last
    instead.
    """
    start, end = source.interval
    first = max(int(np.searchsorted(times, start + TIME_TOLERANCE, "right")) - 1, 0)
    last = max(int(np.searchsorted(times, end - TIME_TOLERANCE)) - 1, first)
    # Use only the frames inside the clip, so that the result does not depend on where decoding began.
    gaps = np.diff(times[max(min(first, len(times) - 2), 0) : last + 2])
    step = float(np.median(gaps)) if len(gaps) else 1 / fps
    if start >= times[-1] + max(step, TIME_TOLERANCE):
        raise past_the_end_error(source, times[-1] + step)
    begin = max(times[first], start - step)  # One frame may have been on screen since long before the start.
    span = max(times[last] - begin, 0.0)
    check_length(source, span)

    at_rate = int((span + TIME_TOLERANCE) * fps) + 1
    count = max(min(at_rate, last - first + 1, MAX_FRAMES), min_frames)
    moments = np.arange(count) / fps if count == at_rate else np.linspace(0, span, count)
    # Looking ahead by just under half the usual gap picks the nearest frame at a constant frame rate, and
    # never a frame after a pause. A tie goes to the earlier frame, however the timestamps were rounded.
    lead = LOOK_AHEAD * (min(step, 1 / fps) if count == at_rate else step)
    chosen = np.searchsorted(times, begin + moments + lead, "right") - 1
    chosen[0] = first
    return np.asarray(chosen.clip(first, last), np.int64)


def scaled_size(width: int, height: int) -> tuple[int, int]:
    scale = min(LONG_SIDE / max(width, height), 1.0)
    return max(round(width * scale), 1), max(round(height * scale), 1)


def check_size(path: str, width: int, height: int) -> None:
    if max(width, height) > MAX_SIDE:
        raise VideoError(
            f"{path} is {width}×{height}, over the limit of {MAX_SIDE} pixels a side. Scale it down first."
        )


def check_length(source: Source, seconds: float) -> None:
    if seconds > MAX_SECONDS:
        raise VideoError(
            f"{source.path} lasts {seconds / 3600:.1f} hours, over the limit of {MAX_SECONDS // 3600} for "
            "one clip. Name parts of it by start and end in a csv data set, or use `fsar predict --window`."
        )


def past_the_end_error(source: Source, seconds: float) -> VideoError:
    return VideoError(
        f"{source.path} ends at {seconds:.2f} s, before the clip's start at {source.start:g} s. "
        "Give the start in seconds from the beginning of the file."
    )
