"""Cluster a video's cached patches again, to get the masks that its points were sampled from."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from fsar.pipeline.points.clustering import cluster_patches
from fsar.pipeline.points.sampling import semantic_points
from fsar.stores.cache import Cache
from fsar.stores.schema import patch_source
from fsar.train.parts.alignment import nearest_patch

NO_POINTS = -1


def find_masks(cache: Cache, row: int, layer: str) -> NDArray[np.int64] | None:
    """Each patch's cluster (T, H, W), numbered as the points of the motion `layer` are, or `NO_POINTS`.

    None where the cache does not hold the patches that the points were chosen from.
    """
    settings = cache.layer(layer).settings
    sources = [
        name
        for name in cache.variants("appearance")
        if patch_source(cache.layer(name).settings) == settings.get("patch_weights")
        and cache.spec(name, "patches").shape[0] == cache.spec(layer, "tracks").shape[0]
        and row in cache.layer(name).written
    ]
    if not sources:
        return None
    source = max(sources, key=lambda name: cache.layer(name).name.variant == cache.layer(layer).name.variant)
    patches = torch.from_numpy(cache.read(source, "patches", [row]))
    found = cluster_patches(patches, settings["clusters"], settings["clustering"])[0].numpy()
    tracks, cluster = (cache.read(layer, array, [row])[0] for array in ("tracks", "cluster"))
    return renumber_masks(found, tracks, cluster, settings["seeding"])


def renumber_masks(
    found: NDArray[Any], tracks: NDArray[Any], cluster: NDArray[Any], seeding: str
) -> NDArray[np.int64]:
    """Give each mask of `found` (T, H, W) the number of the points that were seeded on it.

    Extraction numbers masks by size. Rounding on another device can swap two of nearly the same size, so
    masks are matched by which `tracks` (T, M, 2) of each `cluster` (M,) lie on them; size only breaks ties.
    """
    seeds = semantic_points(found, len(cluster), seeding)
    flat = found.reshape(len(found), -1)
    under_tracks = np.take_along_axis(flat, _patch_under(tracks, found), 1)
    under_seeds = flat[seeds.frame, _patch_under(seeds.xy, found)]
    overlaps = []
    for by_size, seed in zip(*np.unique(seeds.cluster, return_index=True), strict=True):
        mask = under_seeds[seed]
        on_mask = under_tracks[seeds.frame[seed]] == mask
        shares = np.bincount(cluster, on_mask) / np.bincount(cluster).clip(1)
        overlaps += [
            (share + 0.25 * (number == by_size), mask, number) for number, share in enumerate(shares)
        ]
    numbers, taken = np.full(found.max() + 1, NO_POINTS), set()
    for _, mask, number in sorted(overlaps, reverse=True):
        if numbers[mask] == NO_POINTS and number not in taken:
            numbers[mask] = number
            taken.add(number)
    return np.asarray(numbers[found], np.int64)


def _patch_under(xy: NDArray[Any], grids: NDArray[Any]) -> NDArray[np.int64]:
    return nearest_patch(torch.from_numpy(xy), *grids.shape[1:])[0].numpy()
