"""Class names as evidence, and how far an episode's own support set says that they can be trusted."""

import torch
from torch import Tensor

from fsar.train.heads.fused.similarities import name_vectors
from fsar.train.parts.matching import unit
from fsar.train.parts.precision import full_precision

SPREAD = (0.035, 0.07)
"""The variance of the names' unit embeddings, from no trust to full. CLIP gives names that differ only in a
number or a letter under 0.03, a pair of opposites about 0.06, and five actions 0.09 or more."""
AGREEMENT = (0.0, 1.5)
"""The supports' mean fit to their own names, over the root mean square of their fits to all, likewise."""
OFFSET = 0.2
"""The share of its supports' own fit that a name must beat. CLIP knows some names better than others."""


class Names:
    """An episode's prompts (E, N, P, D), beside the mean CLIP frame (E, N, D) of each class's supports."""

    def __init__(self, text: Tensor, supports: Tensor, *, gated: bool, offset: bool) -> None:
        names = name_vectors(text)[0]
        self._names = names - names.mean(1, keepdim=True)
        self._centre = supports.mean(1, keepdim=True)
        fits = self._fits(supports)
        self._offset = OFFSET * fits.diagonal(dim1=1, dim2=2)[:, None] if offset else 0.0
        self.trust = (self._trust(fits) if gated else fits.new_ones(len(fits)))[:, None, None]
        """From 0 to 1, (E, 1, 1)."""

    def evidence(self, queries: Tensor) -> Tensor:
        """What the names say for each class, of mean frames (E, Q, D): (E, Q, N)."""
        return self.trust * (self._fits(queries) - self._offset)

    def _fits(self, videos: Tensor) -> Tensor:
        """How far mean frames (E, Q, D) lie from the supports' mean towards each name: (E, Q, N)."""
        with full_precision(videos):
            return (videos - self._centre) @ unit(self._names).mT

    @torch.no_grad()
    def _trust(self, fits: Tensor) -> Tensor:
        """Whether the names differ in meaning, and fit their own classes' supports."""
        spread = self._names.square().sum((1, 2)) / max(fits.shape[1] - 1, 1)
        agreement = fits.diagonal(dim1=1, dim2=2).mean(1) / fits.square().mean((1, 2)).sqrt().clamp_min(1e-6)
        return _ramp(spread, *SPREAD) * _ramp(agreement, *AGREEMENT)


def _ramp(x: Tensor, low: float, high: float) -> Tensor:
    return ((x - low) / (high - low)).clamp(0, 1)
