"""What `fused` knows of a video before any training."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

from fsar.train.heads.fused.cues import change
from fsar.train.heads.fused.foreground import along_tracks, foreground
from fsar.train.heads.fused.motion_signature import Steps, path_signature, speed_signature
from fsar.train.heads.fused.version1.patch_moves import patch_moves
from fsar.train.parts.matching import unit
from fsar.train.parts.precision import full_precision
from fsar.train.parts.settings import HeadSettings

PATCHES_WEIGHT = 4
"""What the moves of a frame's patches can count for, beside all of its tracks."""
STEADY = 1e-3
"""A smaller `variation` is noise. A codec gives a still picture up to 3e-4, and actions 0.015 or more."""
PARTNERS = 8
"""`variation` pairs each channel with so many others. All pairs would do little better."""


@dataclass(frozen=True, kw_only=True)
class CueSettings(HeadSettings):
    """Which cues are matched, and how they are made."""

    clip_cue: bool = True
    dino_cue: bool = True
    change_cue: bool = True
    variation_cue: bool = True
    path_cue: bool = True
    speed_cue: bool = True
    remove_camera: bool = True
    """Take the camera's motion out of the tracks."""
    match_patches: bool = True
    """In the path cue, add the moves of patches to those of the tracks."""
    weigh_points: bool = True
    """The foreground is what resembles the points that move."""
    avoid_edges: bool = True
    """The foreground is what differs from the edges of the picture."""
    favour_middle: bool = True
    """The foreground is near the middle of the picture."""


@torch.no_grad()
def fixed_cues(features: Mapping[str, Tensor], frames: Tensor, settings: CueSettings) -> dict[str, Tensor]:
    """Those switched on of `dino`, `change`, `variation`, `path` and `speed`, as (V, tokens, width).

    `frames` (V, T, D) are CLIP's, of length 1.
    """
    patches, tracks, visible = features["patches"], features["tracks"], features["visible"]
    steps = Steps.of(tracks, visible)
    camera = steps.camera() if settings.remove_camera else 0.0
    steps = steps.minus(camera)
    weights = foreground(features, steps, settings.weigh_points, settings.avoid_edges, settings.favour_middle)
    with full_precision(patches):
        actor = (weights[:, :, None] @ patches.flatten(2, 3).float())[:, :, 0]
    cues = {}
    if settings.dino_cue:
        cues["dino"] = unit(actor.sum(1, keepdim=True))
    if settings.change_cue:
        cues["change"] = torch.cat([change(unit(actor)), change(frames)], -1)
    if settings.variation_cue:
        cues["variation"] = variation(unit(actor))
    if settings.path_cue:
        moved = steps
        if settings.match_patches:
            moved = steps.concat(
                patch_moves(patches, PATCHES_WEIGHT * steps.visibility.shape[2]).minus(camera)
            )
        cues["path"] = path_signature(moved)
    if settings.speed_cue:
        cues["speed"] = speed_signature(
            steps, along_tracks(weights.view(*patches.shape[:4], 1), tracks, visible)
        )
    return cues


def variation(frames: Tensor) -> Tensor:
    """Which channels of (V, T, C) vary together, in whatever order: (V, 1, PARTNERS × C), at most 1 long.

    It is a band of their covariance over time, so two takes match though they start at different phases.
    """
    gaps = frames - frames.mean(1, keepdim=True)
    band = [(gaps * gaps.roll(shift, -1)).sum(1, keepdim=True) for shift in range(1, PARTNERS + 1)]
    return normalize(torch.cat(band, -1), dim=-1, eps=STEADY)
