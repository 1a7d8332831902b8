"""How alike videos are in each cue, and how well class names fit them. The classifier sees nothing else.

E episodes have S supports, Q queries and N classes each. C is the axis of `COMPARED`.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor

from fsar.train.heads.base import Embedding
from fsar.train.parts.matching import unit

COMPARED = ("clip", "dino", "change", "speed", "path", "gait", "mirrored", "scene")


class NameFits(NamedTuple):
    supports: Tensor
    """(E, S, N): the cosine of each video's `clip` vector with each name."""
    queries: Tensor
    """(E, Q, N): the same for the queries."""
    between: Tensor
    """(E, N, N): the cosines of the names with each other."""
    prompt_variance: Tensor
    """(E, N): the variance among each name's prompts."""


@dataclass(frozen=True)
class Similarities:
    supports: Tensor
    """(E, C, S, S): the cosines of the supports with each other."""
    queries: Tensor
    """(E, C, Q, S): the cosines of the queries with the supports."""
    members: Tensor
    """(E, S, N): 1 where a support is of a class. A row of zeros is padding. Every class has a support."""
    spread: Tensor
    """(E, S): the variance among each support's patches, as a share of their mean square."""
    names: NameFits | None = None

    @classmethod
    def of(cls, supports: Embedding, queries: Embedding, members: Tensor, text: Tensor | None) -> Self:
        """From the cue vectors of supports (E, S, ...) and queries (E, Q, ...), and prompts (E, N, P, D)."""
        fits = None
        if text is not None:
            names, prompt_variance = name_vectors(text)
            fits = NameFits(
                supports["clip"] @ names.mT, queries["clip"] @ names.mT, names @ names.mT, prompt_variance
            )
        return cls(cosines(supports, supports), cosines(queries, supports), members, supports["spread"], fits)


@dataclass(frozen=True)
class SimilarityTable:
    """V videos compared once with each other and with all names, so that an episode only looks them up."""

    cosines: Tensor
    """(C, V, V)."""
    spread: Tensor
    names: NameFits | None
    """Without the axis E, and with every video both as a support and as a query."""

    @classmethod
    def of(cls, videos: Embedding, text: Tensor | None) -> Self:
        fits = None
        if text is not None:
            names, prompt_variance = name_vectors(text)
            each = videos["clip"] @ names.T
            fits = NameFits(each, each, names @ names.T, prompt_variance)
        return cls(cosines(videos, videos), videos["spread"], fits)

    def episodes(self, supports: Tensor, queries: Tensor, members: Tensor, classes: Tensor) -> Similarities:
        """The episodes with these indices of supports (E, S), queries (E, Q) and names (E, N)."""

        def look_up(table: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
            index = rows[:, :, None] * table.shape[-1] + columns[:, None]
            found = table.flatten(-2).index_select(-1, index.flatten())
            return found.view(*table.shape[:-2], *index.shape)

        among, across = (
            look_up(self.cosines, rows, supports).transpose(0, 1) for rows in (supports, queries)
        )
        fits = None
        if names := self.names:
            tables = (names.supports, supports), (names.queries, queries), (names.between, classes)
            fits = NameFits._make(
                [*(look_up(*each, classes) for each in tables), names.prompt_variance[classes]]
            )
        return Similarities(among, across, members, self.spread[supports], fits)


def cosines(a: Embedding, b: Embedding) -> Tensor:
    """Of videos (..., A, width) with videos (..., B, width): (..., C, A, B)."""
    return torch.stack([a["gait" if cue == "mirrored" else cue] @ b[cue].mT for cue in COMPARED], -3)


def name_vectors(text: Tensor) -> tuple[Tensor, Tensor]:
    """Of prompts (..., P, D): the unit mean (..., D) of each name's, and the variance (...) among them."""
    means = unit(text).mean(-2)
    return unit(means), 1 - means.square().sum(-1)
