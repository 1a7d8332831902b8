"""What `fused` knows of a video before any training."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

from fsar.train.heads.fused.foreground import along_tracks, moving, unlike_edges
from fsar.train.heads.fused.motion_signature import Steps, path_signature, speed_signature
from fsar.train.heads.fused.patch_moves import CHANNELS, patch_centres, patch_moves
from fsar.train.parts.matching import unit
from fsar.train.parts.precision import full_precision
from fsar.train.parts.psti import pairs
from fsar.train.parts.settings import HeadSettings

MIDDLE = 0.5
"""The deviation, in half frames, of the bell that favours the middle of the picture."""
PATCHES_WEIGHT = 4
"""What the moves of a frame's patches can count for, beside all of its tracks."""
UNCHANGED = 0.01
"""A smaller change of a unit vector is noise, and is not scaled up."""
STEADY = 1e-3
"""Likewise for `variation`. A codec gives a still picture up to 3e-4, and actions have 0.015 or more."""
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
    steps = steps.less(camera)
    weights = foreground(features, steps, settings)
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
            moved = steps.beside(patch_moves(patches, PATCHES_WEIGHT * steps.seen.shape[2]).less(camera))
        cues["path"] = path_signature(moved)
    if settings.speed_cue:
        cues["speed"] = speed_signature(
            steps, along_tracks(weights.view(*patches.shape[:4], 1), tracks, visible)
        )
    return cues


def foreground(features: Mapping[str, Tensor], steps: Steps, settings: CueSettings) -> Tensor:
    """How much each patch counts: (V, T, H × W). The `steps` are the tracks', less the camera's."""
    tokens = unit(features["patches"][..., :CHANNELS])
    weights = tokens.new_ones(tokens.shape[:4]).flatten(2)
    if settings.weigh_points:
        looks = unit(along_tracks(tokens, features["tracks"], features["visible"]))
        weights *= moving(tokens, looks, steps.activity().sum(1))
    if settings.avoid_edges:
        weights *= unlike_edges(tokens)
    if settings.favour_middle:
        weights *= torch.exp(patch_centres(tokens).square().sum(-1) / (-2 * MIDDLE**2))
    return weights


def change(frames: Tensor) -> Tensor:
    """The direction in which each pair of frames (V, T, C) departs from the clip's mean: (V, T / 2, C).

    What stays the same, such as the place and the person, drops out. Opening and closing are opposites.
    """
    return normalize(pairs(frames).mean(2) - frames.mean(1, keepdim=True), dim=-1, eps=UNCHANGED)


def variation(frames: Tensor) -> Tensor:
    """Which channels of (V, T, C) vary together, in whatever order: (V, 1, PARTNERS × C), at most 1 long.

    It is a band of their covariance over time, so two takes match though they start at different phases.
    """
    gaps = frames - frames.mean(1, keepdim=True)
    band = [(gaps * gaps.roll(shift, -1)).sum(1, keepdim=True) for shift in range(1, PARTNERS + 1)]
    return normalize(torch.cat(band, -1), dim=-1, eps=STEADY)
