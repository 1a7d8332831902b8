"""Which clips come from one recording. Episodes, splits and leave-one-out all ask here."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence

from fsar.stores.manifest import Row

OWN_DATA = ("folder", "csv")
"""The data sets in which groups count. A benchmark keeps its published protocol."""
OVERLAP = 0.05
"""Seconds that parts may share and still be apart: many tables end a part on the next one's first frame."""

Link = tuple[int, int]
"""Two clips, by their places in a sequence."""


def recordings(rows: Sequence[Row], *, by_file: bool = True, also: Iterable[Link] = ()) -> list[int]:
    """Each clip's group, as the place of the group's first clip.

    Clips are joined if their stated `group` is the same, if they are of one class and share footage, or if
    `also` links them. With `by_file`, so are all parts of a file that have no stated group.
    """
    file_of = files(rows)
    links = [*also, *equal(row.group or None for row in rows)]
    links += _overlaps(rows, [(file, row.label) for file, row in zip(file_of, rows, strict=True)])
    if by_file:
        links += equal(None if row.group else file for file, row in zip(file_of, rows, strict=True))
    return connected(len(rows), links)


def shared_footage(rows: Sequence[Row]) -> list[Link]:
    """Copies and overlapping parts, whatever their classes: enough such pairs to connect them all."""
    return list(_overlaps(rows, files(rows)))


def files(rows: Sequence[Row]) -> list[int]:
    """A number for each clip's file, which the file's copies share."""
    keys = ([getattr(row, name) or None for row in rows] for name in ("path", "digest", "file_digest"))
    return connected(len(rows), (link for each in keys for link in equal(each)))


def equal(keys: Iterable[Hashable | None]) -> Iterator[Link]:
    """Link the places that have the same key. None is no key."""
    firsts: dict[Hashable, int] = {}
    for place, key in enumerate(keys):
        if key is not None and (first := firsts.setdefault(key, place)) != place:
            yield first, place


def connected(count: int, links: Iterable[Link]) -> list[int]:
    """For each of `count` places, the first one that a chain of links leads to (union-find)."""
    parents = list(range(count))

    def root(place: int) -> int:
        while parents[place] != place:
            parents[place] = parents[parents[place]]
            place = parents[place]
        return place

    for link in links:
        first, second = sorted(map(root, link))
        parents[second] = first
    return [root(place) for place in range(count)]


def _overlaps(rows: Sequence[Row], keys: Sequence[Hashable]) -> Iterator[Link]:
    """Link each clip to the earlier one with its key that ends last, if the two overlap."""
    spans = defaultdict(list)
    for place, (key, row) in enumerate(zip(keys, rows, strict=True)):
        spans[key].append((row.start or 0, math.inf if row.end is None else row.end, place))
    for parts in spans.values():
        reach, last = -math.inf, 0
        for start, end, place in sorted(parts):
            if start + OVERLAP < reach or end <= reach:
                yield last, place
            if end > reach:
                reach, last = end, place
