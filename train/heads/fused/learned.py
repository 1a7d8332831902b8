"""The trained part of `fused`: Trokens' trajectory tokens and CLIP's frames at MVP-Shot's velocities."""

from collections.abc import Mapping
from dataclasses import dataclass

from torch import Tensor, nn

from fsar.train.heads.base import Embedding, Features
from fsar.train.heads.fused.similarities import name_vectors
from fsar.train.parts.matching import unit
from fsar.train.parts.psti import PSTI, VelocitySettings, pooled_levels
from fsar.train.parts.trajectory import TrajectoryEncoder, TrajectorySettings


@dataclass(frozen=True, kw_only=True)
class LearnedSettings(TrajectorySettings, VelocitySettings):
    """Narrow by default: there is little to learn from, and a step stays cheap."""

    trajectory: bool = True
    """Without it, the space-time transformer and its motion modules are left out."""
    width: int | None = 64
    heads: int = 2


class LearnedCue(nn.Module):
    def __init__(
        self, settings: LearnedSettings, shapes: Mapping[str, tuple[int, ...]], clip_width: int, text: bool
    ) -> None:
        super().__init__()
        width = settings.width or shapes["patches"][-1]
        self.matched = tuple(settings.matched())
        self.trajectory = TrajectoryEncoder(settings, shapes) if settings.trajectory else None
        self.frames = nn.Linear(clip_width, width)
        self.psti = PSTI(settings, width, settings.heads) if settings.psti else None
        self.name = nn.Linear(clip_width, width) if text and self.psti and self.psti.takes_text else None

    def tokens(self, features: Features, frames: Tensor) -> Tensor:
        """One token a frame, (V, T, width), from CLIP's `frames` (V, T, D) and the trajectory tokens."""
        tokens: Tensor = self.frames(unit(frames) * frames.shape[-1] ** 0.5).float()
        return tokens + self.trajectory.per_frame(features)[0] if self.trajectory else tokens

    def levels(self, tokens: Tensor, text: Tensor | None = None) -> Embedding:
        """The tokens (V, T_n, width) of each matched level n, given a support's prompts (V, P, D) or none."""
        name = None
        if self.name and text is not None:
            name = self.name(name_vectors(text)[0] * text.shape[-1] ** 0.5)
        levels = self.psti(tokens, name) if self.psti else pooled_levels(tokens, max(self.matched))
        return {f"level{n}": levels[n - 1] for n in self.matched}
