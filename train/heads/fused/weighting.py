"""How far to trust each cue in an episode, from its supports alone."""

import json
from importlib.resources import files

import torch
from torch import Tensor, nn

from fsar.train.heads.fused.evidence import CUES, Evidence

MIN_WEIGHT = 2.0
"""No cue is switched off, since `adapt` could not bring it back where the statistics mislead."""
PRIOR_STD = 0.45
"""The deviation of the prior on the logarithm of the factor by which `adapt` changes a weight."""
NEWTON_STEPS = 6


class CueWeights(nn.Module):
    """A cue's weight is `MIN_WEIGHT` + exp(linear) in the episode's statistics. The names also have a gate.

    The coefficients are in weights.json. They are buffers, so a run keeps those that it was trained with.
    """

    cues: Tensor
    trust: Tensor

    def __init__(self) -> None:
        super().__init__()
        shipped = json.loads(files(__package__).joinpath("weights.json").read_bytes())
        self.register_buffer("cues", torch.tensor([shipped["cues"][cue] for cue in CUES]))
        self.register_buffer("trust", torch.tensor(shipped["trust"]))

    def forward(self, found: Evidence) -> Tensor:
        """Return each cue's weight in each episode: (E, cues)."""
        weights = MIN_WEIGHT + (found.statistics @ self.cues.T).exp()
        trust = (found.name_statistics @ self.trust).sigmoid()[:, None]
        return torch.cat([weights[:, :-1], trust * weights[:, -1:]], 1)


def adapted_logits(found: Evidence, weights: Tensor) -> Tensor:
    """The sum (E, Q, N) of the evidence, under the `weights` (E, cues) as the supports adapt them."""
    return torch.einsum("eqnc,ec->eqn", found.queries, weights * adapt(found, weights))


@torch.no_grad()
def adapt(found: Evidence, weights: Tensor) -> Tensor:
    """The factors (E, cues) on the weights that best classify the held-out supports, by Gauss–Newton."""
    _, supports, ways = found.members.shape
    usable = (found.members * (found.members.sum(1, keepdim=True) > 1)).sum(2)  # a lone support has no match
    logs = torch.zeros_like(weights)
    if supports <= ways:
        return logs.exp()
    # (E, cues, N, S): with the longest axis last, a CPU works on several numbers at once.
    held_out = found.held_out.permute(0, 3, 2, 1).contiguous() * usable[:, None, None]
    right = (held_out * found.members.mT.contiguous()[:, None]).sum((2, 3))
    prior = torch.eye(len(CUES), device=logs.device) / PRIOR_STD**2
    for _ in range(NEWTON_STEPS):
        current = weights * logs.exp()
        probabilities = (current[:, None] @ held_out.flatten(2)).view(-1, 1, ways, supports).softmax(2)
        weighted = held_out * probabilities
        expected = weighted.sum(2, keepdim=True)
        slope = current * (expected.sum((2, 3)) - right) + logs @ prior
        curvature = weighted.flatten(2) @ (held_out - expected).flatten(2).mT
        curvature = curvature * current[:, None] * current[..., None] + prior
        logs -= torch.linalg.solve_ex(curvature, slope)[0].clamp(-PRIOR_STD, PRIOR_STD)
    return logs.exp()
