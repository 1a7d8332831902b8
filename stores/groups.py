"""Group the clips that come from one recording. Episodes, splits and leave-one-out all use these groups."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence

from fsar.stores.manifest import Row

OWN_DATA = ("folder", "csv")
"""The data sets in which groups are used. A benchmark keeps its published protocol."""
OVERLAP = 0.05
"""Parts of a file may overlap by this many seconds and still be separate.

Many tables end one part on the first frame of the next.
"""

Link = tuple[int, int]
"""The indices of two clips."""


def recordings(rows: Sequence[Row], *, by_file: bool = True, also: Iterable[Link] = ()) -> list[int]:
    """Return each clip's group, as the index of the group's first clip.

    Two clips are in one group if they have the same `group`, if they have the same class and share footage,
    or if `also` links them. With `by_file`, all parts of a file that have no `group` are in one group too.
    """
    file_of = files(rows)
    links = [*also, *links_by_key(row.group or None for row in rows)]
    links += _overlaps(rows, [(file, row.label) for file, row in zip(file_of, rows, strict=True)])
    if by_file:
        links += links_by_key(None if row.group else file for file, row in zip(file_of, rows, strict=True))
    return connected_components(len(rows), links)


def shared_footage(rows: Sequence[Row]) -> list[Link]:
    """Link the clips that are copies or that overlap, in any class. Redundant links are left out."""
    return list(_overlaps(rows, files(rows)))


def files(rows: Sequence[Row]) -> list[int]:
    """Number each clip's file. Copies of a file get the same number."""
    keys = ([getattr(row, name) or None for row in rows] for name in ("path", "digest", "file_digest"))
    return connected_components(len(rows), (link for each in keys for link in links_by_key(each)))


def links_by_key(keys: Iterable[Hashable | None]) -> Iterator[Link]:
    """Link the indices that have the same key. A key of None is never linked."""
    firsts: dict[Hashable, int] = {}
    for index, key in enumerate(keys):
        if key is not None and (first := firsts.setdefault(key, index)) != index:
            yield first, index


def connected_components(count: int, links: Iterable[Link]) -> list[int]:
    """Return, for each of `count` indices, the smallest index in its connected component (union-find)."""
    parents = list(range(count))

    def root(index: int) -> int:
        while parents[index] != index:
            parents[index] = parents[parents[index]]
            index = parents[index]
        return index

    for link in links:
        first, second = sorted(map(root, link))
        parents[second] = first
    return [root(index) for index in range(count)]


def _overlaps(rows: Sequence[Row], keys: Sequence[Hashable]) -> Iterator[Link]:
    """Link each clip to the earlier clip with the same key that ends last, if the two overlap."""
    spans = defaultdict(list)
    for index, (key, row) in enumerate(zip(keys, rows, strict=True)):
        spans[key].append((row.start or 0, math.inf if row.end is None else row.end, index))
    for parts in spans.values():
        reach, last = -math.inf, 0
        for start, end, index in sorted(parts):
            if start + OVERLAP < reach or end <= reach:
                yield last, index
            if end > reach:
                reach, last = end, index
