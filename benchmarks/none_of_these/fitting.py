"""Fit the rule's coefficients, so that every kind of episode keeps its right answers and few others."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, softplus

from benchmarks.none_of_these.episodes import RIGHT, Batch
from fsar.jobs.predict.none.rule import Coefficients, log_odds

_BASE = "constant tested few_classes has_none"
_FRAMES = "distance.profile excess.profile excess.clip outdone"
_TRACKS = "distance.dino distance.speed excess.dino"
STATISTICS = {
    "gait": {
        "looks": f"{_BASE} {_FRAMES} {_TRACKS}",
        "lead": f"{_BASE} lead tested_lead usual_lead class_lead lead_deviation excess.gait excess.profile",
        "examples": "constant lead_of_none nearer_none.gait nearer_none.profile",
    },
    "clip speed": {
        "looks": f"{_BASE} {_FRAMES} {_TRACKS}",
        "examples": "constant nearer_none.profile nearer_none.dino nearer_none.speed",
    },
    "speed": {"looks": f"{_BASE} {_TRACKS}", "examples": "constant nearer_none.dino nearer_none.speed"},
    "clip": {"looks": f"{_BASE} {_FRAMES}", "examples": "constant nearer_none.profile nearer_none.clip"},
    "spread": {"looks": f"{_BASE} distance.scene excess.scene", "examples": "constant nearer_none.scene"},
    "scene": {"looks": f"{_BASE} excess.scene", "examples": "constant nearer_none.scene"},
}
"""What each reason reads. Heads differ in the vectors that they allow, which the keys list."""
SHARES = (1, 0.4, 0.6, 0)
"""How much each kind of query counts."""
LOSS_PENALTY = 6
"""The cost of each right answer that is lost beyond what a batch is allowed, against a false label's 1."""
DECAY = 5e-4


def fit(statistics: dict[str, str], batches: Sequence[tuple[Batch, float, float]]) -> Coefficients:
    """Each batch has a weight, and the share of its right answers that it may lose.

    Logistic regression gives the start. Then smoothed counts of both kinds of mistake are added to its cost.
    """
    names = {reason: each.split() for reason, each in statistics.items()}
    read = {name for each in names.values() for name in each}
    values = {name: torch.cat([batch.statistics[name] for batch, _, _ in batches]) for name in read}
    kinds = [batch.kinds for batch, _, _ in batches]
    shares = torch.cat([(torch.tensor(SHARES) / each.bincount(minlength=4))[each] for each in kinds])
    index = torch.arange(len(kinds)).repeat_interleave(torch.tensor([len(each) for each in kinds]))
    weights, allowed = torch.tensor([each[1:] for each in batches]).T
    weights, unrelated = weights / weights.sum(), (torch.cat(kinds) != RIGHT).float()
    numbers = {reason: torch.zeros(len(each), requires_grad=True) for reason, each in names.items()}

    def named(numbers: dict[str, Any]) -> Coefficients:
        return {reason: dict(zip(names[reason], numbers[reason], strict=True)) for reason in names}

    def cost(with_counts: bool) -> Tensor:
        odds, each = log_odds(named(numbers), values), shares * weights[index]
        value = binary_cross_entropy_with_logits(odds, unrelated, each, reduction="sum") / 2
        value = value + DECAY * sum(x[1:].square().sum() for x in numbers.values())
        if with_counts:
            rejected = (3 * odds).sigmoid()
            lost = torch.zeros_like(weights).index_add(0, index, rejected * shares * (1 - unrelated))
            value = value / 2 + (each * unrelated) @ (1 - rejected)
            value = value + LOSS_PENALTY * weights @ softplus(lost - allowed, beta=80)
        for x, gradient in zip(
            numbers.values(), torch.autograd.grad(value, [*numbers.values()]), strict=True
        ):
            x.grad = gradient
        return value.detach()

    for with_counts in (False, True):
        optimiser = torch.optim.LBFGS(numbers.values(), max_iter=60, line_search_fn="strong_wolfe")
        optimiser.step(lambda: cost(with_counts))  # type: ignore[no-untyped-call]  # noqa: B023
    return named({reason: x.double().round(decimals=2).tolist() for reason, x in numbers.items()})
