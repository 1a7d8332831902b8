"""Class names as evidence, and how far an episode's own support set says that they can be trusted."""

import torch
from torch import Tensor

from fsar.train.parts.matching import unit
from fsar.train.parts.precision import full_precision

SPREAD = (0.05, 0.09)
"""The variance of the names' unit embeddings, from no trust to full. CLIP gives names that differ only in a
number or a letter 0.02 to 0.05, and names of actions 0.1 to 0.2."""
AGREEMENT = (0.0, 1.5)
"""The supports' mean fit to their own names, over the root mean square of their fits to all, likewise."""


def name_vectors(text: Tensor) -> Tensor:
    """The unit mean of each class's prompts: (..., P, D) to (..., D)."""
    return unit(unit(text).mean(-2))


class Names:
    """An episode's prompts (E, N, P, D), beside the mean CLIP frame (E, N, D) of each class's supports."""

    def __init__(self, text: Tensor, supports: Tensor, *, gated: bool) -> None:
        names = name_vectors(text)
        self._names = names - names.mean(1, keepdim=True)
        self._centre = supports.mean(1, keepdim=True)
        self.trust = (self._trust(supports) if gated else supports.new_ones(len(supports)))[:, None, None]
        """From 0 to 1, (E, 1, 1)."""

    def fits(self, videos: Tensor) -> Tensor:
        """How far mean frames (E, Q, D) lie from the supports' mean towards each name: (E, Q, N)."""
        with full_precision(videos):
            return (videos - self._centre) @ unit(self._names).mT

    @torch.no_grad()
    def _trust(self, supports: Tensor) -> Tensor:
        """Whether the names differ in meaning, and fit their own classes' supports."""
        spread = self._names.square().sum((1, 2)) / max(supports.shape[1] - 1, 1)
        fits = self.fits(supports)
        agreement = fits.diagonal(dim1=1, dim2=2).mean(1) / fits.square().mean((1, 2)).sqrt().clamp_min(1e-6)
        return _ramp(spread, *SPREAD) * _ramp(agreement, *AGREEMENT)


def _ramp(x: Tensor, low: float, high: float) -> Tensor:
    return ((x - low) / (high - low)).clamp(0, 1)
