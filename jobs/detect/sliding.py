"""Slide a window over a recording's sampled frames, and choose the frames to embed so that windows share."""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from fsar.jobs.predict.windows import Span, Windows
from fsar.pipeline.feature_spec import FeatureSpec
from fsar.pipeline.video.clip import MAX_FRAMES
from fsar.pipeline.video.sampling import Sample
from fsar.pipeline.video.shared import SharedFrame, WindowClip

_ROUNDING = 1e-6

_Held = tuple[range, SharedFrame]
"""A frame, and the ticks at which it is on screen."""


@dataclass(frozen=True)
class SlidingWindow:
    windows: Windows
    spec: FeatureSpec
    min_embedded_span: float = 0.0
    """In seconds. A shorter window embeds frames no more often than one of this length, and repeats some."""

    @property
    def rate(self) -> float:
        """Ticks a second. As in extraction, a window tracks from T to `MAX_FRAMES` frames."""
        window = self.windows.window
        return min(max(self.spec.fps, self.spec.settings.frames / window), MAX_FRAMES / window)

    def clips(self, samples: Iterable[Sample], first: int = 0) -> Iterator[tuple[Span, WindowClip]]:
        """Yield each window from number `first` on, as soon as its frames have come."""
        windows, index, total = self.windows, first, 0.0
        held: deque[_Held] = deque()
        for sample in samples:
            held.append((sample.ticks, SharedFrame(sample.ticks.start, sample.pixels)))
            total = sample.until
            while (
                index < windows.count_before_last(total)
                and self._ticks(windows.span(index)[0]).stop <= sample.ticks.stop
            ):
                yield self._clip(held, windows.span(index))
                index += 1
            oldest = self._ticks(min(windows.span(index)[0], total - windows.window)).start - 1
            while held[0][0].stop <= oldest:
                held.popleft()
        if held:
            for span in (
                *map(windows.span, range(index, windows.count_before_last(total))),
                windows.last(total),
            ):
                yield self._clip(held, span, alone=not windows.count_before_last(total))

    def _ticks(self, start: float) -> range:
        first = math.ceil(start * self.rate - 0.5 - _ROUNDING)
        return range(first, first + math.ceil(self.windows.window * self.rate - _ROUNDING))

    def _clip(self, held: Iterable[_Held], span: Span, *, alone: bool = False) -> tuple[Span, WindowClip]:
        """Make a window's clip. If no other overlaps it, it embeds the frames that extraction would."""
        ticks, cached = self._ticks(span[0]), self.spec.settings.frames
        shown, frames = zip(
            *(each for each in held if each[0].stop > ticks.start and each[0].start < ticks.stop), strict=True
        )
        tracked = [frames[i] for i in _spread(len(frames), max(len(frames), cached))]
        indices = _spread(len(tracked), cached)
        embedded = [tracked[i] for i in indices]
        if not alone and self.windows.step < self.windows.window:
            # All windows take their frames from one grid, on which a window has T moments.
            gap = max(len(ticks), self.min_embedded_span * self.rate) / cached
            moments = np.arange(math.ceil(ticks.start / gap), math.ceil(ticks.stop / gap)) * gap
            places = np.searchsorted([each.start for each in shown], moments + _ROUNDING, "right") - 1
            embedded = [frames[i] for i in places[_spread(len(places), cached)]]
            if len(set(embedded)) == cached:  # otherwise the tracks are still read at even steps
                indices = np.array([tracked.index(frame) for frame in embedded])
        pixels = np.stack([frame.pixels for frame in tracked])
        times = np.array([frame.number for frame in tracked]) / self.rate

        return span, WindowClip(pixels, times, indices, (pixels.shape[2], pixels.shape[1]), tracked, embedded)


def _spread(available: int, count: int) -> np.ndarray:
    """Return `count` evenly spaced indices below `available`, from the first to the last."""
    return np.linspace(0, available - 1, count).round().astype(np.int64)
