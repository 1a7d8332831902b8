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
from fsar.train.parts.transformer import initialise_as_vit

CPU_BATCH = 2**21
"""Tokens × width in one pass on a CPU, where larger tensors cost more in page faults than they save."""
MOTION_WIDTH = 128
"""The default width where there are no patches to take it from."""


@dataclass(frozen=True, kw_only=True)
class TransformerSettings(HeadSettings):
    """The space-time transformer."""

    points: Annotated[int | None, Range(1)] = None
    """How many of the cached points to use; None for all."""
    block: Literal["released", "prose"] = "released"
    """`released` follows the authors' code, and `prose` their paper (parallel attention, one-layer FCs)."""
    depth: Annotated[int, Range(1)] = 1
    width: Annotated[int | None, Range(1)] = None
    """None: the number of channels of the patches, or `MOTION_WIDTH` without them."""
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
    """Trokens' Eqs. 1 and 2, then the transformer. Settings that name no motion modules give TATs.

    It aligns `patches` if `shapes` has them, and hides points before their `seed_frame` if it has that. With
    `as_authors`, the alignment, the LayerNorms' ε and the initial weights are those of the released code.
    """

    def __init__(
        self,
        settings: TransformerSettings,
        shapes: Mapping[str, tuple[int, ...]],
        *,
        as_authors: bool = False,
    ) -> None:
        super().__init__()
        frames, points, _ = shapes["tracks"]
        patches, self.masks_points = shapes.get("patches"), "seed_frame" in shapes
        self.width = width = settings.width or (patches[-1] if patches else MOTION_WIDTH)
        released = settings.block == "released"
        self.align = Alignment(patches, width, align_corners=as_authors) if patches else None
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
        if as_authors:
            self._initialise_as_authors()

    def _initialise_as_authors(self) -> None:
        """The motion modules keep torch's defaults. The embeddings are Xavier's for a shape (1, L, width)."""
        initialise_as_vit(self.transformer)
        for norm in self.transformer.modules():
            if isinstance(norm, nn.LayerNorm):
                norm.eps = 1e-6
        embeddings = [self.align.space.weight, self.align.time] if self.align else []
        for each in (self.transformer.token, *embeddings):
            nn.init.xavier_uniform_(each.detach().view(1, -1, self.width))

    def start_motion_at_zero(self) -> None:
        """Replace the authors' initial weights of the motion modules by ones that learn from fewer videos.

        Random biases are far larger than a step's length, so they are zeroed. The inter-motion module first
        sees mostly where the points were sampled, by which a head memorises its training videos. So its
        output starts at zero, unless it is the only input.
        """
        for module in filter(None, (self.intra, self.inter)):
            for layer in filter(None, (module.fc, module.out)):
                nn.init.zeros_(layer.bias)
        if self.inter and (self.align or self.intra):
            for weight in (self.inter.norm if self.inter.out else self.inter.fc).parameters():
                nn.init.zeros_(weight)

    def with_motion(self, x: Tensor, tracks: Tensor, visible: Tensor | None) -> Tensor:
        """Eq. 2: add the motion modules' outputs to the tokens (V, T, M, width)."""
        if self.intra:
            x = x + self.intra(tracks)
        return x + self.inter(tracks, visible) if self.inter else x

    def forward(self, features: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
        """F_final (V, T, M, width) and the class token (V, width)."""
        tracks = features["tracks"]
        x = self.align(features["patches"], tracks) if self.align else tracks.new_zeros(())
        x = self.with_motion(x, tracks, features.get("visible"))
        frames = torch.arange(tracks.shape[1], device=tracks.device)[:, None]
        keys = frames >= features["seed_frame"][:, None] if self.masks_points else None
        final, token = self.transformer(x, keys)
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
