"""What the learned cue reads of a clip: the tracked points that move most, and dense motion cell by cell."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from fsar.train.heads.base import Features
from fsar.train.heads.fused.motion_signature import Steps, resample_time
from fsar.train.parts.alignment import nearest_patch, take_patches

SLOTS = 2
"""Dense motion has this many time slots for each cached frame."""


def active_count(points: int) -> int:
    """A quarter of the points. Most of the others lie on the background, which a head would memorise."""
    return -(-points // 4)


def active_points(features: Features) -> dict[str, Tensor]:
    """The A points that move most: their indices (V, A), and their patches, tracks and visibility (V, T, A).

    The tracks are without the camera's motion.
    """
    patches, tracks, visible = features["patches"], features["tracks"], features["visible"]
    steps = Steps.of(tracks, visible)
    camera = steps.camera()
    travelled = (steps.minus(camera).polar()[0] * steps.visibility).sum((1, 3))
    index = travelled.argsort(stable=True, descending=True)[:, : active_count(tracks.shape[2])]
    tracks = tracks.take_along_dim(index[:, None, :, None], 2)
    return {
        "point_index": index,
        "point_patches": take_patches(patches, nearest_patch(tracks, *patches.shape[2:4])[0]),
        "point_tracks": tracks - pad(camera.cumsum(1), (0, 0, 0, 0, 1, 0)),
        "point_visible": visible.take_along_dim(index[:, None], 2),
    }


def cell_motion(flow: Tensor, frames: int) -> Tensor:
    """The dense layer (V, steps, rows, columns, ...) as each cell's histograms: (V, T, cells, width).

    Time runs by how much moves, so pauses and padding drop out. The amount of motion is normalised too.
    """
    videos, _, rows, columns, *_ = flow.shape
    steps = flow.float().flatten(2)
    roots = resample_time(steps, (steps.sum(-1) + 1e-20).sqrt(), SLOTS * frames).clamp_min(0).sqrt()
    roots = roots * torch.rsqrt(roots.square().mean((1, 2), keepdim=True) + 1e-9)
    return roots.view(videos, frames, SLOTS, rows * columns, -1).transpose(2, 3).flatten(3)
