"""MVP-Shot (Qu et al., 2024): multi-velocity progressive alignment."""

from dataclasses import dataclass
from typing import Annotated

from torch import Tensor

from fsar.settings import Range
from fsar.train.heads.base import Embedding, Inputs
from fsar.train.heads.clip_head import NameLossHead, NameLossSettings
from fsar.train.heads.frame_matching import MatchingSettings
from fsar.train.parts.matching import Match, frame_distances
from fsar.train.parts.psti import PSTI, VelocitySettings, pooled_levels


@dataclass(frozen=True, kw_only=True)
class MvpShotSettings(NameLossSettings, VelocitySettings, MatchingSettings):
    """The defaults give the paper's full model."""

    heads: Annotated[int, Range(1)] = 8
    text_loss: float = 0.0
    """The paper trains with the episode's loss only."""


class MvpShot(NameLossHead):
    """PSTI gives CLIP's frames at three velocities, and MVFA matches them at each."""

    Settings = MvpShotSettings

    def __init__(self, settings: MvpShotSettings, inputs: Inputs) -> None:
        super().__init__(settings, inputs)
        self.psti = PSTI(settings, self.clip_width, settings.heads) if settings.psti else None
        self.alpha = {f"level{n}": alpha for n, alpha in settings.matched().items()}

    @classmethod
    def reads(cls, settings: MvpShotSettings) -> tuple[str, ...]:
        in_psti = settings.psti and settings.interaction != "single-modal"
        in_loss = settings.tune_clip and settings.text_loss > 0
        return tuple(name for name in super().reads(settings) if name != "text" or in_psti or in_loss)

    def as_support(self, encoded: Embedding, text: Tensor | None) -> Embedding:
        frames, matched = encoded["frames"], self.settings.matched()
        levels = self.psti(frames, self.prompt(text)) if self.psti else pooled_levels(frames, max(matched))
        return {f"level{n}": levels[n - 1] for n in matched}

    def as_query(self, encoded: Embedding) -> Embedding:
        return self.as_support(encoded, None)

    def matches(
        self, prototypes: Embedding, query: Embedding, text: Tensor | None = None
    ) -> dict[str, Match]:
        metric = self.settings.distance()
        return {n: Match(frame_distances(query[n], prototypes[n]), metric, a) for n, a in self.alpha.items()}
