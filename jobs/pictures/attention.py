"""Read the attention among a video's points out of a head's space-time transformer."""

import torch
from torch import Tensor

from fsar.train.heads.base import Features, Head
from fsar.train.parts.space_time import ParallelBlock, SerialBlock


@torch.no_grad()
def point_attention(head: Head, features: Features) -> Tensor | None:
    """How much each point is attended to by the points of its frame in the last block: (V, T, M).

    The mean over heads and attending points, where uniform attention is 1. A point gets 0 while it is masked,
    as all points of a frame may be. None without such a block.
    """
    blocks = [part for part in head.modules() if isinstance(part, ParallelBlock | SerialBlock)]
    if not blocks:
        return None
    space, seen = blocks[-1].space, []
    with space.register_forward_pre_hook(lambda _, inputs: seen.append(space.weights(*inputs))):
        head.encode(features)
    points = features["tracks"].shape[2]
    received = torch.cat(seen)[..., -points:, -points:].mean((-3, -2))  # a class token may come first
    return received / received.mean(-1, keepdim=True).clamp_min(1e-12)
