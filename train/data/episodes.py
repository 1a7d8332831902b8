"""Few-shot episodes, each a pure function of (seed, split, ways, shots, index).

Axes: E episodes, N ways, K shots, Q queries a class.
"""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fsar.errors import FsarError

Indices = NDArray[np.int64]


@dataclass(frozen=True, kw_only=True, eq=False)
class EpisodePool:
    """The videos that episodes are drawn from, sorted by class name and then by id.

    Episodes refer to videos by their position in this order, so they do not depend on the cache's rows.
    """

    split: str
    classes: tuple[str, ...]
    counts: Indices
    """The number of videos in each class."""
    ids: tuple[str, ...]
    rows: Indices
    """Each video's row in the cache."""
    groups: Indices
    """The id of each video's recording. A query and the supports of its class never share one."""

    @classmethod
    def of(cls, split: str, videos: Iterable[tuple[str, str, int]], classes: Iterable[str] = ()) -> Self:
        """Sort (class, id, row) triples. `classes` may name further classes, which have no usable video."""
        ordered = sorted(videos)
        counts = dict.fromkeys(sorted({*classes, *(label for label, _, _ in ordered)}), 0)
        for label, _, _ in ordered:
            counts[label] += 1
        return cls(
            split=split,
            classes=tuple(counts),
            counts=np.array(list(counts.values()), dtype=np.int64),
            ids=tuple(name for _, name, _ in ordered),
            rows=np.array([row for _, _, row in ordered], dtype=np.int64),
            groups=np.arange(len(ordered)),
        )

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def labels(self) -> Indices:
        """Each video's index into `classes`."""
        return np.repeat(np.arange(len(self.classes)), self.counts)

    @cached_property
    def grouped(self) -> bool:
        """Whether any two videos come from the same recording."""
        return len(np.unique(self.groups)) < len(self)

    @property
    def most_shots(self) -> int:
        """The largest number of shots at which every class can take part in an episode."""
        return int(self._shots_possible.min()) if self.classes else 0

    @cached_property
    def blocks(self) -> "RecordingBlocks":
        return RecordingBlocks(self)

    @cached_property
    def _shots_possible(self) -> Indices:
        """For each class, the number of its videos outside its smallest recording."""
        most = np.zeros_like(self.counts)
        np.maximum.at(most, self.labels, self.blocks.others)
        return most

    def only(self, classes: Sequence[str]) -> Self:
        """Return a pool with only these classes."""
        kept = set(classes)
        return self._part([at for at, label in enumerate(self.labels) if self.classes[label] in kept], kept)

    def sample(self, count: int, seed: int) -> Self:
        """At most `count` videos, taken from each class in turn. A larger count only adds videos."""
        turns = []
        for name, end, size in zip(self.classes, np.cumsum(self.counts), self.counts, strict=True):
            shuffled = sorted(range(end - size, end), key=lambda at: derive_seed("clip", seed, self.ids[at]))
            turns += [(turn, derive_seed("class", seed, name), at) for turn, at in enumerate(shuffled)]
        return self._part(sorted(at for *_, at in sorted(turns)[:count]), self.classes)

    def _part(self, positions: list[int], classes: Iterable[str]) -> Self:
        labels, rows = self.labels, self.rows.tolist()
        pool = self.of(
            self.split, ((self.classes[labels[at]], self.ids[at], rows[at]) for at in positions), classes
        )
        return replace(pool, groups=self.groups[positions])

    def check(self, ways: int, shots: int, queries: int = 1) -> None:
        """Raise an error if there are too few classes, or a class has too few clips or recordings."""
        if len(self.classes) < ways:
            advice = f"Use --ways {len(self.classes)}, or add" if len(self.classes) > 1 else "Add"
            raise FsarError(
                f"A {ways}-way episode needs {ways} classes, but the {self.split} split has "
                f"{len(self.classes)}. {advice} classes to that split and extract again."
            )
        short = np.flatnonzero(self.counts < shots + queries)
        if len(short):
            named = ", ".join(f"{self.classes[index]!r} has {self.counts[index]}" for index in short[:5])
            more = f" and {len(short) - 5} more classes have too few" if len(short) > 5 else ""
            room = int(self.counts.min()) - queries
            fewer = [f"use --shots {room}"] * (room > 0) + ["set fewer `queries`"] * (queries > 1)
            raise FsarError(
                f"A {shots}-shot episode needs {shots + queries} clips of each class ({shots} as support, "
                f"{queries} as query), but in the {self.split} split {named}{more}. Add clips or remove "
                f"those classes and extract again{''.join(f', or {way}' for way in fewer)}."
            )
        if self.most_shots < shots:
            label = int(self._shots_possible.argmin())
            count = len(np.unique(self.groups[self.labels == label]))
            recordings = "one recording" if count == 1 else f"{count} recordings"
            raise FsarError(
                f"A {shots}-shot episode needs {shots} of a class's clips to come from other recordings than "
                f"its query, but in the {self.split} split the {self.counts[label]} clips of "
                f"{self.classes[label]!r} come from {recordings}. "
                "Copies, parts of one file, and clips with the same subfolder or `group` are one recording. "
                "Add other recordings, or give independent clips a subfolder or `group` each, and extract "
                f"again{f'; or use --shots {self.most_shots}' if self.most_shots else ''}."
            )


