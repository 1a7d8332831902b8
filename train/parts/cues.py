"""What `fused` knows of a video before any training."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

from fsar.train.parts.alignment import nearest_patch, take_patches
from fsar.train.parts.matching import unit
from fsar.train.parts.motion_signature import Steps, path_signature, speed_signature
from fsar.train.parts.patch_moves import patch_centres, patch_moves
from fsar.train.parts.precision import full_precision
from fsar.train.parts.psti import pairs
from fsar.train.parts.settings import HeadSettings

AT_REST = 0.05
"""The weight of a point that never moves. One that crosses a tenth of the frame has about 1."""
MIDDLE = 0.5
"""The deviation, in half frames, of the bell that favours the middle of the picture."""
PATCHES_WEIGHT = 4
"""What the moves of a frame's patches can count for, beside all of its tracks."""
UNCHANGED = 0.01
"""A smaller change of a unit vector is noise, and is not scaled up."""


@dataclass(frozen=True, kw_only=True)
class CueSettings(HeadSettings):
    """Which cues are matched, and how they are made."""

    clip_cue: bool = True
    dino_cue: bool = True
    change_cue: bool = True
    path_cue: bool = True
    speed_cue: bool = True
    remove_camera: bool = True
    """Take the camera's motion out of the tracks."""
    match_patches: bool = True
    """In the path cue, add the moves of patches to those of the tracks."""
    weigh_points: bool = True
    """In the DINOv2 cue, a point counts by how much it moves."""
    favour_middle: bool = True
    """In the DINOv2 and change cues, the middle of the picture counts most."""


@torch.no_grad()
def fixed_cues(features: Mapping[str, Tensor], frames: Tensor, settings: CueSettings) -> dict[str, Tensor]:
    """Those that are switched on of `dino` (V, 1, C), `change` (V, T / 2, C + D), `path` and `speed`.

    `frames` (V, T, D) are CLIP's, of length 1.
    """
    steps = Steps.of(features["tracks"], features["visible"])
    camera = steps.camera() if settings.remove_camera else 0.0
    steps = steps.less(camera)
    cues, middle = {}, MIDDLE if settings.favour_middle else math.inf
    if settings.dino_cue:
        weights = AT_REST + steps.activity().sum(1).mT if settings.weigh_points else 1.0
        cues["dino"] = moving_appearance(features, weights * _bell(features["tracks"], middle))
    if settings.change_cue:
        cues["change"] = torch.cat([change(scene(features["patches"], middle)), change(frames)], -1)
    if settings.path_cue:
        moved = steps
        if settings.match_patches:
            weight = PATCHES_WEIGHT * steps.seen.shape[2]
            moved = steps.beside(patch_moves(features["patches"], weight).less(camera))
        cues["path"] = path_signature(moved)
    if settings.speed_cue:
        cues["speed"] = speed_signature(steps)
    return cues


def moving_appearance(features: Mapping[str, Tensor], weights: Tensor) -> Tensor:
    """The unit mean (V, 1, C) of the patches under the visible points, with `weights` (V, T, M)."""
    patches = features["patches"]
    index, _ = nearest_patch(features["tracks"], patches.shape[2], patches.shape[3])
    shares = (features["visible"] * weights).flatten(1)[:, None]
    with full_precision(patches):
        return unit(shares @ take_patches(patches, index).flatten(1, 2).float())


def scene(patches: Tensor, middle: float) -> Tensor:
    """The unit mean (V, T, C) of each frame's patches (V, T, H, W, C), under a bell of deviation `middle`."""
    with full_precision(patches):
        return unit(_bell(patch_centres(patches), middle)[None] @ patches.flatten(2, 3).float())[:, :, 0]


def change(frames: Tensor) -> Tensor:
    """The direction in which each pair of frames (V, T, C) departs from the clip's mean: (V, T / 2, C).

    What stays the same, such as the place and the person, drops out. Opening and closing are opposites.
    """
    return normalize(pairs(frames).mean(2) - frames.mean(1, keepdim=True), dim=-1, eps=UNCHANGED)


def _bell(places: Tensor, deviation: float) -> Tensor:
    return torch.exp(places.square().sum(-1) / (-2 * deviation**2))
