"""Video-Freeze: the mean token of each time step of a frozen video encoder, matched by Bi-MHM."""

import torch

from fsar.train.heads.base import Embedding, Features
from fsar.train.heads.dino_freeze import DinoFreeze, DinoFreezeSettings


class VideoFreeze(DinoFreeze):
    """A baseline that uses the model of `fsar extract --video-model` with no training."""

    @classmethod
    def reads(cls, settings: DinoFreezeSettings) -> tuple[str, ...]:
        return ("video/tokens",)

    def encode(self, features: Features) -> Embedding:
        """(V, T', 4, 4, C) to (V, T', C)."""
        return {"frames": features["video/tokens"].mean((2, 3), dtype=torch.float32)}
