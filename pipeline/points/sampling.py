"""Choose the points to track (Trokens §4.2), ordered so that the first k are a good choice of k."""

import math
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

_TIE_BREAK = 0.01
"""Breaks ties in a thin or scattered mask in favour of the candidate farthest from the chosen points."""


@dataclass(frozen=True)
class Points:
    frame: NDArray[np.int64]
    """(M,) the cached frame in which each point is seeded."""
    xy: NDArray[np.float32]
    """(M, 2), with the frame's edges at ±1."""
    cluster: NDArray[np.int16]
    """(M,) the cluster of each point. The largest cluster is number 0."""

    def queries(self, cached_indices: NDArray[np.int64]) -> NDArray[np.float32]:
        """Return a tracker's queries (M, 3) as (frame, x, y), given the indices of the cached frames."""
        return np.column_stack([cached_indices[self.frame], self.xy]).astype(np.float32)


def semantic_points(clusters: NDArray[Any], count: int, seeding: str) -> Points:
    """Sample `count` points from the patches' clusters (T, H, W), the same number from each cluster.

    A cluster is seeded in the frame where it is `largest`, or in the `first` where it appears.
    """
    found, sizes = np.unique(clusters, return_counts=True)
    found = found[np.argsort(-sizes, kind="stable")][:count]
    shares = np.full(len(found), count // len(found))
    shares[len(found) - count % len(found) :] += 1
    frames, positions = [], []
    for cluster, share in zip(found, shares, strict=True):
        masks = clusters == cluster
        areas = masks.sum((1, 2))
        frames.append(np.argmax(areas if seeding == "largest" else areas > 0))
        positions.append(_farthest_points(masks[frames[-1]], share))
    numbers = np.repeat(np.arange(len(found), dtype=np.int16), shares)
    order = interleave(numbers)
    return Points(np.repeat(frames, shares)[order], np.concatenate(positions)[order], numbers[order])


def grid_points(count: int) -> Points:
    """Sample a uniform grid on the first frame, as TATs does. In Bayer order, a prefix is a grid too."""
    lengths = np.diff(np.linspace(0, count, math.isqrt(count) + 1).round().astype(int))
    row = np.repeat(np.arange(len(lengths)), lengths)
    column = np.concatenate([np.arange(length) for length in lengths])
    xy = np.column_stack([(2 * column + 1) / lengths[row], (2 * row + 1) / len(lengths)]) - 1
    order = np.lexsort([index >> bit & 1 for bit in range(5, -1, -1) for index in (row, row ^ column)])
    return Points(np.zeros(count, np.int64), xy[order].astype(np.float32), np.zeros(count, np.int16))


def interleave(cluster: NDArray[Any]) -> NDArray[np.int64]:
    """Return the order that takes one point from each cluster in turn, so that any prefix is balanced."""
    by_cluster = np.argsort(cluster, kind="stable")
    grouped = cluster[by_cluster]
    rank = np.arange(len(cluster)) - np.searchsorted(grouped, grouped)
    return np.asarray(by_cluster[np.argsort(rank, kind="stable")], np.int64)


def _farthest_points(mask: NDArray[np.bool_], count: int) -> NDArray[np.float32]:
    """Farthest-point sampling inside a mask of patches, away from its border, where tracking is worst."""
    cells = max(math.ceil(math.sqrt(4 * count / mask.sum())), 3)  # candidates along a patch's side
    fine = mask.repeat(cells, 0).repeat(cells, 1)
    depth = cv2.distanceTransform(np.pad(fine, 1).astype(np.uint8), cv2.DIST_L2, 3)[1:-1, 1:-1]
    y, x = (axis.astype(np.float32) for axis in np.nonzero(fine))
    # Squared distances: `inside` is to a candidate's mirror image in the border, and `apart` is to the
    # nearest chosen point.
    inside = np.square(2 * depth[fine])
    apart = np.full_like(inside, 2 * len(fine) ** 2)
    chosen = []
    for _ in range(count):
        best = (np.minimum(inside, apart) + _TIE_BREAK * apart).argmax()
        chosen.append((x[best], y[best]))
        np.minimum(apart, (x - x[best]) ** 2 + (y - y[best]) ** 2, out=apart)
    return np.asarray((2 * np.array(chosen) + 1) / fine.shape[::-1] - 1, np.float32)
