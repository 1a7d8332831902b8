"""TATs (Kumar et al., ECCV 2024): trajectory-aligned tokens on a grid of points."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from fsar.train.heads.base import Embedding, Features, Head, Inputs
from fsar.train.parts.matching import Match, bi_mhm, frame_distances
from fsar.train.parts.settings import VersionSettings
from fsar.train.parts.trajectory import TrajectoryEncoder, TransformerSettings
from fsar.train.parts.transformer import initialise_as_vit


@dataclass(frozen=True, kw_only=True)
class TatsSettings(TransformerSettings, VersionSettings):
    """A grid is seeded in the first frame, so no point is ever masked."""


class Tats(Head):
    """The space-time transformer on aligned tokens, matched by Bi-MHM."""

    Settings = TatsSettings

    def __init__(self, settings: TatsSettings, inputs: Inputs) -> None:
        super().__init__(settings, inputs)
        self.encoder = TrajectoryEncoder(settings, inputs.shapes, as_authors=settings.as_authors)
        width = self.encoder.width
        hidden = [nn.Linear(width, width), nn.Tanh()] if settings.block == "released" else []
        self.classifier = nn.Sequential(*hidden, nn.Linear(width, inputs.train_classes))
        if settings.as_authors:
            initialise_as_vit(self.classifier)

    @classmethod
    def reads(cls, settings: Any) -> tuple[str, ...]:
        return ("patches", "tracks")

    @classmethod
    def requires(cls, settings: Any) -> dict[str, dict[str, Any]]:
        return {"motion": {"sampling": "grid"}}

    def encode(self, features: Features) -> Embedding:
        frames, token = self.encoder.per_frame(features)
        return {"frames": frames, "token": token}

    def as_support(self, encoded: Embedding, text: Tensor | None) -> Embedding:
        return self.as_query(encoded)

    def as_query(self, encoded: Embedding) -> Embedding:
        return {"frames": encoded["frames"]}

    def matches(
        self, prototypes: Embedding, query: Embedding, text: Tensor | None = None
    ) -> dict[str, Match]:
        """The distance of the contrastive term in Trokens' Eq. 3."""
        d = frame_distances(query["frames"], prototypes["frames"], epsilon=self.settings.cosine_epsilon)
        return {"frames": Match(d, bi_mhm)}

    def auxiliary_loss(self, encoded: Embedding, labels: Tensor, text: Tensor | None) -> Tensor:
        """L_CE(p_cls, y) of Trokens' Eq. 3."""
        return cross_entropy(self.classifier(encoded["token"]).float(), labels, label_smoothing=0.1)
