"""What `fused` knows of a video before any training."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from fsar.train.parts.alignment import nearest_patch, take_patches
from fsar.train.parts.matching import unit
from fsar.train.parts.motion_signature import Steps, path_signature, speed_signature
from fsar.train.parts.precision import full_precision
from fsar.train.parts.settings import HeadSettings

AT_REST = 0.05
"""The weight of a point that never moves. One that crosses a tenth of the frame has about 1."""


@dataclass(frozen=True, kw_only=True)
class CueSettings(HeadSettings):
    """Which cues are matched, and how they are made."""

    clip_cue: bool = True
    dino_cue: bool = True
    path_cue: bool = True
    speed_cue: bool = True
    remove_camera: bool = True
    """Take the camera's motion out of the tracks."""
    weigh_points: bool = True
    """In the DINOv2 cue, a point counts by how much it moves."""


def moving_appearance(features: Mapping[str, Tensor], weights: Tensor | float) -> Tensor:
    """The unit mean (V, 1, C) of the patches under the visible points, weighted by point (V, 1, M)."""
    patches = features["patches"]
    index, _ = nearest_patch(features["tracks"], patches.shape[2], patches.shape[3])
    shares = (features["visible"] * weights).flatten(1)[:, None]
    with full_precision(patches):
        return unit(shares @ take_patches(patches, index).flatten(1, 2).float())


@torch.no_grad()
def tracked_cues(features: Mapping[str, Tensor], settings: CueSettings) -> dict[str, Tensor]:
    """Those that are switched on of `dino` (V, 1, C), `path` (V, T, ...) and `speed` (V, T, ...)."""
    steps = Steps.of(features["tracks"], features["visible"])
    if settings.remove_camera:
        steps = steps.without_camera()
    cues = {}
    if settings.dino_cue:
        weights = AT_REST + steps.activity().sum(1).mT if settings.weigh_points else 1.0
        cues["dino"] = moving_appearance(features, weights)
    if settings.path_cue:
        cues["path"] = path_signature(steps)
    if settings.speed_cue:
        cues["speed"] = speed_signature(steps)
    return cues
