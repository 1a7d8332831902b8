"""Few-shot episodes, each a pure function of (seed, split, ways, shots, index).

Axes: E episodes, N ways, K shots, Q queries a class.
"""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fsar.errors import FsarError

Indices = NDArray[np.int64]


@dataclass(frozen=True, kw_only=True, eq=False)
class Pool:
    """The videos that episodes are drawn from: classes in order of name, each one's videos in order of id.

    A video's position in this order is how episodes name it, so they do not depend on the cache's rows.
    """

    split: str
    classes: tuple[str, ...]
    counts: Indices
    """The number of videos in each class."""
    ids: tuple[str, ...]
    rows: Indices
    """Each video's row in the cache."""

    @classmethod
    def of(cls, split: str, videos: Iterable[tuple[str, str, int]], classes: Iterable[str] = ()) -> Self:
        """Order (class, id, row) triples. `classes` may name further classes, which have no usable video."""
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
        )

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def labels(self) -> Indices:
        """Each video's index into `classes`."""
        return np.repeat(np.arange(len(self.classes)), self.counts)

    def only(self, classes: Sequence[str]) -> Self:
        """The same pool with these classes alone."""
        kept = set(classes)
        names = (self.classes[label] for label in self.labels)
        videos = zip(names, self.ids, self.rows.tolist(), strict=True)
        return self.of(self.split, (video for video in videos if video[0] in kept), kept)

    def check(self, ways: int, shots: int, queries: int = 1) -> None:
        """Refuse episodes that not every class can take part in."""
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


@dataclass(frozen=True, eq=False)
class Episodes:
    classes: Indices
    """(E, N) indices into the pool's classes."""
    support: Indices
    """(E, N, K) positions in the pool."""
    query: Indices
    """(E, N, Q) positions in the pool; none of them is in its episode's support."""


def draw_episodes(
    pool: Pool, indices: range, *, ways: int, shots: int, queries: int = 1, seed: int = 0
) -> Episodes:
    """The episodes with these indices. Any one is the same whichever others are drawn with it."""
    pool.check(ways, shots, queries)
    key = np.uint64(derive_seed(seed, pool.split, ways, shots))
    state = _mix(key, np.arange(indices.start, indices.stop, indices.step, dtype=np.uint64))
    classes = _distinct(_mix(state, np.uint64(0)), np.int64(len(pool.classes)), ways)
    per_class = _mix(state[:, None], np.arange(1, ways + 1, dtype=np.uint64))
    videos = _distinct(per_class, pool.counts[classes], shots + queries)
    videos += (np.cumsum(pool.counts) - pool.counts)[classes, None]
    return Episodes(classes, videos[..., :shots], videos[..., shots:])


def derive_seed(*parts: object) -> int:
    """A 63-bit seed that depends on `parts` alone, on every machine and library version."""
    return int.from_bytes(hashlib.sha256("\0".join(map(str, parts)).encode()).digest()[:8]) >> 1


def _mix(state: NDArray[np.uint64] | np.uint64, count: NDArray[np.uint64] | np.uint64) -> NDArray[np.uint64]:
    """Output number `count` of the SplitMix64 generator that starts at `state`."""
    z = np.add(state, np.multiply(np.add(count, np.uint64(1)), np.uint64(0x9E3779B97F4A7C15)))
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    mixed: NDArray[np.uint64] = z ^ (z >> np.uint64(31))
    return mixed


def _distinct(state: NDArray[np.uint64], sizes: Indices | np.int64, count: int) -> Indices:
    """For each state, `count` different numbers below its size, in random order: (...) to (..., count).

    The j-th draw is a rank among the size − j numbers still free (a Lehmer code), so the work does not
    grow with the size.
    """
    slots = np.arange(count).reshape(-1, *[1] * state.ndim)
    bits = (_mix(state, slots.astype(np.uint64)) >> np.uint64(32)).astype(np.int64)
    ranks = ((bits * (sizes - slots)) >> 32).astype(np.int32)
    for slot in range(count - 2, -1, -1):
        ranks[slot + 1 :] += ranks[slot + 1 :] >= ranks[slot]
    return np.moveaxis(ranks, 0, -1).astype(np.int64, order="C")
