"""Cut a long video into the clips of a timeline."""

import math
from dataclasses import dataclass

from fsar.errors import UsageError, VideoError
from fsar.pipeline.video.clip import MAX_SECONDS
from fsar.stores.listing import Source

MIN_SECONDS = 0.1
MAX_WINDOWS = 200_000
_END_TOLERANCE = 0.05
"""Seconds at a video's end that get no window of their own."""


@dataclass(frozen=True, kw_only=True)
class Windows:
    """The length and stride of a sliding window, in seconds."""

    window: float
    stride: float | None = None
    """The time from one window's start to the next. The default is half a window."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None and not MIN_SECONDS <= value <= MAX_SECONDS:
                raise UsageError(f"--{name} is {value:g}; give from {MIN_SECONDS} to {MAX_SECONDS} seconds.")

    @classmethod
    def given(cls, window: float | None, stride: float | None) -> "Windows | None":
        """Check the flags. Return None if no window is given, so that whole videos are labelled."""
        if window is None and stride is not None:
            raise UsageError("--stride is the step between windows, so it needs --window.")
        return None if window is None else cls(window=window, stride=stride)

    def cut(self, path: str, total: float) -> list[Source]:
        """Cut a video of `total` seconds. The last window ends at its end. A short video is one window."""
        stride = self.stride or self.window / 2
        last = max(total - self.window, 0.0)
        count = math.ceil((last - _END_TOLERANCE) / stride) if last > _END_TOLERANCE else 0
        if count >= MAX_WINDOWS:
            raise VideoError(
                f"{path} would take {count + 1:,} windows, over the limit of {MAX_WINDOWS:,}. Give a longer "
                "--stride."
            )
        starts = [*(index * stride for index in range(count)), last if count else 0.0]
        return [Source(path, round(start, 3), round(min(start + self.window, total), 3)) for start in starts]
