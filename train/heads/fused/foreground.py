"""Where in the picture the action is: on what moves, and on what the edges of the picture do not show."""

import torch
from torch import Tensor

from fsar.train.heads.base import Features
from fsar.train.heads.fused.motion_signature import Steps
from fsar.train.parts.alignment import nearest_patch, take_patches
from fsar.train.parts.matching import unit
from fsar.train.parts.precision import full_precision

CHANNELS = 128
"""Patches are compared on their first channels only, which is as accurate and three times as fast."""
CENTRE_STD = 0.5
"""The standard deviation, in half frames, of the Gaussian that favours the middle of the picture."""
STILL_WEIGHT = 0.05
"""The weight of a patch that never moves. The clip's average patch has about 1."""
INVERSE_TEMPERATURE = 15
"""Scales the cosines by which a patch picks the points that it resembles."""
BACKGROUND_WEIGHT = 0.01
"""The weight of a patch that is just like one at the edge. A patch like none has about 1."""


def foreground(
    features: Features, steps: Steps, by_motion: bool = True, by_edges: bool = True, by_place: bool = True
) -> Tensor:
    """How much each patch counts: (V, T, H × W). The `steps` are the tracks', minus the camera's."""
    tokens = unit(features["patches"][..., :CHANNELS])
    weights = tokens.new_ones(tokens.shape[:4]).flatten(2)
    if by_motion:
        looks = unit(along_tracks(tokens, features["tracks"], features["visible"]))
        weights *= moving(tokens, looks, steps.activity().sum(1))
    if by_edges:
        weights *= unlike_edges(tokens)
    if by_place:
        weights *= torch.exp(patch_centres(tokens).square().sum(-1) / (-2 * CENTRE_STD**2))
    return weights


def patch_centres(patches: Tensor) -> Tensor:
    """(x, y) of each of the patches (V, T, H, W, C) of a frame, row by row, as in tracks: (H × W, 2)."""
    sides = ((2 * torch.arange(side, device=patches.device) + 1) / side - 1 for side in patches.shape[2:4])
    centres: Tensor = torch.cartesian_prod(*sides)
    return centres.flip(-1)


def moving(tokens: Tensor, looks: Tensor, activity: Tensor) -> Tensor:
    """How much the points that resemble each patch move: (V, T, H × W).

    `tokens` (V, T, H, W, C) and the points' `looks` (V, M, C) have length 1; `activity` is (V, M, 1).
    A few tracks on an arm thus mark the whole arm, in every frame.
    """
    with full_precision(tokens):
        moved = (tokens.flatten(1, 3) @ (INVERSE_TEMPERATURE * looks).mT).softmax(-1) @ activity
    moved = moved / moved.mean(1, keepdim=True).clamp_min(1e-3)
    return STILL_WEIGHT + moved.view(*tokens.shape[:2], -1)


def unlike_edges(tokens: Tensor) -> Tensor:
    """1 − the cosine of each unit token (V, T, H, W, C) with the most alike at its frame's edge."""
    edges = torch.cat([tokens[:, :, 0], tokens[:, :, -1], tokens[:, :, 1:-1, 0], tokens[:, :, 1:-1, -1]], 2)
    with full_precision(tokens):
        return (1 - (edges @ tokens.flatten(2, 3).mT).amax(2)).clamp_min(BACKGROUND_WEIGHT)


def along_tracks(grid: Tensor, tracks: Tensor, visible: Tensor) -> Tensor:
    """The sum (V, M, C) of the values (V, T, H, W, C) under each point while it is visible."""
    index, _ = nearest_patch(tracks, grid.shape[2], grid.shape[3])
    return (take_patches(grid, index) * visible[..., None]).sum(1)
