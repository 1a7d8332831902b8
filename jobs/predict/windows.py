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

Span = tuple[float, float]
"""A start and an end, in seconds."""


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

    @property
    def step(self) -> float:
        return self.stride or self.window / 2

    def span(self, index: int) -> Span:
        return round(index * self.step, 3), round(index * self.step + self.window, 3)

    def count_before_last(self, total: float) -> int:
        """Return how many windows come before the last one, in a video of `total` seconds."""
        return max(math.ceil((total - self.window - _END_TOLERANCE) / self.step), 0)

    def last(self, total: float) -> Span:
        """The last window ends at the video's end. A short video is one window."""
        return round(total - self.window, 3) if self.count_before_last(total) else 0.0, round(total, 3)

    def cut(self, path: str, total: float) -> list[Source]:
        """Cut a video of `total` seconds."""
        if (count := self.count_before_last(total)) >= MAX_WINDOWS:
            raise VideoError(
                f"{path} would take {count + 1:,} windows, over the limit of {MAX_WINDOWS:,}. Give a longer "
                "--stride."
            )
        return [Source(path, *span) for span in (*map(self.span, range(count)), self.last(total))]
