"""From patches and tracks to Trokens' F_final: alignment, the two motion modules and the transformer."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Literal

import torch
from torch import Tensor, nn

from fsar.settings import Range
from fsar.train.parts.alignment import Alignment
from fsar.train.parts.motion import InterMotion, IntraMotion
from fsar.train.parts.settings import HeadSettings
from fsar.train.parts.space_time import ProseTransformer, ReleasedTransformer

CPU_BATCH = 2**21
"""Tokens × width in one pass on a CPU, where larger tensors cost more in page faults than they save."""


@dataclass(frozen=True, kw_only=True)
class TransformerSettings(HeadSettings):
    """The space-time transformer."""

    points: Annotated[int | None, Range(1)] = None
    """How many of the cached points to use; None for all."""
    block: Literal["released", "prose"] = "released"
    """`released` follows the authors' code, and `prose` their paper (parallel attention, one-layer FCs)."""
    depth: Annotated[int, Range(1)] = 1
    width: Annotated[int | None, Range(1)] = None
    """None: the number of channels of the patches."""
    heads: Annotated[int, Range(1)] = 8

    def __post_init__(self) -> None:
        super().__post_init__()
        self.expect("width", (self.width or 0) % self.heads == 0, f"a multiple of `heads` ({self.heads})")


@dataclass(frozen=True, kw_only=True)
class TrajectorySettings(TransformerSettings):
    """The transformer with Trokens' motion modules."""

    intra: bool = True
    inter: bool = True
    descriptor: Literal["hod", "displacement"] = "hod"
    """What the intra-motion module reads."""
    bins: Annotated[int, Range(2)] = 32
    delta: Annotated[int, Range(1)] = 1
    """The frames between the two ends of a displacement."""


class TrajectoryEncoder(nn.Module):
    """Trokens' Eqs. 1 and 2, then the transformer. Settings that name no motion modules give TATs."""

    def __init__(self, settings: TransformerSettings, shapes: Mapping[str, tuple[int, ...]]) -> None:
        super().__init__()
        frames, points, _ = shapes["tracks"]
        self.width = width = settings.width or shapes["patches"][-1]
        released = settings.block == "released"
        self.align = Alignment(shapes["patches"], width)
        self.intra = self.inter = None
        if isinstance(settings, TrajectorySettings):
            settings.expect("delta", settings.delta < frames, f"less than the {frames} cached frames")
            if settings.intra:
                bins = settings.bins if settings.descriptor == "hod" else None
                self.intra = IntraMotion(width, bins=bins, delta=settings.delta, mlp=released)
            if settings.inter:
                self.inter = InterMotion(width, points=points, mlp=released)
        transformer = ReleasedTransformer if released else ProseTransformer
        self.transformer = transformer(width, settings.heads, settings.depth)

    def forward(self, features: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
        """F_final (V, T, M, width) and the class token (V, width)."""
        tracks = features["tracks"]
        x = self.align(features["patches"], tracks)
        if self.intra:
            x = x + self.intra(tracks)
        if self.inter:
            x = x + self.inter(tracks, features["visible"])
        final, token = self.transformer(x)
        return final, token

    def per_frame(self, features: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
        """ReLU(F_final), averaged over the points to float32 (V, T, width), and the class token."""
        tracks = features["tracks"]
        videos, frames, points, _ = tracks.shape
        at_once = max(CPU_BATCH // (frames * points * self.width), 1) if tracks.is_cpu else videos
        pooled, tokens = [], []
        for start in range(0, videos, at_once):
            final, token = self({name: x[start : start + at_once] for name, x in features.items()})
            pooled.append(final.relu().mean(2, dtype=torch.float32))
            tokens.append(token)
        return torch.cat(pooled), torch.cat(tokens)
