"""CLIP-Freeze: frozen CLIP frame embeddings, matched by OTAM."""

from fsar.train.heads.base import Embedding, Features
from fsar.train.heads.frame_matching import FrameMatching, MatchingSettings


class ClipFreeze(FrameMatching):
    """The untrained baseline of CLIP-FSAR and MVP-Shot."""

    Settings = MatchingSettings
    trainable = needs_training = False

    @classmethod
    def reads(cls, settings: MatchingSettings) -> tuple[str, ...]:
        return ("frames",)

    def encode(self, features: Features) -> Embedding:
        return {"frames": features["frames"].float()}
