"""Cluster each video's patch tokens, for V videos at once and on their device.

Both methods take unit vectors (V, N, C) and return the cluster of each (V, N). Neither uses a random number
generator, so the clusters depend only on the video.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

_ITERATIONS = 15
_GOLDEN_RATIO = 0.6180339887


def kmeans(tokens: Tensor, clusters: int) -> Tensor:
    """Spherical k-means from a k-means++ start."""
    centres = _kmeans_plus_plus(tokens, clusters)
    for _ in range(_ITERATIONS):
        members = F.one_hot(_nearest(tokens, centres), clusters).to(tokens.dtype)
        empty = members.sum(1) == 0
        centres = torch.where(empty[..., None], centres, F.normalize(members.mT @ tokens, dim=-1))
    return _nearest(tokens, centres)


def _kmeans_plus_plus(tokens: Tensor, clusters: int) -> Tensor:
    """k-means++ initialisation, with a fixed low-discrepancy sequence instead of random numbers."""
    weight = torch.ones_like(tokens[..., 0])
    centres = []
    for step in range(1, clusters + 1):
        total = weight.cumsum(1)
        index = torch.searchsorted(total, total[:, -1:] * (step * _GOLDEN_RATIO % 1))
        # The index is out of range if the tokens are not finite.
        index = index.clamp_max(tokens.shape[1] - 1)
        centres.append(tokens.take_along_dim(index[..., None], 1))
        distance = (1 - (centres[-1] @ tokens.mT)[:, 0]).clamp_min(0)
        weight = distance if step == 1 else torch.minimum(weight, distance)
    return torch.cat(centres, 1)


def bipartite(tokens: Tensor, clusters: int) -> Tensor:
    """Token merging (Bolya et al. 2023) down to `clusters` tokens, which are then the centres.

    Each round splits the tokens into two alternating sets, and merges the quarter that is most like a
    token of the other set into that token.
    """
    sums = tokens
    while (count := sums.shape[1]) > clusters:
        merged = min(max(count // 4, 1), count - clusters)
        sources, targets = sums[:, ::2], sums[:, 1::2]
        similarity, partner = (F.normalize(sources, dim=-1) @ F.normalize(targets, dim=-1).mT).max(-1)
        order = similarity.argsort(dim=1, descending=True, stable=True)
        sources = sources.take_along_dim(order[..., None], 1)
        into = F.one_hot(partner.gather(1, order[:, :merged]), targets.shape[1]).to(tokens.dtype)
        sums = torch.cat([sources[:, merged:], targets + into.mT @ sources[:, :merged]], 1)
    return _nearest(tokens, F.normalize(sums, dim=-1))


def _nearest(tokens: Tensor, centres: Tensor) -> Tensor:
    return (tokens @ centres.mT).argmax(-1)


CLUSTERINGS: dict[str, Callable[[Tensor, int], Tensor]] = {"kmeans": kmeans, "bipartite": bipartite}


def cluster_patches(patches: Tensor, clusters: int, method: str) -> Tensor:
    """Cluster patches (V, T, H, W, C) over all frames of each video. Return cluster numbers (V, T, H, W)."""
    tokens = F.normalize(patches.flatten(1, 3).float(), dim=-1)
    return CLUSTERINGS[method](tokens, clusters).view(patches.shape[:-1])
