"""Moves read from the DINOv2 patches themselves. They are coarse, but follow what outruns a tracker."""

import torch
from torch import Tensor

from fsar.train.heads.fused.motion_signature import Steps
from fsar.train.parts.matching import unit
from fsar.train.parts.precision import full_precision

CHANNELS = 128
"""So many of a patch's channels match as well as all, in a third of the time."""
MARGIN = 0.25
"""How much better, in cosine, a patch must match its new place than its old one for the move to count."""


def patch_centres(patches: Tensor) -> Tensor:
    """(x, y) of each of the patches (V, T, H, W, C) of a frame, row by row, as in tracks: (H × W, 2)."""
    sides = ((2 * torch.arange(side, device=patches.device) + 1) / side - 1 for side in patches.shape[2:4])
    centres: Tensor = torch.cartesian_prod(*sides)
    return centres.flip(-1)


def patch_moves(patches: Tensor, weight: float) -> Steps:
    """Each patch's move to its best match in the next frame, where it is that patch's best match too.

    `weight` is what a whole frame of clear matches counts for, in tracked points.
    """
    tokens, centres = patches[..., :CHANNELS].flatten(2, 3).float(), patch_centres(patches)
    tokens = unit(tokens - tokens.mean((1, 2), keepdim=True))
    with full_precision(tokens):
        alike = tokens[:, :-1] @ tokens[:, 1:].mT
    best, target = alike.max(-1)
    mutual = alike.amax(-2).gather(-1, target) <= best
    clearness = mutual * (best - alike.diagonal(dim1=-2, dim2=-1) - MARGIN).clamp_min(0)
    moves = centres[target] - centres
    return Steps(centres + moves / 2, moves, clearness[..., None] * (weight / len(centres)))
