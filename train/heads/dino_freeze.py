"""DINO-Freeze: each frame's mean DINOv2 patch, matched by Bi-MHM."""

from dataclasses import dataclass

import torch

from fsar.train.heads.base import Embedding, Features
from fsar.train.heads.frame_matching import FrameMatching, MatchingSettings
from fsar.train.parts.matching import MetricName


@dataclass(frozen=True, kw_only=True)
class DinoFreezeSettings(MatchingSettings):
    """The default metric is that of Trokens."""

    metric: MetricName = "bi-mhm"


class DinoFreeze(FrameMatching):
    """A baseline that uses Trokens' backbone with no tracks and no training."""

    Settings = DinoFreezeSettings
    trainable = needs_training = False

    @classmethod
    def reads(cls, settings: DinoFreezeSettings) -> tuple[str, ...]:
        return ("patches",)

    def encode(self, features: Features) -> Embedding:
        return {"frames": features["patches"].mean((2, 3), dtype=torch.float32)}
