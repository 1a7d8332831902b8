"""All that is needed to score a clip: a head, its prototypes, and the rule for "none of these"."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fsar.jobs.extract.batch_runner import VideoFeatures
from fsar.jobs.predict.none.rule import NoneRule
from fsar.jobs.predict.none.vectors import clip_vectors
from fsar.jobs.predict.results import Scores
from fsar.stores.schema import LayerName
from fsar.train.data.layer_choice import kind_of, stored_name
from fsar.train.data.points import first_points
from fsar.train.evaluation.scoring import NotFiniteError, embed_batch
from fsar.train.heads.base import PRECOMPUTED, Embedding, Head
from fsar.train.heads.fused.head import Fused
from fsar.train.machine import Machine

RULE = "none/"
"""In a query's embedding, this prefix marks the vectors that the rule for "none of these" reads."""


@torch.no_grad()
def embed(
    head: Head, machine: Machine, clips: Sequence[VideoFeatures], text: Tensor | None = None
) -> tuple[Embedding, Embedding]:
    """Embed the clips as supports, given their own prompts, and as queries, exactly as evaluation does."""
    arrays = {
        name: np.stack([clip[LayerName(kind_of(name))][stored_name(name)] for clip in clips])
        for name in head.reads(head.settings)
        if name != "text"
    }
    features = {name: machine.send(torch.from_numpy(values)) for name, values in arrays.items()}
    features = first_points(features, getattr(head.settings, "points", None))
    with machine.session():
        # The rule reads the same cues as `fused`, so they are computed once for both.
        shared = head.precomputed(features) if type(head) is Fused else None
        vectors = {RULE + name: values for name, values in clip_vectors(features, shared).items()}
        given = {PRECOMPUTED + name: values for name, values in shared.items()} if shared else features
        support, query = embed_batch(head, machine, given, text)
    return support, query | vectors


def rule_vectors(queries: Embedding) -> Embedding:
    return {name.removeprefix(RULE): x.cpu() for name, x in queries.items() if name.startswith(RULE)}


@dataclass(frozen=True, kw_only=True, eq=False)
class Scorer:
    head: Head
    machine: Machine
    classes: Sequence[str]
    prototypes: Embedding
    """(N, ...)."""
    text: Tensor | None
    """(N, P, D): the classes' prompts."""
    rule: NoneRule

    @torch.no_grad()
    def score(self, queries: Embedding, *, always_label: bool) -> Scores:
        """The probabilities are computed on the CPU, since Apple's GPUs have no float64."""
        own = {name: x for name, x in queries.items() if not name.startswith(RULE)}
        logits = self.head.score(
            {name: x[None] for name, x in self.prototypes.items()},
            {
                name: self.machine.send(x.float() if x.is_floating_point() else x)[None]
                for name, x in own.items()
            },
            None if self.text is None else self.text[None],
        )
        probabilities = logits[0].cpu().double().softmax(-1)
        if not probabilities.isfinite().all():
            raise NotFiniteError("The head gave scores that are not finite. Check the run, or leave it out.")
        if always_label:
            return Scores(probabilities, torch.full_like(probabilities[:, 0], -torch.inf))
        return Scores(probabilities, self.rule(rule_vectors(queries), probabilities.argmax(1)))
