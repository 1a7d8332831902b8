"""The result of an evaluation, and of a comparison of two on the same episodes."""

from dataclasses import asdict, dataclass, field
from typing import Any, Self


@dataclass(frozen=True, kw_only=True)
class Score:
    method: str
    version: int = 1
    """The version of the method. Only `fused` has a second."""
    split: str
    ways: int
    shots: int
    episodes: int
    accuracy: float
    """In percent."""
    ci95: float
    """Half the width of the 95% interval over episodes, in points."""
    uses_class_names: bool
    videos: int
    coverage: float
    """The share of the official split's videos that were scored, from 0 to 1."""
    seed: int
    parameters: int
    """The number of trainable parameters."""
    flops: int
    """The head's floating-point operations for one query video."""
    seen_classes: int
    """How many of the classes share their name or a video with a training class of the head."""
    one_recording: bool = False
    """Whether every class is cut from one file, so that the score holds for that recording only."""
    classes: list[str] = field(repr=False)
    confusion: list[list[int]] = field(repr=False)
    """The confusion matrix, with true classes as rows and predicted ones as columns."""

    @property
    def by_class(self) -> dict[str, float]:
        """The accuracy in percent of each class that was in an episode."""
        rows = enumerate(zip(self.classes, self.confusion, strict=True))
        return {name: 100 * row[index] / sum(row) for index, (name, row) in rows if any(row)}

    def to_json(self, *, by_class: bool = False) -> dict[str, Any]:
        values = {key: value for key, value in vars(self).items() if key not in ("classes", "confusion")}
        if by_class:
            values |= {"by_class": self.by_class, "classes": self.classes, "confusion": self.confusion}
        return values

    @classmethod
    def from_json(cls, value: dict[str, Any]) -> Self:
        """The inverse of `to_json(by_class=True)`."""
        return cls(**{key: each for key, each in value.items() if key != "by_class"})

    def __str__(self) -> str:
        return (
            f"{self.method}, {self.split}, {self.ways}-way {self.shots}-shot: "
            f"{self.accuracy:.2f} ± {self.ci95:.2f} % ({self.episodes:,} episodes, {self.videos:,} videos, "
            f"coverage {percent(self.coverage)}, class names {'' if self.uses_class_names else 'not '}used"
            + (")" if self.version == 1 else f", version {self.version})")
        )


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """Two scores on the same episodes."""

    a: Score
    b: Score
    difference: float
    """The accuracy of `a` minus that of `b`, in points."""
    ci95: float
    """Half the width of the paired 95% interval of the difference."""

    def to_json(self) -> dict[str, Any]:
        protocol = {key: getattr(self.a, key) for key in ("split", "ways", "shots", "episodes")}
        return protocol | asdict(self) | {"a": self.a.to_json(), "b": self.b.to_json()}


def percent(share: float) -> str:
    """Format a share in percent, and never round it up to 100%."""
    return "100%" if share == 1 else f"{min(share, 0.999) if share < 1 else share:.1%}"
