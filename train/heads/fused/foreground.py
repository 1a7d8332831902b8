"""Where in the picture the action is: on what moves, and on what the edges of the picture do not show."""

import torch
from torch import Tensor

from fsar.train.parts.alignment import nearest_patch, take_patches
from fsar.train.parts.precision import full_precision

AT_REST = 0.05
"""The weight of a patch that never moves. The clip's average patch has about 1."""
INVERSE_TEMPERATURE = 15
"""Scales the cosines by which a patch picks the points that it resembles."""
FAMILIAR = 0.01
"""The weight of a patch that is just like one at the edge. A patch like none has about 1."""


def moving(tokens: Tensor, looks: Tensor, activity: Tensor) -> Tensor:
    """How much the points that resemble each patch move: (V, T, H × W).

    `tokens` (V, T, H, W, C) and the points' `looks` (V, M, C) have length 1; `activity` is (V, M, 1).
    A few tracks on an arm thus mark the whole arm, in every frame.
    """
    with full_precision(tokens):
        moved = (tokens.flatten(1, 3) @ (INVERSE_TEMPERATURE * looks).mT).softmax(-1) @ activity
    moved = moved / moved.mean(1, keepdim=True).clamp_min(1e-3)
    return AT_REST + moved.view(*tokens.shape[:2], -1)


def unlike_edges(tokens: Tensor) -> Tensor:
    """1 − the cosine of each unit token (V, T, H, W, C) with the most alike at its frame's edge."""
    edges = torch.cat([tokens[:, :, 0], tokens[:, :, -1], tokens[:, :, 1:-1, 0], tokens[:, :, 1:-1, -1]], 2)
    with full_precision(tokens):
        return (1 - (edges @ tokens.flatten(2, 3).mT).amax(2)).clamp_min(FAMILIAR)


def along_tracks(grid: Tensor, tracks: Tensor, visible: Tensor) -> Tensor:
    """The sum (V, M, C) of the values (V, T, H, W, C) under each point while it is visible."""
    index, _ = nearest_patch(tracks, grid.shape[2], grid.shape[3])
    return (take_patches(grid, index) * visible[..., None]).sum(1)
