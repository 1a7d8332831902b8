"""The log-odds that a clip shows none of the classes.

There are three reasons to give no label: the clip looks unlike its best class (`looks`), no class leads as it
does for the examples (`lead`), or it is like an example of "none" (`examples`). The log-odds of each is
linear in the clip's statistics, and their odds add up. `benchmarks.none_of_these` fits the coefficients.
"""

import json
from collections.abc import Collection, Mapping, Sequence
from importlib.resources import files

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from fsar.jobs.predict.none.statistics import Examples
from fsar.jobs.predict.none.vectors import compare, with_rivals
from fsar.jobs.predict.ranges import evenly
from fsar.train.heads.base import Embedding

MAX_EXAMPLES, MAX_NONE_EXAMPLES = 32, 128
"""Of more examples of a class, or of "none", this many are used, since the regression takes cubic time."""

Coefficients = Mapping[str, Mapping[str, float]]
"""For each reason, the coefficient of each statistic."""


def coefficients_for(vectors: Collection[str]) -> Coefficients:
    """The first set of coefficients whose vectors, which its key lists, are all there."""
    shipped: dict[str, Coefficients] = json.loads(files(__package__).joinpath("rule.json").read_bytes())
    return next(each for needed, each in shipped.items() if {*needed.split()} <= {*vectors})


def log_odds(coefficients: Coefficients, statistics: Mapping[str, Tensor]) -> Tensor:
    reasons = {
        reason: torch.stack([factor * statistics[name] for name, factor in factors.items()]).sum(0)
        for reason, factors in coefficients.items()
    }
    reasons["examples"] = reasons["examples"] + statistics["has_none"].log()
    return torch.stack(list(reasons.values())).logsumexp(0)


class NoneRule:
    """The rule for one support set of N classes, on the CPU.

    `state` has the examples' `clip_vectors`, their `labels`, in which N means "none", and their `recordings`.
    With a `clip` vector it has `rival_text` (R, D), and `name_text` (N, D) if the class names are used.
    """

    def __init__(self, state: Mapping[str, Tensor], classes: int, coefficients: Coefficients) -> None:
        self.state, self.coefficients = state, coefficients
        labels, vectors = state["labels"], self._described(state)
        members = one_hot(labels).float()
        self._vectors = vectors
        self._examples = Examples(
            cosines=compare(vectors, vectors)[None],
            members=members[None],
            recordings=state["recordings"][None],
            vectors={name: values[None] for name, values in vectors.items()},
            has_all_cues="gait" in vectors,
            has_none=members.shape[1] > classes,
        )

    @classmethod
    def of(cls, clips: Embedding, members: Sequence[Sequence[int]], text: Embedding) -> "NoneRule":
        """`members` lists the `clips` of each class, and last those of "none", which may be empty."""
        limits = [*[MAX_EXAMPLES] * (len(members) - 1), MAX_NONE_EXAMPLES]
        kept = [
            (clip, label)
            for label, (each, limit) in enumerate(zip(members, limits, strict=True))
            for clip in evenly(each, limit)
        ]
        rows, labels = torch.tensor(kept).T
        state = {name: x[rows] for name, x in clips.items()} | text | {"labels": labels}
        return cls(state, len(members) - 1, coefficients_for(state))

    def __call__(self, clips: Embedding, best: Tensor) -> Tensor:
        """The log-odds (Q,) for the `clip_vectors` of Q clips, whose most likely classes are `best` (Q,)."""
        vectors = self._described(clips)
        statistics = self._examples.statistics(
            compare(vectors, self._vectors)[None], {name: x[None] for name, x in vectors.items()}, best[None]
        )
        return log_odds(self.coefficients, statistics)[0].double()

    def _described(self, clips: Mapping[str, Tensor]) -> Embedding:
        vectors = {name: x.float() for name, x in clips.items() if not name.endswith("_text")}
        if "rival_text" not in self.state:
            return vectors
        return with_rivals(vectors, self.state["rival_text"].float(), self.state.get("name_text"))
