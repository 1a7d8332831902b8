"""Distances between two sequences of frames: OTAM, Bi-MHM and MVP-Shot's sum over velocities. All float32."""

import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import Literal, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from fsar.train.parts.cuda_graphs import replayed
from fsar.train.parts.precision import full_precision

MetricName = Literal["otam", "bi-mhm"]
Metric = Callable[[Tensor], Tensor]
"""From frame distances (..., L, M) to the distance of the two videos (...)."""
AUTHORS_EPSILON = 0.01
"""What the released code of Trokens and of CLIP-FSAR adds to the denominator of a cosine."""


class Match(NamedTuple):
    """One frame-by-frame comparison of queries with prototypes."""

    distances: Tensor
    """1 − cosine, (E, Q, N, L, M)."""
    metric: Metric
    weight: float = 1.0

    @property
    def metric_name(self) -> Literal["OTAM", "Bi-MHM", "in step"] | None:
        """Which of this module's metrics it uses. None for any other function."""
        function = self.metric.func if isinstance(self.metric, partial) else self.metric
        if function in (otam, _replayed_otam):
            return "OTAM"
        return "Bi-MHM" if function is bi_mhm else "in step" if function is in_step else None

    def distance(self) -> Tensor:
        """The weighted distance of the videos, (E, Q, N)."""
        return self.weight * self.metric(self.distances)


def unit(x: Tensor) -> Tensor:
    """Float32 vectors of length 1 along the last axis. Zero stays zero."""
    return normalize(x.float(), dim=-1, eps=1e-6)


def cosines(a: Tensor, b: Tensor, floor: float = 1e-6, epsilon: float = 0.0) -> Tensor:
    """The cosine of each of (..., A, D) with each of (..., B, D): (..., A, B).

    `floor` is the least norm, and `epsilon` is added to the product of the two norms.
    """
    with full_precision(a):
        a, b = a.float(), b.float()
        length_a, length_b = (torch.linalg.vector_norm(x, dim=-1).clamp_min(floor) for x in (a, b))
        return torch.div(a @ b.mT, length_a[..., :, None] * length_b[..., None, :] + epsilon)


def frame_distances(query: Tensor, prototypes: Tensor, floor: float = 1e-6, epsilon: float = 0.0) -> Tensor:
    """1 − cosine between the frames of (E, Q, L, D) and of (E, N, M, D): (E, Q, N, L, M)."""
    similar = cosines(query.flatten(1, 2), prototypes.flatten(1, 2), floor, epsilon)
    return 1 - similar.view(*query.shape[:3], *prototypes.shape[1:3]).transpose(2, 3)


def bi_mhm(d: Tensor) -> Tensor:
    """The bidirectional mean Hausdorff metric, as sums: Σ_i min_j d_ij + Σ_j min_i d_ij."""
    return d.amin(-1).sum(-1) + d.amin(-2).sum(-1)


def in_step(d: Tensor) -> Tensor:
    """The mean distance of frames at the same position in the two sequences."""
    return d.diagonal(dim1=-2, dim2=-1).mean(-1)


def otam_one_way(d: Tensor, smoothing: float) -> Tensor:
    """γ(L−1, M+1) of the ordered temporal alignment of (..., L, M), padded with a zero column at each side.

    With g = −γ / λ a softmin is a logaddexp. Only the two edge columns depend on the cell above, and both
    have a closed form, so the loop is over columns, with the batch as the contiguous axis.
    """
    cost = (d / -smoothing).movedim((-1, -2), (0, 1)).contiguous()  # (M, L, ...)
    run = cost[0].cumsum(0)  # a path enters column 1 at any row, from two cells of column 0, and goes down
    g = run + torch.cat([torch.zeros_like(run[:1]), math.log(2) - run[:-1]]).logcumsumexp(0)
    for column in cost.unbind()[1:]:
        g = column + torch.cat([g[:1], torch.logaddexp(g[:-1], g[1:])])
    return -smoothing * torch.cat([g, g[:-1]]).logsumexp(0)  # each row but the last has two ways out


def otam(d: Tensor, smoothing: float) -> Tensor:
    """OTAM with softmin temperature λ = `smoothing`, in both directions."""
    if d.shape[-1] == d.shape[-2]:
        return otam_one_way(torch.stack([d, d.mT]), smoothing).sum(0)
    return otam_one_way(d, smoothing) + otam_one_way(d.mT, smoothing)


def _replayed_otam(d: Tensor, smoothing: float) -> Tensor:
    return replayed(otam, d, smoothing)


def metric_named(name: MetricName, smoothing: float) -> Metric:
    """The metric that a setting names. Only OTAM uses `smoothing`."""
    return partial(_replayed_otam, smoothing=smoothing) if name == "otam" else bi_mhm


def mvfa(levels: Iterable[Match]) -> Tensor:
    """MVP-Shot's Eqs. 10 and 11, D = Σ_n α_n 𝓜(X_s^n, X_q^n): (E, Q, N)."""
    return torch.stack([level.distance() for level in levels]).sum(0)
