"""Zero-shot CLIP: the query against the episode's class names. The support videos are not used."""

from torch import Tensor

from fsar.train.heads.base import Embedding, Features, Head
from fsar.train.parts.matching import cosines, unit
from fsar.train.parts.settings import HeadSettings

LOGIT_SCALE = 100  # where CLIP's own training left it


class ClipZeroShot(Head):
    """The cosine of the mean frame with "a photo of {name}"."""

    trainable = needs_training = False

    @classmethod
    def reads(cls, settings: HeadSettings) -> tuple[str, ...]:
        return ("frames", "text")

    def encode(self, features: Features) -> Embedding:
        return {"video": unit(features["frames"]).mean(1)}

    def score(self, prototypes: Embedding, query: Embedding, text: Tensor | None) -> Tensor:
        assert text is not None
        return LOGIT_SCALE * cosines(query["video"], text[:, :, 0])
