"""Turn a support set's time ranges into examples of about one length, and its gaps into examples of none."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple, TypeVar

import numpy as np

from fsar.jobs.predict.support import NONE, SupportListing
from fsar.stores.listing import Source, Video

MAX_TYPICAL_SECONDS = 10.0
LONG = 3
"""A range is cut if it is over this many times as long as the typical example."""
MAX_WINDOWS, MAX_GAP_WINDOWS = 8, 64
"""At most this many windows are taken from a long range, and from the gaps of one recording."""
MARGIN = 0.25
"""The seconds of a gap, next to a labelled range, that are not used."""

_T = TypeVar("_T")


@dataclass(frozen=True)
class Example:
    clip: Video
    """What was labelled. It decides the example's recording."""
    source: Source
    """The part of it that is embedded."""
    seconds: float | None
    """None if it is unknown, as for a folder of frames that states no rate."""


class ChosenExamples(NamedTuple):
    examples: list[Example]
    """Sorted by label, without repeats."""
    durations: list[float]
    """The seconds of the first examples of the classes. Corrections never change them."""
    from_gaps: int
    """How many examples of none come from the unlabelled time of complete tables."""


def choose_examples(listing: SupportListing, length: Callable[[Source], float | None]) -> ChosenExamples:
    """`length` gives a whole video's seconds."""
    totals = {clip.source.path: clip.source for clip in chain(*listing.parts)}
    ends = {path: length(replace(source, start=None, end=None)) for path, source in totals.items()}

    def example(clip: Video) -> Example:
        start, end = clip.source.interval
        total = ends[clip.source.path]
        return Example(clip, clip.source, min(end, total) - start if total and total > start else None)

    parts = [list(map(example, part)) for part in listing.parts]
    first = _first_examples(parts)
    typical = round(typical_seconds([x.seconds or 0 for x in first], MAX_TYPICAL_SECONDS), 1) or 0.1
    labelled, gaps = list(chain(*parts)), []
    for path in listing.complete:
        clips = [each.clip for each in labelled if each.source.path == path]
        gaps += evenly(list(_gap_windows(clips, ends[path] or 0, typical)), MAX_GAP_WINDOWS)
    found = [window for each in labelled for window in _windows(each, typical)] + gaps
    distinct = {(each.clip.label, each.source): each for each in found}
    return ChosenExamples(
        sorted(distinct.values(), key=lambda each: (each.clip.label == NONE, each.clip.label)),
        [window.seconds for each in first for window in _windows(each, typical) if window.seconds],
        len(gaps),
    )


def typical_seconds(durations: Sequence[float], default: float) -> float:
    """The lower quartile of the examples' lengths, up to a limit, or `default` if no length is known."""
    return min(float(np.quantile(durations, 0.25)), MAX_TYPICAL_SECONDS) if durations else default


def _first_examples(parts: Sequence[Sequence[Example]]) -> list[Example]:
    """The examples that set the typical length: those of the first support of whole clips, or else of ranges.

    A table of corrections may hold a single short row, so the supports cannot have an equal say.
    """
    timed = ([x for x in part if x.seconds and x.clip.label != NONE] for part in parts)
    return min(filter(None, timed), key=lambda part: any(_is_range(x.source) for x in part), default=[])


def _is_range(source: Source) -> bool:
    return source.start is not None or source.end is not None


def _windows(example: Example, seconds: float) -> list[Example]:
    """A whole clip of a class is one action, however long. All parts of a clip of none show none."""
    source = example.source
    may_be_cut = _is_range(source) or example.clip.label == NONE
    if not may_be_cut or not example.seconds or example.seconds <= LONG * seconds:
        return [example]
    count = min(int(example.seconds / seconds), MAX_WINDOWS)
    middles = source.interval[0] + (np.arange(count) + 0.5) * example.seconds / count
    return [_window(example.clip, x - seconds / 2, seconds) for x in middles]


def _gap_windows(clips: Sequence[Video], total: float, seconds: float) -> Iterator[Example]:
    """Windows on a fixed grid, so a correction elsewhere leaves them and their features as they are.

    A short gap that holds a window, but none of the grid's, gets one in its middle.
    """
    path, free = clips[0].source.path, 0.0
    for start, end in [*sorted(clip.source.interval for clip in clips), (total + MARGIN, math.inf)]:
        if (stop := min(start - MARGIN, total)) - free >= seconds:
            gap = Video(path, NONE, "test", Source(path, free, start), clips[0].group)
            on_grid = [n * seconds for n in range(math.ceil(free / seconds), math.floor(stop / seconds))]
            yield from (_window(gap, x, seconds) for x in on_grid or [(free + stop - seconds) / 2])
        free = max(free, end + MARGIN)


def _window(clip: Video, start: float, seconds: float) -> Example:
    times = round(max(float(start), 0), 3), round(float(start) + seconds, 3)
    return Example(clip, replace(clip.source, start=times[0], end=times[1]), seconds)


def evenly(items: Sequence[_T], most: int) -> list[_T]:
    """At most `most` of the items, evenly spaced."""
    count = min(len(items), most)
    return [items[i * len(items) // count] for i in range(count)]
