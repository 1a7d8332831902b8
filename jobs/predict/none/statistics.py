"""How well a query fits its best class, beside how well the examples fit their own classes.

E support sets have S examples, N classes and Q queries each. C is the axis of `VECTORS`. A distance is the
logarithm of 1 − cosine, so a difference of distances is a ratio, and does not depend on an encoder's scale.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from fsar.jobs.predict.none.vectors import VECTORS
from fsar.train.heads.base import Embedding
from fsar.train.heads.fused.evidence import evidence, mirror_weight
from fsar.train.heads.fused.similarities import COMPARED, Similarities
from fsar.train.heads.fused.weighting import CueWeights, adapt

POWER = 4
"""The distance to a class is a power mean with this negative exponent, so its nearest examples count most."""
FOLDS = 5
PRIOR_TRIALS = 2
"""A statistic of the held-out examples counts half when it comes from this many."""
LOGIT_UNIT = 5
"""Logits are divided by this, to be about as large as the other statistics."""
_GAIT, _MIRRORED = VECTORS.index("gait"), VECTORS.index("mirrored")


@dataclass(frozen=True, kw_only=True)
class Examples:
    """Support sets, and what their examples say of each other. That is computed once."""

    cosines: Tensor
    """(E, C, S, S)."""
    members: Tensor
    """(E, S, N): 1 where an example is of a class. A row of zeros is padding."""
    recordings: Tensor
    """(E, S): an example is never judged by another of its class and recording."""
    vectors: Embedding
    """(E, S, ...): `spread`, `names` and `rivals` are read, where they exist."""
    has_all_cues: bool
    has_none: bool
    """Whether the last class holds examples of "none"."""

    def statistics(self, cosines: Tensor, vectors: Embedding, best: Tensor) -> dict[str, Tensor]:
        """The statistics (E, Q) of queries with `cosines` (E, C, Q, S), whose best classes are (E, Q)."""
        distances = self._to_classes(cosines, torch.ones_like(cosines[:, :1]))
        index = best[:, None, :, None].expand(-1, len(VECTORS), -1, 1)
        own = distances.gather(3, index)[..., 0]
        by_vector = {
            "distance": own,
            "excess": own - self._expected_distances.gather(2, index[..., 0]),
            "nearer_none": own - distances[..., -1],
        }
        found = {f"{kind}.{name}": x[:, i] for kind, x in by_vector.items() for i, name in enumerate(VECTORS)}
        ones = torch.ones_like(own[:, 0])
        found |= {"constant": ones, "has_none": self.has_none * ones, "tested": self._tested * ones}
        found |= {"few_classes": ones / self.members.shape[2], "outdone": self._outdone(vectors, best)}
        if "spread" in self.vectors:
            spread = (self.vectors["spread"] * self._present).sum(1) / self._present.sum(1)
            for name in ("distance.dino", "distance.scene"):
                found[name] = found[name] - spread.clamp_min(1e-4).log()[:, None]
        return found | (self._leads(cosines, best) if self.has_all_cues else {})

    @cached_property
    def _present(self) -> Tensor:
        return self.members.sum(2)

    @cached_property
    def _siblings(self) -> Tensor:
        """(E, S, S): 1 where two examples have the same class and recording."""
        return (self.members @ self.members.mT) * (self.recordings[:, :, None] == self.recordings[:, None])

    @cached_property
    def _trials(self) -> Tensor:
        """(E, S, N): `members` without those that cannot be held out. A recording's clips share one trial."""
        siblings = self._siblings.sum(2, keepdim=True)
        trials = self.members * (siblings < self.members.sum(1, keepdim=True)) / siblings.clamp_min(1)
        trials[..., -1] *= not self.has_none
        return trials

    @cached_property
    def _tested(self) -> Tensor:
        """(E, 1): from 0 to 1, how far the held-out examples can be trusted."""
        trials = self._trials.sum((1, 2))[:, None]
        return trials / (trials + PRIOR_TRIALS)

    def _held_out_mean(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """The mean (..., 1) of values (..., S, N) and each class's offset (..., N), both shrunk towards 0."""
        trials = self._trials if values.ndim == 3 else self._trials[:, None]
        counts, totals = trials.sum(-2), (values * trials).sum(-2)
        mean = totals.sum(-1, keepdim=True) / counts.sum(-1, keepdim=True).clamp_min(1)
        trust = self._tested if values.ndim == 3 else self._tested[:, None]
        return trust * mean, (totals - counts * mean) / (counts + PRIOR_TRIALS)

    def _to_classes(self, cosines: Tensor, usable: Tensor) -> Tensor:
        """The distances (E, C, A, N) to the classes, by the examples that are `usable` (E, 1, A, S)."""
        gaps = 1 - cosines
        gaps[:, _GAIT] = gaps[:, _GAIT].minimum(gaps[:, _MIRRORED] + 1 - self._mirror_weight)
        members = self.members[:, None]
        closeness = (gaps.clamp_min(1e-4) ** -POWER * usable) @ members / (usable @ members).clamp_min(1)
        return -closeness.clamp_min(1e-30).log() / POWER

    @cached_property
    def _expected_distances(self) -> Tensor:
        """(E, C, N): how far a class's new clip should be. Untested, it is as far as other classes' clips."""
        distances = self._to_classes(self.cosines, 1 - self._siblings[:, None])
        others = (self._present[..., None] - self.members)[:, None]
        between = ((distances * others).sum((2, 3)) / others.sum((2, 3)))[..., None]
        mean, offsets = self._held_out_mean(distances - between[..., None])
        return between + mean + offsets

    def _outdone(self, vectors: Embedding, best: Tensor) -> Tensor:
        """How much more the best rivals outdo the class's name than in the examples. A poor name gives 0."""
        if "names" not in vectors:
            return torch.zeros_like(best, dtype=torch.float32)
        members = self.members[..., : vectors["names"].shape[2]]
        names, rivals = (
            (x * members).sum(1) / members.sum(1)
            for x in (self.vectors["names"], self.vectors["rivals"][..., None])
        )
        trust = (names.mean(1, keepdim=True) / 2 + names / 2 - 0.5).clamp(0, 1).gather(1, best)
        shortfall = vectors["rivals"] - vectors["names"].gather(2, best[..., None])[..., 0]
        return trust * (shortfall - (rivals - names).mean(1, keepdim=True))

    def _leads(self, cosines: Tensor, best: Tensor) -> dict[str, Tensor]:
        """How far the best class leads in the untrained `fused`, and how far for held-out examples."""
        found = evidence(replace(self._similarities, queries=cosines[:, : len(COMPARED)]))
        logits = self._logits(found.queries, self._cue_weights)
        lead = logits.gather(2, best[..., None])[..., 0]
        mean, offsets, deviation = self._held_out_leads
        return {
            "lead": lead,
            "tested_lead": self._tested * lead,
            "usual_lead": mean.expand_as(lead),
            "class_lead": offsets.gather(1, best),
            "lead_deviation": deviation.expand_as(lead),
            "lead_of_none": logits[..., -1] - lead,
        }

    @cached_property
    def _held_out_leads(self) -> tuple[Tensor, Tensor, Tensor]:
        """Fold k holds out the k-th recording of every class that has another."""
        first = self._siblings.argmax(2)
        is_first = (first == torch.arange(first.shape[1]))[..., None]
        rank = ((self.members * is_first).cumsum(1) * self.members).sum(2).gather(1, first)
        leads = torch.zeros_like(self._present)
        for fold in range(FOLDS):
            held = (rank % FOLDS == fold) & (self._trials.sum(2) > 0)
            if held.any():
                found = evidence(replace(self._similarities, members=self.members * ~held[..., None]))
                leads += held * self._logits(found.queries, self._cue_weights).amax(2)
        values = leads[..., None].expand_as(self.members)
        (mean, offsets), (square, _) = self._held_out_mean(values), self._held_out_mean(values.square())
        return mean, offsets, (self._tested * square - mean.square()).clamp_min(0).sqrt()

    @staticmethod
    def _logits(predictions: Tensor, weights: Tensor) -> Tensor:
        logits = torch.einsum("eqnc,ec->eqn", predictions, weights) / LOGIT_UNIT
        return logits - logits.mean(2, keepdim=True)

    @cached_property
    def _similarities(self) -> Similarities:
        among = self.cosines[:, : len(COMPARED)]
        return Similarities(among, among, self.members, self.vectors.get("spread", self._present))

    @cached_property
    def _mirror_weight(self) -> Tensor:
        return mirror_weight(self._similarities)

    @cached_property
    def _cue_weights(self) -> Tensor:
        found = evidence(self._similarities)
        weights: Tensor = CueWeights()(found)
        return weights * adapt(found, weights)
