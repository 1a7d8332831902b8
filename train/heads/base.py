"""The interface of a few-shot head, as training and evaluation use it.

Axes: V videos, T frames, M points, C patch channels, D CLIP channels, P prompts a class,
E episodes, N ways, K shots, Q queries an episode.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from fsar.train.parts.matching import Match, mvfa
from fsar.train.parts.precision import full_precision
from fsar.train.parts.settings import HeadSettings

Features = Mapping[str, Tensor]
"""Cached arrays by name, as stored, for V videos: `patches` (V, T, H, W, C), `tracks` (V, T, M, 2),
`visible` (V, T, M), `cluster` (V, M), `frames` (V, T, D) and `tokens` (V, T, ...).
Other layers' arrays are named KIND/ARRAY, such as `video/tokens`."""

PRECOMPUTED = "precomputed/"
"""Starts the names of those `Features` that are stored results of `Head.precompute`."""

Embedding = dict[str, Tensor]
"""What a head keeps of each video: small tensors that share their leading axes."""

PoolScorer = Callable[[Tensor, Tensor, Tensor], Tensor]
"""From the indices of classes (E, N), supports (E, N, K) and queries (E, Q) to logits (E, Q, N)."""


@dataclass(frozen=True, kw_only=True)
class Inputs:
    """The features that a head is built for."""

    shapes: Mapping[str, tuple[int, ...]]
    """One video's shape for each array that the head reads."""
    layers: Mapping[str, Mapping[str, Any]]
    """The settings of the layers that it reads, by kind, such as `appearance` or `clip`."""
    train_classes: int


class Head(nn.Module):
    """A few-shot classifier, in the steps that let evaluation embed each video once.

    Every step before `score` treats each video alone, and `score` treats each query alone.
    """

    Settings: ClassVar[type[HeadSettings]] = HeadSettings
    trainable: ClassVar[bool] = True
    """Whether it has anything to train."""
    needs_training: ClassVar[bool] = True
    """False where it can score as built, with no run and no call of `calibrate`."""
    train_ways: ClassVar[int] = 5
    """The classes of a training episode, if the data has as many and `ways` is not set."""
    training_defaults: ClassVar[Mapping[str, Any]] = {}
    """Its own defaults for settings of training, such as `rate`."""

    def __init__(self, settings: Any, inputs: Inputs) -> None:
        super().__init__()
        self.settings = settings

    @classmethod
    def reads(cls, settings: Any) -> tuple[str, ...]:
        """The names of the `Features` that it reads, and `text` if it needs class prompts."""
        raise NotImplementedError

    @classmethod
    def requires(cls, settings: Any) -> dict[str, dict[str, Any]]:
        """The values that settings of the cache's layers must have, by kind of layer."""
        return {}

    @classmethod
    def choose_version(
        cls, values: Mapping[str, Any], kinds: Collection[str] | None
    ) -> tuple[type["Head"], Mapping[str, Any]]:
        """Return the head class and settings to use on a cache that has these kinds of layer."""
        return cls, values

    @property
    def uses_class_names(self) -> bool:
        """Whether a score can depend on the names of the episode's classes."""
        return "text" in self.reads(self.settings)

    def pretrained_parameters(self) -> Iterator[nn.Parameter]:
        """Those of its parameters that come from a backbone, and so need a lower learning rate."""
        return iter(())

    def calibrate(self, videos: Iterable[Features], constant: Callable[[str], Tensor]) -> None:
        """Initialise the head from the training data, before the first step of training.

        `videos` lazily yields training batches, with `labels` (V,). `constant("text")` gives the training
        classes' prompts (classes, P, D), and `constant("tail")` the bytes of CLIP's last blocks.
        """

    def precompute(self, features: Features) -> Features:
        """The work on V videos that has no trained weights. A run does it once for each video and view.

        Return its results (V, ...) by name, and unchanged those of `features` that `encode` still reads. A
        run keeps nothing else. `encode` gets them all from `self.precomputed(features)`.

        Where training draws new points, it draws them in the unchanged arrays only. The results are those
        of the points that evaluation uses, so they should have no axis of points.
        """
        return features

    @torch.no_grad()
    def precomputed(self, features: Features) -> Features:
        """What `precompute` returns: as a run has stored it, or else computed now, in full precision."""
        if any(name.startswith(PRECOMPUTED) for name in features):
            return {name.removeprefix(PRECOMPUTED): value for name, value in features.items()}
        with full_precision(next(iter(features.values()))):
            return self.precompute(features)

    @classmethod
    def precomputes(cls) -> bool:
        """Whether `precompute` covers `encode`. A subclass that overrides only `encode` needs the arrays."""
        last = next(each for each in cls.__mro__ if vars(each).keys() & {"precompute", "encode"})
        return "precompute" in vars(last)

    def encode(self, features: Features) -> Embedding:
        """Embed V videos as (V, ...). This is the costly part, the same for supports and queries."""
        raise NotImplementedError

    def as_support(self, encoded: Embedding, text: Tensor | None) -> Embedding:
        """The embeddings of V videos as supports, given the prompts (V, P, D) of each one's own class."""
        return encoded

    def as_query(self, encoded: Embedding) -> Embedding:
        """The embeddings of V videos as queries, whose class is unknown."""
        return encoded

    def prototypes(self, support: Embedding) -> Embedding:
        """Combine each class's support embeddings into its prototype: (E, N, K, ...) to (E, N, ...)."""
        return {name: value.mean(2) for name, value in support.items()}

    def matches(
        self, prototypes: Embedding, query: Embedding, text: Tensor | None = None
    ) -> dict[str, Match]:
        """Each frame-by-frame comparison that `score` makes, by name."""
        return {}

    def score(self, prototypes: Embedding, query: Embedding, text: Tensor | None) -> Tensor:
        """Logits (E, Q, N) of queries (E, Q, ...), given the episode's class prompts (E, N, P, D).

        By default they are minus the summed distances of its `matches`.
        """
        if matches := self.matches(prototypes, query, text):
            return -mvfa(matches.values())
        raise NotImplementedError

    def pool_scorer(self, support: Embedding, query: Embedding, text: Tensor | None) -> PoolScorer | None:
        """Optionally return a function that scores many episodes of the same V videos faster than `score`."""
        return None

    def auxiliary_loss(self, encoded: Embedding, labels: Tensor, text: Tensor | None) -> Tensor | None:
        """A weighted loss over all training classes, whose prompts are `text`, for V labelled videos."""
        return None
