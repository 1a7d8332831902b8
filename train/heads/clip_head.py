"""Base classes of the trained heads that read CLIP's frames, frozen or fine-tuned, and class names."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Annotated, Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from fsar.settings import Range
from fsar.train.heads.base import Embedding, Features, Head, Inputs
from fsar.train.parts.clip_tail import ClipTail
from fsar.train.parts.matching import cosines
from fsar.train.parts.settings import HeadSettings


@dataclass(frozen=True, kw_only=True)
class ClipSettings(HeadSettings):
    """Whether class names are used, and whether CLIP is fine-tuned."""

    text: bool = True
    """Use the class names."""
    tune_clip: bool = False
    """Train the last blocks of the visual tower, from the cache's `tokens` layer."""


@dataclass(frozen=True, kw_only=True)
class NameLossSettings(ClipSettings):
    """With CLIP-FSAR's video-text loss."""

    text_loss: Annotated[float, Range(0)] = 1.5
    """The weight w of the video-text loss. It has an effect only with `tune_clip`."""


class ClipHead(Head):
    """Encodes a video as its CLIP `frames` (V, T, D)."""

    def __init__(self, settings: ClipSettings, inputs: Inputs) -> None:
        super().__init__(settings, inputs)
        self.tail = ClipTail(inputs.layers["tokens"]) if settings.tune_clip else None
        self.clip_width = self.tail.width if self.tail else inputs.shapes["frames"][-1]

    @classmethod
    def reads(cls, settings: Any) -> tuple[str, ...]:
        return ("tokens" if settings.tune_clip else "frames", *(["text"] if settings.text else []))

    def pretrained_parameters(self) -> Iterator[nn.Parameter]:
        return self.tail.parameters() if self.tail else iter(())

    def calibrate(self, videos: Iterable[Features], constant: Callable[[str], Tensor]) -> None:
        if self.tail:
            self.tail.load(constant("tail"))

    def encode(self, features: Features) -> Embedding:
        return {"frames": self.tail(features["tokens"]) if self.tail else features["frames"].float()}


class NameLossHead(ClipHead):
    """Adds w × the cross-entropy of the mean frame against the names of all training classes."""

    cosine_epsilon = 0.0

    def __init__(self, settings: NameLossSettings, inputs: Inputs) -> None:
        super().__init__(settings, inputs)
        wanted = settings.tune_clip and settings.text_loss and self.uses_class_names
        self.scale = nn.Parameter(torch.ones(())) if wanted else None

    def auxiliary_loss(self, encoded: Embedding, labels: Tensor, text: Tensor | None) -> Tensor | None:
        if self.scale is None or text is None:
            return None
        weight: float = self.settings.text_loss
        similar = cosines(encoded["frames"].mean(1), text[:, 0], epsilon=self.cosine_epsilon)
        return weight * cross_entropy(self.scale * similar, labels)

    def prompt(self, text: Tensor | None) -> Tensor | None:
        """The papers' prompt, "a photo of {name}", of (V, P, D), if names are used: (V, D)."""
        return text[:, 0].float() if text is not None and self.uses_class_names else None
