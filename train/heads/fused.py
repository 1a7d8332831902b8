"""The default method: Trokens' trajectory tokens and MVP-Shot's velocity levels in one model."""

from dataclasses import dataclass

from torch import Tensor, nn

from fsar.train.heads.base import Embedding, Features, Inputs
from fsar.train.heads.clip_head import ClipHead, ClipSettings
from fsar.train.parts.layers import zeroed
from fsar.train.parts.matching import bi_mhm, mvfa, unit
from fsar.train.parts.psti import PSTI, VelocitySettings
from fsar.train.parts.trajectory import TrajectoryEncoder, TrajectorySettings


@dataclass(frozen=True, kw_only=True)
class FusedSettings(ClipSettings, TrajectorySettings, VelocitySettings):
    width: int | None = 64
    heads: int = 2


class Fused(ClipHead):
    Settings = FusedSettings
    needs_training = False

    def __init__(self, settings: FusedSettings, inputs: Inputs) -> None:
        super().__init__(settings, inputs)
        self.encoder = TrajectoryEncoder(settings, inputs.shapes)
        self.join = zeroed(nn.Linear(self.encoder.width, self.clip_width))
        self.psti = PSTI(settings, self.clip_width, settings.heads)

    @classmethod
    def reads(cls, settings: FusedSettings) -> tuple[str, ...]:
        return ("patches", "tracks", "visible", *super().reads(settings))

    def encode(self, features: Features) -> Embedding:
        return {
            "frames": unit(super().encode(features)["frames"]) + self.join(self.encoder(features)[0].mean(2))
        }

    def as_support(self, encoded: Embedding, text: Tensor | None) -> Embedding:
        levels = self.psti(encoded["frames"], None if text is None else unit(text).mean(1))
        return {f"level{n}": levels[n - 1] for n in self.settings.matched()}

    def as_query(self, encoded: Embedding) -> Embedding:
        return self.as_support(encoded, None)

    def score(self, prototypes: Embedding, query: Embedding, text: Tensor | None) -> Tensor:
        return -mvfa(query, prototypes, {f"level{n}": a for n, a in self.settings.matched().items()}, bi_mhm)
