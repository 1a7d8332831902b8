"""CLIP-FSAR (Wang et al., IJCV 2023): prototypes modulated by their class names."""

from dataclasses import dataclass
from typing import Annotated, Literal

import torch
from torch import Tensor, nn

from fsar.settings import Range
from fsar.train.heads.base import Embedding, Inputs
from fsar.train.heads.clip_head import NameLossHead, NameLossSettings
from fsar.train.heads.frame_matching import FrameMatching, MatchingSettings
from fsar.train.parts.settings import VersionSettings
from fsar.train.parts.transformer import FeedForward, SelfAttention


@dataclass(frozen=True, kw_only=True)
class ClipFsarSettings(NameLossSettings, MatchingSettings, VersionSettings):
    """The defaults are those of the released model."""

    heads: Annotated[int, Range(1)] = 8
    dropout: float = 0.2
    """After the attention. The feed-forward layer has a quarter of it."""
    merge: Literal["before", "after"] = "before"
    """Whether a class's supports are averaged before the transformer layer or after it."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.expect("dropout", 0 <= self.dropout < 1, "at least 0 and less than 1")


class ClipFsar(NameLossHead, FrameMatching):
    """One transformer layer over the frames, which for a support also sees its class's text token."""

    Settings = ClipFsarSettings

    def __init__(self, settings: ClipFsarSettings, inputs: Inputs) -> None:
        super().__init__(settings, inputs)
        width = self.clip_width
        self.cosine_epsilon = settings.cosine_epsilon
        attention = SelfAttention(width, settings.heads, qkv_bias=not settings.as_authors)
        self.attention = nn.Sequential(attention, nn.Dropout(settings.dropout))
        dropout = settings.dropout / 4 if settings.as_authors else 0.0
        self.feed_forward = FeedForward(width, 2048, norm=False, dropout=dropout)

    def _layer(self, tokens: Tensor) -> Tensor:
        tokens = tokens + self.attention(tokens)
        out: Tensor = tokens + self.feed_forward(tokens)
        return out

    def _modulate(self, tokens: Tensor) -> Tensor:
        """A support's tokens (..., T or T + 1, D) through the layer, without the text token."""
        out = self._layer(tokens)
        return out[..., :-1, :] if self.uses_class_names else out

    def as_query(self, encoded: Embedding) -> Embedding:
        return {"frames": self._layer(encoded["frames"])}

    def as_support(self, encoded: Embedding, text: Tensor | None) -> Embedding:
        prompt = self.prompt(text)
        tokens = encoded["frames"] if prompt is None else torch.cat([encoded["frames"], prompt[:, None]], 1)
        before = {"tokens": tokens} if self.settings.merge == "before" else {}
        return {"frames": self._modulate(tokens), **before}

    def prototypes(self, support: Embedding) -> Embedding:
        if "tokens" in support and support["tokens"].shape[2] > 1:
            return {"frames": self._modulate(support["tokens"].mean(2))}
        return {"frames": support["frames"].mean(2)}
