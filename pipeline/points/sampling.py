"""Choose the points to track (Trokens §4.2), in an order whose every prefix is a good smaller choice."""

import math
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

_TIE_BREAK = 0.01
"""Among places with about as much room, as in a thin or scattered mask, the farthest from the rest wins."""


@dataclass(frozen=True)
class Points:
    frame: NDArray[np.int64]
    """(M,) the cached frame in which each point is seeded."""
    xy: NDArray[np.float32]
    """(M, 2), with the frame's edges at ±1."""
    cluster: NDArray[np.int16]
    """(M,), numbered from the largest cluster."""

    def queries(self, keyframes: NDArray[np.int64]) -> NDArray[np.float32]:
        """(M, 3) for a tracker, given where the cached frames are among the tracked ones."""
        return np.column_stack([keyframes[self.frame], self.xy]).astype(np.float32)


def semantic_points(clusters: NDArray[Any], count: int, seeding: str) -> Points:
    """`count` points from each patch's cluster (T, H, W): as many for a small cluster as for a large one.

    A cluster is seeded in the frame where it is `largest`, or in the `first` where it appears.
    """
    found, sizes = np.unique(clusters, return_counts=True)
    found = found[np.argsort(-sizes, kind="stable")][:count]
    shares = np.full(len(found), count // len(found))
    shares[len(found) - count % len(found) :] += 1
    frames, places = [], []
    for cluster, share in zip(found, shares, strict=True):
        masks = clusters == cluster
        areas = masks.sum((1, 2))
        frames.append(np.argmax(areas if seeding == "largest" else areas > 0))
        places.append(_spread_over(masks[frames[-1]], share))
    numbers = np.repeat(np.arange(len(found), dtype=np.int16), shares)
    order = interleave(numbers)
    return Points(np.repeat(frames, shares)[order], np.concatenate(places)[order], numbers[order])


def grid_points(count: int) -> Points:
    """An even grid on the first frame, as TATs has, in Bayer's order: a prefix is a coarser grid."""
    lengths = np.diff(np.linspace(0, count, math.isqrt(count) + 1).round().astype(int))
    row = np.repeat(np.arange(len(lengths)), lengths)
    column = np.concatenate([np.arange(length) for length in lengths])
    xy = np.column_stack([(2 * column + 1) / lengths[row], (2 * row + 1) / len(lengths)]) - 1
    order = np.lexsort([index >> bit & 1 for bit in range(5, -1, -1) for index in (row, row ^ column)])
    return Points(np.zeros(count, np.int64), xy[order].astype(np.float32), np.zeros(count, np.int16))


def interleave(cluster: NDArray[Any]) -> NDArray[np.int64]:
    """The order that takes one point from each cluster in turn, so that any prefix is balanced."""
    by_cluster = np.argsort(cluster, kind="stable")
    grouped = cluster[by_cluster]
    rank = np.arange(len(cluster)) - np.searchsorted(grouped, grouped)
    return np.asarray(by_cluster[np.argsort(rank, kind="stable")], np.int64)


def _spread_over(mask: NDArray[np.bool_], count: int) -> NDArray[np.float32]:
    """Distinct points that cover a mask of patches and keep off its outline, where tracking is worst."""
    cells = max(math.ceil(math.sqrt(4 * count / mask.sum())), 3)  # candidates along a patch's side
    fine = mask.repeat(cells, 0).repeat(cells, 1)
    depth = cv2.distanceTransform(np.pad(fine, 1).astype(np.uint8), cv2.DIST_L2, 3)[1:-1, 1:-1]
    y, x = (axis.astype(np.float32) for axis in np.nonzero(fine))
    # Squared distances. A place's room ends at the outline's mirror image, or at the nearest chosen point.
    inside = np.square(2 * depth[fine])
    apart = np.full_like(inside, 2 * len(fine) ** 2)
    chosen = []
    for _ in range(count):
        best = (np.minimum(inside, apart) + _TIE_BREAK * apart).argmax()
        chosen.append((x[best], y[best]))
        np.minimum(apart, (x - x[best]) ** 2 + (y - y[best]) ** 2, out=apart)
    return np.asarray((2 * np.array(chosen) + 1) / fine.shape[::-1] - 1, np.float32)
