"""Group the clips that come from one recording. Episodes, splits and leave-one-out all use these groups."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence

from fsar.stores.manifest import Row

OWN_DATA = ("folder", "csv")
"""The data sets in which groups are used. A benchmark keeps its published protocol."""
OVERLAP = 0.05
"""Parts of a file may overlap by this many seconds and still be separate.

Many tables end one part on the first frame of the next.
"""
GAP = 0.25
"""Parts of a file that are less than this many seconds apart are continuous footage."""

Link = tuple[int, int]
"""The indices of two clips."""


def recordings(rows: Sequence[Row], *, by_file: bool = True, also: Iterable[Link] = ()) -> list[int]:
    """Return each clip's group, as the index of the group's first clip.

    Two clips are in one group if they have the same `group`, if they have the same class and share footage,
    or if `also` links them. With `by_file`, all parts of a file that have no `group` are in one group too.
    In a `common_file`, only the continuous parts of a class are.
    """
    file_of = file_numbers(rows)
    keys = [(file, row.label) for file, row in zip(file_of, rows, strict=True)]
    links = [*also, *links_by_key(row.group or None for row in rows), *_overlaps(rows, keys)]
    if by_file:
        links += _overlaps(rows, [(key, row.group) for key, row in zip(keys, rows, strict=True)], -GAP)
        common = common_file(rows)
        links += links_by_key(
            None if row.group or file == common else file for file, row in zip(file_of, rows, strict=True)
        )
    return connected_components(len(rows), links)


def common_file(rows: Sequence[Row]) -> int | None:
    """Return the number of the file, if any, that holds all clips of one class and most of every other's.

    Its scene tells nothing of the class, and there would be no score if it counted as one recording.
    """
    sizes = Counter(row.label for row in rows)
    held = Counter(zip(file_numbers(rows), (row.label for row in rows), strict=True))
    for file in {file for (file, label), count in held.items() if count == sizes[label]}:
        if len(sizes) > 1 and all(2 * held[file, label] > size for label, size in sizes.items()):
            return file
    return None


def shared_footage(rows: Sequence[Row]) -> list[Link]:
    """Link the clips that are copies or that overlap, in any class. Redundant links are left out."""
    return list(_overlaps(rows, file_numbers(rows)))


def file_numbers(rows: Sequence[Row]) -> list[int]:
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


def _overlaps(rows: Sequence[Row], keys: Sequence[Hashable], seconds: float = OVERLAP) -> Iterator[Link]:
    """Link each clip to the earlier clip with the same key that ends last, if they overlap by `seconds`."""
    spans = defaultdict(list)
    for index, (key, row) in enumerate(zip(keys, rows, strict=True)):
        spans[key].append((row.start or 0, math.inf if row.end is None else row.end, index))
    for parts in spans.values():
        reach, last = -math.inf, 0
        for start, end, index in sorted(parts):
            if start + seconds < reach or end <= reach:
                yield last, index
            if end > reach:
                reach, last = end, index
