"""Read the attention among a video's points out of a head's space-time transformer."""

import torch
from torch import Tensor

from fsar.train.heads.base import Features, Head
from fsar.train.parts.space_time import ParallelBlock, SerialBlock


@torch.no_grad()
def point_attention(head: Head, features: Features) -> Tensor | None:
    """How much each point is attended to by the points of its frame in the last block: (V, T, M).

    The mean over heads and attending points, where uniform attention is 1. A point gets 0 while it is masked,
    as all points of a frame may be, or if the head leaves it out. None if no such block runs.
    """
    blocks = [part for part in head.modules() if isinstance(part, ParallelBlock | SerialBlock)]
    if not blocks:
        return None
    space, seen = blocks[-1].space, []
    with space.register_forward_pre_hook(lambda _, inputs: seen.append(space.weights(*inputs))):
        head.encode(features)
    if not seen:
        return None
    videos, frames, points, _ = features["tracks"].shape
    every = torch.arange(points, device=seen[0].device).expand(videos, -1)
    index = head.precomputed(features).get("point_index", every)[:, None].expand(-1, frames, -1)
    count = index.shape[2]
    received = torch.cat(seen)[..., -count:, -count:].mean((-3, -2))  # other tokens may come first
    received = received / received.mean(-1, keepdim=True).clamp_min(1e-12)
    return received.new_zeros(videos, frames, points).scatter(2, index, received)
