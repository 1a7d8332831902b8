"""The trained part of `fused`: trajectory tokens and cues, joined and passed through the velocity levels."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm

from fsar.settings import Range
from fsar.train.heads.fused.learned import NarrowSettings
from fsar.train.parts.precision import full_precision
from fsar.train.parts.psti import PSTI, pooled_levels
from fsar.train.parts.trajectory import TrajectoryEncoder
from fsar.train.parts.transformer import zeroed


@dataclass(frozen=True, kw_only=True)
class CorrectionSettings(NarrowSettings):
    correction_gain: Annotated[float, Range(0)] = 1.0
    """Scales the corrections, and so how fast they grow. More fits, and overfits, sooner."""


class Corrections(nn.Module):
    """Gives each level a narrow state, from which layers that start at zero correct the cues."""

    def __init__(
        self,
        settings: CorrectionSettings,
        shapes: Mapping[str, tuple[int, ...]],
        cues: Mapping[str, int],
        text_width: int | None,
    ) -> None:
        super().__init__()
        width = settings.width or shapes["patches"][-1]
        self.levels, self.gain = tuple(settings.matched()), settings.correction_gain
        self.trajectory = TrajectoryEncoder(settings, shapes) if settings.trajectory else None
        self.join = nn.ModuleDict({cue: nn.Linear(size, width) for cue, size in cues.items()})
        self.psti = PSTI(settings, width, settings.heads) if settings.psti else None
        self.name = (
            nn.Linear(text_width, width) if text_width and self.psti and self.psti.takes_text else None
        )
        self.out = nn.ModuleDict({cue: zeroed(nn.Linear(width, n, bias=False)) for cue, n in cues.items()})

    def joined(self, features: Mapping[str, Tensor], cues: Mapping[str, Tensor]) -> Tensor:
        """One token a frame, (V, T, width), from the trajectory tokens and cues of length about 1."""
        terms = [join(cues[cue] * cues[cue].shape[-1] ** 0.5).float() for cue, join in self.join.items()]
        if self.trajectory:
            terms.append(self.trajectory.per_frame(features)[0])
        return torch.stack(terms).sum(0)

    def states(self, joined: Tensor, name: Tensor | None = None) -> dict[int, Tensor]:
        """The state (V, T_n, width) of each matched level n, given the unit class name (V, D) or none."""
        text = self.name(name * name.shape[-1] ** 0.5) if self.name and name is not None else None
        levels = self.psti(joined, text) if self.psti else pooled_levels(joined, max(self.levels))
        return {n: layer_norm(levels[n - 1].float(), joined.shape[-1:]) for n in self.levels}

    def corrected(self, cue: str, values: Tensor, state: Tensor) -> Tensor:
        """`values` (..., T_n, C) plus their correction, which learns equally fast for any C and width."""
        weight = self.out[cue].get_parameter("weight")
        scale = self.gain * weight.numel() ** -0.5
        with full_precision(values):
            rows = torch.addmm(values.flatten(0, -2), state.flatten(0, -2), weight.T, alpha=scale)
        return rows.view_as(values)