class RecordingBlocks:
    """A pool's videos, sorted by class and then recording. A block is one recording's videos in one class."""

    def __init__(self, pool: EpisodePool) -> None:
        self.span = int(pool.groups.max(initial=0)) + 1
        keys = pool.labels * self.span + pool.groups
        self.positions = np.argsort(keys, kind="stable")
        """The position in the pool of each sorted video. The arrays below have the same order."""
        self.keys = keys[self.positions]
        self.starts = np.searchsorted(self.keys, self.keys)
        self.sizes = np.searchsorted(self.keys, self.keys, "right") - self.starts
        self.others = pool.counts[pool.labels] - self.sizes
        """For each video, the number of videos of its class that are outside its block."""


@dataclass(frozen=True, eq=False)
class Episodes:
    classes: Indices
    """(E, N) indices into the pool's classes."""
    support: Indices
    """(E, N, K) positions in the pool."""
    query: Indices
    """(E, N, Q) positions in the pool; none shares a recording with a support of its class.

    Where a class has few recordings and Q is above 1, a query may occur twice.
    """


def draw_episodes(
    pool: EpisodePool, indices: range, *, ways: int, shots: int, queries: int = 1, seed: int = 0
) -> Episodes:
    """Draw the episodes with these indices. No episode depends on which others are drawn with it."""
    pool.check(ways, shots, queries)
    key = np.uint64(derive_seed(seed, pool.split, ways, shots))
    state = _splitmix64(key, np.arange(indices.start, indices.stop, indices.step, dtype=np.uint64))
    classes = _sample_distinct(_splitmix64(state, np.uint64(0)), np.int64(len(pool.classes)), ways)
    per_class = _splitmix64(state[:, None], np.arange(1, ways + 1, dtype=np.uint64))
    if pool.grouped:
        return _draw_by_group(pool, classes, per_class, shots, queries)
    videos = _sample_distinct(per_class, pool.counts[classes], shots + queries)
    videos += (np.cumsum(pool.counts) - pool.counts)[classes, None]
    return Episodes(classes, videos[..., :shots], videos[..., shots:])


def _draw_by_group(
    pool: EpisodePool, classes: Indices, state: NDArray[np.uint64], shots: int, queries: int
) -> Episodes:
    """Draw each class's query so that enough supports remain, then its supports from other recordings."""
    blocks = pool.blocks
    for_query, for_block, for_support, for_more = (_splitmix64(state, np.uint64(n)) for n in range(4))
    firsts = (np.cumsum(pool.counts) - pool.counts)[classes]
    eligible = np.flatnonzero(blocks.others >= shots)
    low, high = np.searchsorted(eligible, [firsts, firsts + pool.counts[classes]])
    query = eligible[low + _sample_distinct(for_query, high - low, 1)[..., 0]]
    # Every class that can takes its query from the first query's recording. Otherwise that recording would
    # be among the supports of the wrong classes only, and draw the query to them.
    wanted = classes * blocks.span + blocks.keys[query[:, :1]] % blocks.span
    found = np.searchsorted(blocks.keys, wanted).clip(max=len(pool) - 1)
    query = np.where((blocks.keys[found] == wanted) & (blocks.others[found] >= shots), found, query)
    start, size = blocks.starts[query][..., None], blocks.sizes[query][..., None]
    in_block = start + (_sample_distinct(for_block, size[..., 0], 1) + np.arange(queries)) % size
    support = firsts[..., None] + _sample_distinct(for_support, blocks.others[query], shots)
    support += size * (support >= start)
    # Further queries come from the whole class. One that shares a recording with a support is replaced by
    # a video from the first query's block.
    more = firsts[..., None] + _sample_distinct(for_more, pool.counts[classes], queries)
    clashes = (blocks.starts[more][..., None] == blocks.starts[support][..., None, :]).any(-1)
    clashes |= (blocks.starts[more] == start) | (np.arange(queries) == 0)
    return Episodes(classes, blocks.positions[support], blocks.positions[np.where(clashes, in_block, more)])


def derive_seed(*parts: object) -> int:
    """A 63-bit seed that depends on `parts` alone, on every machine and library version."""
    return int.from_bytes(hashlib.sha256("\0".join(map(str, parts)).encode()).digest()[:8]) >> 1


def _splitmix64(
    state: NDArray[np.uint64] | np.uint64, count: NDArray[np.uint64] | np.uint64
) -> NDArray[np.uint64]:
    """Output number `count` of the SplitMix64 generator that starts at `state`."""
    z = np.add(state, np.multiply(np.add(count, np.uint64(1)), np.uint64(0x9E3779B97F4A7C15)))
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    mixed: NDArray[np.uint64] = z ^ (z >> np.uint64(31))
    return mixed


def _sample_distinct(state: NDArray[np.uint64], sizes: Indices | np.int64, count: int) -> Indices:
    """For each state, `count` different numbers below its size, in random order: (...) to (..., count).

    The j-th draw is a rank among the size − j numbers still free (a Lehmer code), so the work does not
    grow with the size.
    """
    slots = np.arange(count).reshape(-1, *[1] * state.ndim)
    bits = (_splitmix64(state, slots.astype(np.uint64)) >> np.uint64(32)).astype(np.int64)
    ranks = ((bits * (sizes - slots)) >> 32).astype(np.int32)
    for slot in range(count - 2, -1, -1):
        ranks[slot + 1 :] += ranks[slot + 1 :] >= ranks[slot]
    return np.moveaxis(ranks, 0, -1).astype(np.int64, order="C")
