"""The trained part of `fused`: Trokens' transformer over what moves, then MVP-Shot's velocity levels."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Annotated

import torch
from torch import Tensor, nn

from fsar.settings import Range
from fsar.train.heads.base import Embedding, Features
from fsar.train.heads.fused.moving_parts import SLOTS, active_count, active_points, cell_motion
from fsar.train.heads.fused.similarities import name_vectors
from fsar.train.parts.matching import unit
from fsar.train.parts.psti import PSTI, VelocitySettings, pooled_levels
from fsar.train.parts.trajectory import TrajectoryEncoder, TrajectorySettings

Shapes = Mapping[str, tuple[int, ...]]


@dataclass(frozen=True, kw_only=True)
class NarrowSettings(TrajectorySettings, VelocitySettings):
    """The two papers' modules, narrow by default so that a step stays cheap."""

    trajectory: bool = True
    """Without it, the space-time transformer and all that it reads are left out."""
    width: int | None = 64
    heads: int = 2


@dataclass(frozen=True, kw_only=True)
class LearnedSettings(NarrowSettings):
    cells: bool = True
    """The transformer also gets a token for each cell of dense motion."""
    depth: Annotated[int, Range(0)] = 1
    """With 0, the same tokens are pooled without passing a block of the transformer."""


class MovingParts(nn.Module):
    """One space-time transformer over the cells of dense motion and the points that move most."""

    def __init__(self, settings: LearnedSettings, shapes: Shapes, width: int) -> None:
        super().__init__()
        (frames, points, _), (_, rows, columns, *histograms) = shapes["tracks"], shapes["flow"]
        self.encoder = TrajectoryEncoder(settings, {"tracks": (frames, active_count(points), 2)})
        self.encoder.start_motion_at_zero()
        self.look, self.place = nn.Linear(shapes["patches"][-1], width), nn.Linear(2, width)
        nn.init.normal_(self.look.weight, std=0.02)
        self.time = nn.Parameter(0.02 * torch.randn(frames, 1, width))
        self.from_points = nn.Linear(width, width)
        self.cells = rows * columns if settings.cells else 0
        if self.cells:
            inputs = SLOTS * math.prod(histograms)
            self.cell = nn.Sequential(nn.Linear(inputs, 2 * width), nn.GELU(), nn.Linear(2 * width, width))
            self.cell_place = nn.Parameter(0.2 * torch.randn(self.cells, width))
            self.from_cells = nn.Linear(self.cells * width, width)

    def precompute(self, features: Features) -> Embedding:
        found = active_points(features)
        return found | {"cells": cell_motion(features["flow"], len(self.time))} if self.cells else found

    def forward(self, features: Features) -> Tensor:
        """One token a frame, (V, T, width). The points have no order and are averaged; the cells have one."""
        tracks = features["point_tracks"]
        x = self.look(features["point_patches"].float()) + self.place(tracks)
        x = self.encoder.with_motion(x, tracks, features["point_visible"])
        if self.cells:
            x = torch.cat([self.cell(features["cells"]) + self.cell_place, x], 2)
        x = self.encoder.transformer(x + self.time)[0].relu()
        tokens: Tensor = self.from_points(x[:, :, self.cells :].mean(2))
        return tokens + self.from_cells(x[:, :, : self.cells].flatten(2)) if self.cells else tokens


class LearnedCue(nn.Module):
    def __init__(self, settings: LearnedSettings, shapes: Shapes, clip_width: int, text: bool) -> None:
        super().__init__()
        self.width = width = settings.width or shapes["patches"][-1]
        self.matched = tuple(settings.matched())
        self.parts = (
            MovingParts(replace(settings, width=width), shapes, width) if settings.trajectory else None
        )
        self.frames = nn.Linear(clip_width, width)
        nn.init.normal_(self.frames.weight, std=0.01)
        self.psti = PSTI(settings, width, settings.heads) if settings.psti else None
        self.name = nn.Linear(clip_width, width) if text and self.psti and self.psti.takes_text else None

    def precompute(self, features: Features) -> Embedding:
        return self.parts.precompute(features) if self.parts else {}

    def tokens(self, features: Features, frames: Tensor) -> Tensor:
        """One token a frame, (V, T, width), from CLIP's `frames` (V, T, D) and the `precompute`d features."""
        tokens: Tensor = self.frames(unit(frames) * frames.shape[-1] ** 0.5).float()
        return tokens + self.parts(features) if self.parts else tokens

    def levels(self, tokens: Tensor, text: Tensor | None = None) -> Embedding:
        """The tokens (V, T_n, width) of each matched level n, given a support's prompts (V, P, D) or none."""
        name = None
        if self.name and text is not None:
            name = self.name(name_vectors(text)[0] * text.shape[-1] ** 0.5)
        levels = self.psti(tokens, name) if self.psti else pooled_levels(tokens, max(self.matched))
        return {f"level{n}": levels[n - 1] for n in self.matched}
