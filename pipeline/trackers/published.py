"""Read Trokens' published tracks, one NAME.pkl for each video, instead of tracking.

A file holds the tensors `pred_tracks` (frames, n, 2), in pixels of the video at its own size,
`pred_visibility` (frames, n) and `obj_ids` (n,). The number of points n varies from video to video.
It may also hold the frame (n,) in which each point was seeded.
"""

from pathlib import Path
from typing import Any

import numpy as np

from fsar.errors import VideoError
from fsar.pipeline.points.sampling import interleave
from fsar.pipeline.trackers.base import from_pixels, in_picture
from fsar.pipeline.trackers.tensor_pickle import load_tensors

MAX_BYTES = 256 * 2**20  # ten minutes of 512 points take 15 MB
KEYS = ("pred_tracks", "pred_visibility", "obj_ids")
SEED_KEYS = ("per_point_queries", "point_queries")
"""The name that the authors' loader reads, and the name that their tracking script writes."""


def read_published(
    path: Path, *, size: tuple[int, int], points: int, rows: int = 8
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return coordinates (rows, points, 2), visibility (rows, points), clusters (points,) numbered from 0,
    and the first row (points,) that is not before each point's seeding, which is 0 if the file does not say.

    `size` is the video's (width, height) before any resizing. The rows are evenly spaced from the first frame
    to the last. The points are interleaved by cluster, and are repeated if the file has too few.
    """
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(f"it is larger than {MAX_BYTES // 2**20} MB")
        pixels, visible, objects, seeds = _arrays(load_tensors(path.read_bytes()))
    except (OSError, ValueError) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        raise VideoError(
            f"{path} cannot be read as Trokens' tracks: {reason}. "
            "Download the file again, or leave out --tracks-from to track the videos here."
        ) from error
    cluster = np.unique(objects, return_inverse=True)[1]
    order = np.resize(interleave(cluster), points)
    frames = np.linspace(0, len(pixels) - 1, rows).round().astype(np.intp)
    kept = np.ix_(frames, order)
    xy = from_pixels(pixels[kept].astype(np.float32), size)
    return (
        xy,
        visible[kept].astype(bool) & in_picture(xy),
        cluster[order],
        np.searchsorted(frames, seeds[order]),
    )


def _arrays(content: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    for key in KEYS:
        if not isinstance(content, dict) or not isinstance(content.get(key), np.ndarray):
            raise ValueError(f"it has no tensor {key}")
    pixels, visible, objects = (content[key] for key in KEYS)
    if pixels.ndim == 4 and visible.ndim == 3 and len(pixels) == len(visible) == 1:  # a batch of one video
        pixels, visible = pixels[0], visible[0]
    if visible.ndim != 2 or pixels.shape != (*visible.shape, 2) or objects.shape != visible.shape[1:]:
        shapes = ", ".join(f"{key} {content[key].shape}" for key in KEYS)
        raise ValueError(f"its shapes do not agree ({shapes})")
    if not pixels.size:
        raise ValueError("it holds no tracks")
    if not (np.abs(pixels) <= np.finfo(np.float32).max).all():
        raise ValueError("some of its positions are not finite")
    seeds = next((content[key] for key in SEED_KEYS if key in content), np.zeros_like(objects))
    if not isinstance(seeds, np.ndarray) or seeds.shape != objects.shape:
        raise ValueError("it does not give one query frame for each point")
    return pixels, visible, objects, seeds
