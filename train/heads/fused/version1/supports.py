"""How many an episode's supports are and how varied, read from its prototypes."""

import torch
from torch import Tensor

MOST_SHOTS = 8
"""More supports than this make a prototype little surer."""
VARIED = 0.2
"""CLIP gives clips of different scenes a variance of 0.2 to 0.4."""


@torch.no_grad()
def effective_shots(prototypes: Tensor) -> Tensor:
    """How much noise has been averaged out of prototypes (E, N, D) that are means of unit vectors: (E,).

    It is the variance of the supports over that of the prototypes: 1 with one support a class or with
    copies of it, and about K with K supports that have little in common.
    """
    within = (1 - prototypes.square().sum(-1).mean(1)).clamp_min(0)
    gaps = prototypes - prototypes.mean(1, keepdim=True)
    between = gaps.square().sum((1, 2)) / max(prototypes.shape[1] - 1, 1)
    return (1 + within / between.clamp_min(1e-3)).clamp_max(MOST_SHOTS)


@torch.no_grad()
def variety(prototypes: Tensor) -> Tensor:
    """From 0 where the supports all look the same to 1 where their scenes differ: (E, N, D) to (E,)."""
    ways = prototypes.shape[1]
    variance = (1 - prototypes.mean(1).square().sum(-1)) * ways / max(ways - 1, 1)
    return (variance / VARIED).clamp(0, 1)
