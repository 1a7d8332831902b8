"""How well a cache's points were tracked, by class. Each shard is reduced to a few numbers for each video."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fsar.errors import UsageError
from fsar.stores.cache import Cache
from fsar.stores.chunks import read_sound_shard
from fsar.stores.listing import SPLITS
from fsar.stores.scan import scan

LEAST_FOLLOWED = 0.1
"""Tracking failed where a smaller share of the steps between cached frames is seen at both ends."""
_STILL = 1e-5
_MEANS = ("visible", "motion", "clusters", "fewest_points", "most_points", "narrowest", "widest")


def track_statistics(cache: Cache, layer: str = "motion") -> dict[str, Any]:
    """Means over the videos of each class and over all, and the videos whose tracking failed.

    `visible` is the share of points that are seen. `motion` is a point's step between two cached frames in
    which it is seen, as a share of the frame's side. Of a video's clusters, the least and greatest number
    of points are given, and the least and greatest radius, again as a share of the side.
    """
    held = cache.layer(layer)
    if held.name.kind != "motion":
        raise UsageError(f"--stats reads a motion layer, and {layer} is none. Choose from {_choices(cache)}.")

    def measure(rows: list[int]) -> dict[str, NDArray[Any]]:
        arrays = ("tracks", "visible", "cluster")
        return _measure(
            *(read_sound_shard(cache.location, held.path, a, held.arrays[a], rows) for a in arrays)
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


def _choices(cache: Cache) -> str:
    return ", ".join(name for name, layer in cache.layers.items() if layer.name.kind == "motion")


def _measure(
    tracks: NDArray[np.float32], visible: NDArray[np.bool_], cluster: NDArray[Any]
) -> dict[str, NDArray[Any]]:
    """Tracks (V, T, M, 2), visibility (V, T, M) and clusters (V, M) to values (V,); NaN where unknown."""
    followed = visible[:, 1:] & visible[:, :-1]
    with np.errstate(invalid="ignore", over="ignore"):
        moves = np.diff(tracks, axis=1)
        steps = np.where(followed, np.hypot(moves[..., 0], moves[..., 1]) / 2, 0)
        motion = steps.sum((1, 2), np.float64) / followed.sum((1, 2))
        clusters = _cluster_sizes(tracks, visible, cluster)
    faults = {
        "its tracks are not finite": ~np.isfinite(tracks).all((1, 2, 3)),
        "nearly all of its points are lost": followed.mean((1, 2)) < LEAST_FOLLOWED,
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
    """A radius is the root mean square distance of a cluster's visible points from their frame's mean."""
    order = np.argsort(cluster, axis=1)
    grouped = np.take_along_axis(cluster, order, 1)
    starts = np.flatnonzero(np.diff(grouped, prepend=grouped[:, :1] - 1))  # of each cluster, among all points
    videos = np.flatnonzero(starts % cluster.shape[1] == 0)  # of each video, among all clusters

    def summed(values: NDArray[Any]) -> NDArray[np.float64]:
        """(V, T, M) to (clusters, T), over the visible points."""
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
