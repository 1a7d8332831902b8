"""Statistics of a cache's point tracks, by class. Each shard is reduced to a few numbers for each video."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fsar.errors import UsageError
from fsar.stores.cache import Cache
from fsar.stores.chunks import read_intact_shard
from fsar.stores.listing import SPLITS
from fsar.stores.scan import scan

MIN_TRACKED_FRACTION = 0.1
"""Tracking has failed if points are visible at both ends of less than this fraction of all steps."""
_STILL = 1e-5
_MEANS = ("visible", "motion", "clusters", "fewest_points", "most_points", "narrowest", "widest")


def track_statistics(cache: Cache, layer: str = "motion") -> dict[str, Any]:
    """Return the means for each class and over all videos, and the videos whose tracking failed.

    `visible` is the fraction of points that are visible. `motion` is the distance that a visible point moves
    between two cached frames, as a fraction of the frame's side. `fewest_points` and `most_points` are the
    sizes of a video's smallest and largest cluster. `narrowest` and `widest` are the smallest and largest
    radius of a cluster, again as a fraction of the side.
    """
    held = cache.layer(layer)
    if held.name.kind != "motion":
        choices = ", ".join(name for name, each in cache.layers.items() if each.name.kind == "motion")
        raise UsageError(f"--stats reads a motion layer, and {layer} is not one. Choose from {choices}.")

    def measure(rows: list[int]) -> dict[str, NDArray[Any]]:
        arrays = ("tracks", "visible", "cluster")
        return _measure(
            *(read_intact_shard(cache.location, held.path, a, held.arrays[a], rows) for a in arrays)
        )

    rows, listed = cache.rows(None, [layer]), cache.manifest.rows
    parts = scan("Measuring", rows.tolist(), measure)
    found = {
        name: np.concatenate([part[name] for part in parts] or [np.empty(0)]) for name in (*_MEANS, "fault")
    }
    failed = {row: reason for row, reason in held.failed.items() if not listed[row].retired}
    failed |= {row: str(fault) for row, fault in zip(rows.tolist(), found["fault"], strict=True) if fault}

    def means(chosen: NDArray[Any]) -> dict[str, Any]:
        values = {name: found[name][chosen] for name in _MEANS}
        known = {name: each[np.isfinite(each)] for name, each in values.items()}
        return {"videos": len(chosen)} | {n: float(v.mean()) if len(v) else None for n, v in known.items()}

    order = np.argsort(cache.labels[rows], kind="stable")
    labels, starts = np.unique(cache.labels[rows][order], return_index=True)
    classes = [
        {"label": cache.classes[label], "split": listed[rows[members[0]]].split, **means(members)}
        for label, members in zip(labels, np.split(order, starts)[1:], strict=True)
    ]
    return {
        "layer": layer,
        "all": means(order),
        "classes": sorted(classes, key=lambda each: (SPLITS.index(each["split"]), each["label"])),
        "tracking_failed": [{"id": listed[row].id, "reason": why} for row, why in sorted(failed.items())],
    }


def _measure(
    tracks: NDArray[np.float32], visible: NDArray[np.bool_], cluster: NDArray[Any]
) -> dict[str, NDArray[Any]]:
    """Reduce tracks (V, T, M, 2), visibility (V, T, M) and clusters (V, M) to values (V,); NaN if unknown."""
    tracked = visible[:, 1:] & visible[:, :-1]
    with np.errstate(invalid="ignore", over="ignore"):
        moves = np.diff(tracks, axis=1)
        steps = np.where(tracked, np.hypot(moves[..., 0], moves[..., 1]) / 2, 0)
        motion = steps.sum((1, 2), np.float64) / tracked.sum((1, 2))
        clusters = _cluster_sizes(tracks, visible, cluster)
    faults = {
        "its tracks are not finite": ~np.isfinite(tracks).all((1, 2, 3)),
        "nearly all of its points are lost": tracked.mean((1, 2)) < MIN_TRACKED_FRACTION,
        "none of its points moves": steps.max((1, 2)) < _STILL,
    }
    return {
        "visible": visible.mean((1, 2)),
        "motion": motion,
        **clusters,
        "fault": np.select(list(faults.values()), np.array(list(faults), object), ""),
    }


def _cluster_sizes(
    tracks: NDArray[np.float32], visible: NDArray[np.bool_], cluster: NDArray[Any]
) -> dict[str, NDArray[Any]]:
    """A cluster's radius is the RMS distance of its visible points from their mean in each frame."""
    order = np.argsort(cluster, axis=1)
    grouped = np.take_along_axis(cluster, order, 1)
    starts = np.flatnonzero(np.diff(grouped, prepend=grouped[:, :1] - 1))  # each cluster's first point
    videos = np.flatnonzero(starts % cluster.shape[1] == 0)  # each video's first cluster

    def summed(values: NDArray[Any]) -> NDArray[np.float64]:
        """Sum values (V, T, M) over the visible points of each cluster, giving (clusters, T)."""
        by_point = np.where(visible, values, 0).swapaxes(1, 2)[np.arange(len(order))[:, None], order]
        return np.add.reduceat(by_point.reshape(cluster.size, -1), starts, dtype=np.float64)

    x, y = np.moveaxis(tracks.astype(np.float64) / 2, -1, 0)
    seen = summed(visible)
    squares = summed(x * x + y * y) - (summed(x) ** 2 + summed(y) ** 2) / np.maximum(seen, 1)
    radius = np.sqrt(squares.sum(1).clip(0) / seen.sum(1))
    points = np.diff(starts, append=cluster.size)
    return {
        "clusters": np.diff(videos, append=len(starts)),
        "fewest_points": np.minimum.reduceat(points, videos),
        "most_points": np.maximum.reduceat(points, videos),
        "narrowest": np.fmin.reduceat(radius, videos),
        "widest": np.fmax.reduceat(radius, videos),
    }
