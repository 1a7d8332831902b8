"""Moves read from the DINOv2 patches themselves. They are coarse, but follow what outruns a tracker."""

from torch import Tensor

from fsar.train.heads.fused.foreground import CHANNELS, patch_centres
from fsar.train.heads.fused.motion_signature import Steps
from fsar.train.parts.matching import unit
from fsar.train.parts.precision import full_precision

MARGIN = 0.25
"""How much better, in cosine, a patch must match its new place than its old one for the move to count."""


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
