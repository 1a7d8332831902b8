"""Which frames of two videos a head's metric pairs up, read from the metric's own gradient."""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from fsar.train.parts.matching import Metric, bi_mhm, in_step, otam, otam_one_way

Cells = list[tuple[int, int]]
"""(query frame, support frame) pairs."""

RULES: dict[str, Metric] = {"Bi-MHM": bi_mhm, "OTAM": partial(otam, smoothing=1), "in step": in_step}

_HARDEN = 1e11  # beside distances this large, a soft minimum is the minimum
_TIE_BREAK = 1e-7


@dataclass(frozen=True)
class FrameAlignment:
    rule: str | None
    """Which of `RULES` the metric follows, if any."""
    pairs: Cells
    """Those on which the distance depends; for a soft minimum, those of its cheapest path."""
    paths: list[Cells]
    """For OTAM, the pairs in order: a path through every support frame and one through every query frame."""
    similarity: float
    """The mean cosine of the pairs, each as often as the metric counts it."""


def align(distances: Tensor, metric: Metric) -> FrameAlignment:
    """The alignment under `metric` of `distances` (query frames, support frames)."""
    counts, rule = _counts(distances, metric), _rule_of(metric)
    paths = []
    if rule == "OTAM":
        one_way = partial(otam_one_way, smoothing=1)
        by_support = _cells(_counts(distances, one_way).mT)
        by_query = _cells(_counts(distances, lambda d: one_way(d.mT)))
        paths = [[(q, s) for s, q in by_support], by_query]
    return FrameAlignment(rule, _cells(counts), paths, float(1 - (counts * distances).sum() / counts.sum()))


def _counts(distances: Tensor, metric: Metric) -> Tensor:
    """How much each cell counts, the most being 1. The frames of a still clip tie, so ties are broken."""
    with torch.enable_grad():
        hard = (
            _HARDEN * (distances.detach().double() + _TIE_BREAK * _noise(distances.shape))
        ).requires_grad_()
        (gradient,) = torch.autograd.grad(metric(hard), hard)
    return gradient.abs() / gradient.abs().max()


def _rule_of(metric: Metric) -> str | None:
    """A head may wrap a rule, say in a logarithm, so a rule is known by the cells that it picks in noise."""
    probe = _noise(torch.Size([8, 8]))
    picked = _cells(_counts(probe, metric))
    return next((name for name, rule in RULES.items() if _cells(_counts(probe, rule)) == picked), None)


def _noise(shape: torch.Size) -> Tensor:
    return torch.rand(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(0))


def _cells(counts: Tensor) -> Cells:
    return [(row, column) for row, column in (counts > 0.01).nonzero().tolist()]
