"""The base class of the heads that match one sequence of frame embeddings."""

from dataclasses import dataclass
from typing import Annotated

from torch import Tensor

from fsar.settings import Range
from fsar.train.heads.base import Embedding, Head
from fsar.train.parts.matching import Match, Metric, MetricName, frame_distances, metric_named
from fsar.train.parts.settings import HeadSettings


@dataclass(frozen=True, kw_only=True)
class MatchingSettings(HeadSettings):
    """How two sequences of frames are compared."""

    metric: MetricName = "otam"
    smoothing: Annotated[float, Range(0.001)] = 0.5
    """OTAM's λ."""

    def distance(self) -> Metric:
        """The metric, as a function of frame distances."""
        return metric_named(self.metric, self.smoothing)


class FrameMatching(Head):
    """Scores a query by minus the distance of its `frames` to each prototype's."""

    cosine_epsilon = 0.0

    def matches(
        self, prototypes: Embedding, query: Embedding, text: Tensor | None = None
    ) -> dict[str, Match]:
        d = frame_distances(query["frames"], prototypes["frames"], epsilon=self.cosine_epsilon)
        return {"frames": Match(d, self.settings.distance())}
