"""Turn a support set's time ranges into examples of about one length, and its gaps into examples of none."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import TypeVar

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


def examples_of(listing: SupportListing, length: Callable[[Source], float | None]) -> list[Example]:
    """Return the examples, sorted by label, without repeats. `length` gives a whole video's seconds."""
    totals = {clip.source.path: clip.source for clip in chain(*listing.parts)}
    ends = {path: length(replace(source, start=None, end=None)) for path, source in totals.items()}

    def example(clip: Video) -> Example:
        start, end = clip.source.interval
        total = ends[clip.source.path]
        return Example(clip, clip.source, min(end, total) - start if total and total > start else None)

    parts = [list(map(example, part)) for part in listing.parts]
    lengths = ([x.seconds for x in part if x.seconds and x.clip.label != NONE] for part in parts)
    typical = (
        round(min([MAX_TYPICAL_SECONDS, *(float(np.quantile(x, 0.25)) for x in lengths if x)]), 1) or 0.1
    )
    labelled = list(chain(*parts))
    found = [window for each in labelled for window in _windows(each, typical)]
    for path in listing.complete:
        clips = [each.clip for each in labelled if each.source.path == path]
        gaps = list(_gap_windows(clips, ends[path] or 0, typical))
        found += evenly(gaps, MAX_GAP_WINDOWS)
    distinct = {(each.clip.label, each.source): each for each in found}
    return sorted(distinct.values(), key=lambda each: (each.clip.label == NONE, each.clip.label))


def _windows(example: Example, seconds: float) -> list[Example]:
    source = example.source
    is_range = source.start is not None or source.end is not None
    if not is_range or not example.seconds or example.seconds <= LONG * seconds:
        return [example]
    count = min(int(example.seconds / seconds), MAX_WINDOWS)
    middles = source.interval[0] + (np.arange(count) + 0.5) * example.seconds / count
    return [Example(example.clip, _window(source.path, x - seconds / 2, seconds), seconds) for x in middles]


def _gap_windows(clips: Sequence[Video], total: float, seconds: float) -> Iterator[Example]:
    """Windows on a fixed grid, so a correction elsewhere leaves them and their features as they are."""
    path, free = clips[0].source.path, 0.0
    for start, end in [*sorted(clip.source.interval for clip in clips), (total + MARGIN, math.inf)]:
        if free >= total:
            return
        gap = Video(path, NONE, "test", Source(path, free, start), clips[0].group)
        for index in range(math.ceil(free / seconds), math.floor((min(start - MARGIN, total)) / seconds)):
            yield Example(gap, _window(path, index * seconds, seconds), seconds)
        free = max(free, end + MARGIN)


def _window(path: str, start: float, seconds: float) -> Source:
    return Source(path, round(max(float(start), 0), 3), round(float(start) + seconds, 3))


def evenly(items: Sequence[_T], most: int) -> list[_T]:
    """At most `most` of the items, evenly spaced."""
    count = min(len(items), most)
    return [items[i * len(items) // count] for i in range(count)]
