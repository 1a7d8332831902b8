"""A classifier's predictions, and its leave-one-out accuracy."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from fsar.stores.listing import Source

if TYPE_CHECKING:
    from torch import Tensor

_Z = 1.96


class Scores(NamedTuple):
    """What a classifier says of Q clips, in float64 on the CPU."""

    probabilities: "Tensor"
    """(Q, N): each class's probability, given that the clip shows one of the N classes."""
    none: "Tensor"
    """(Q,): the log-odds that the clip shows none of them. A clip above 0 gets no label."""

    def predictions(self, classes: Sequence[str], sources: Sequence[Source]) -> list["Prediction"]:
        return [
            Prediction(
                video=x.path, scores=dict(zip(classes, row, strict=True)), none=none, start=x.start, end=x.end
            )
            for x, row, none in zip(
                sources, self.probabilities.tolist(), self.none.sigmoid().tolist(), strict=True
            )
        ]


@dataclass(frozen=True, kw_only=True)
class Prediction:
    video: str
    """The path as it was given."""
    scores: dict[str, float]
    """Each class's probability, given that the clip shows one of them. They sum to 1."""
    none: float = 0.0
    """From 0 to 1, the evidence that it shows none of them. Above 0.5, there is no label."""
    start: float | None = None
    end: float | None = None
    """The window's times in seconds, or None for a whole video."""

    @property
    def label(self) -> str | None:
        """The most likely class, or None where no class fits."""
        return None if self.none > 0.5 else max(self.scores, key=self.scores.__getitem__)

    def to_json(self) -> dict[str, Any]:
        span = {} if self.start is None else {"start": self.start, "end": self.end}
        return {"video": self.video, **span, "label": self.label, "scores": self.scores}


@dataclass(frozen=True, kw_only=True)
class LeaveOneOut:
    """Each support clip, labelled by the clips of other recordings."""

    predictions: Sequence[tuple[str, Prediction]] = field(repr=False)
    """The true class and the answer, for each clip that could be left out."""
    untested: Sequence[str]
    """The classes that could not be tested, because they have only one recording."""
    recordings: Sequence[int] = field(default=(), repr=False)
    """The recording id of each prediction. If it is empty, each clip is a separate recording."""
    unrelated: Sequence[Prediction] = field(default=(), repr=False)
    """The answer for each example of "none". These do not count in the accuracy."""

    @property
    def correct(self) -> int:
        return sum(truth == prediction.label for truth, prediction in self.predictions)

    @property
    def accuracy(self) -> float | None:
        """In percent. None where no class has two recordings."""
        return 100 * self.correct / len(self.predictions) if self.predictions else None

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's 95% interval of the accuracy, in percent, which is valid even for few clips.

        A class's clips of one recording are right or wrong together, so they count as one trial. Unequal
        groups are handled with Kish's effective sample size.
        """
        clips, sizes = len(self.predictions), self._group_sizes()
        weight = clips / max(sum(size**2 for size in sizes), 1)
        count, correct = weight * clips, weight * self.correct
        spread = _Z * (correct * (count - correct) / max(count, 1) + _Z**2 / 4) ** 0.5
        low, high = (100 * (correct + _Z**2 / 2 + side * spread) / (count + _Z**2) for side in (-1, 1))
        return max(0.0, low), min(100.0, high)

    def _group_sizes(self) -> list[int]:
        recordings = self.recordings or range(len(self.predictions))
        return list(Counter(zip((truth for truth, _ in self.predictions), recordings, strict=True)).values())

    def __str__(self) -> str:
        if self.accuracy is None:
            return (
                "There is no leave-one-out accuracy: it needs a class with clips of at least two recordings. "
                "Copies, clips in one subfolder, and clips that look nearly the same count as one recording."
            )
        low, high = self.interval
        chance = 100 / max(len(self.predictions[0][1].scores), 2)
        rejected = sum(prediction.label is None for _, prediction in self.predictions)
        without = f" {rejected} got no label, which counts as wrong." if rejected else ""
        if self.unrelated:
            labelled = sum(prediction.label is not None for prediction in self.unrelated)
            without += f" Examples of none that got a label: {labelled} of {len(self.unrelated)}."
        untested = (
            f" Not tested, having one recording each: {', '.join(self.untested)}." if self.untested else ""
        )
        groups = len(self._group_sizes())
        grouped = f", in {groups} groups by recording" if groups < len(self.predictions) else ""
        return (
            f"Leave-one-out accuracy on the support set: {self.accuracy:.1f}% ({self.correct} of "
            f"{len(self.predictions)} clips{grouped}; 95% interval {low:.0f} to {high:.0f}%; "
            f"chance {chance:.0f}%).{without}{untested}"
        )
