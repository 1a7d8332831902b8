"""Score a head on the validation classes, and judge whether training has gained more than chance could.

Axes: W validated weights, S numbers of shots, V validation clips, C their classes.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fsar.train.data.episodes import Indices
from fsar.train.data.loader import VideoLoader
from fsar.train.evaluation.scoring import embed, mean_with_interval, score_episodes
from fsar.train.fit.plan import Plan
from fsar.train.heads.base import Head

FALSE_WINS = 0.05
ROTATIONS = 20_000
MAX_LOSS = 0.5
"""The points that trained weights may lose at one number of shots, whatever they gain at another."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Validation:
    values: dict[str, float]
    """The points for the run's curves. Accuracy and loss are means over the numbers of shots."""
    answers: Indices
    """(2, S, V): how often each clip was classified correctly, and how often it was a query."""


def validate(head: Head, videos: VideoLoader, plan: Plan) -> Validation:
    """Every call scores the same episodes."""
    embedded, labels = embed(head, videos), videos.pool.labels
    outcomes = {
        shots: score_episodes(
            head,
            embedded,
            videos.machine,
            ways=plan.val_ways,
            shots=shots,
            episodes=plan.val_episodes,
            seed=0,
            keep_predictions=True,
        )
        for shots in plan.val_shots
    }
    accuracy, ci95 = mean_with_interval(np.mean([each.episodes for each in outcomes.values()], 0))
    loss = float(np.mean([each.loss for each in outcomes.values()]))
    values = {"val/accuracy": accuracy, "val/ci95": ci95, "val/loss": loss}
    values |= {f"val/accuracy_{shots}_shot": float(each.episodes.mean()) for shots, each in outcomes.items()}
    right = [each.queries[each.predicted == labels[each.queries]] for each in outcomes.values()]
    asked = [each.queries.ravel() for each in outcomes.values()]
    answers = [[np.bincount(each, minlength=len(labels)) for each in clips] for clips in (right, asked)]
    return Validation(values=values, answers=np.array(answers))


@dataclass(frozen=True, kw_only=True)
class Gain:
    """What the best trained weights gain over the untrained head, in points."""

    by_shots: dict[int, float]
    noise: float
    """The mean gain that is needed to rule out chance."""

    @property
    def wins(self) -> bool:
        gains = list(self.by_shots.values())
        return float(np.mean(gains)) > self.noise and min(gains) >= -MAX_LOSS

    def __str__(self) -> str:
        gains = " and ".join(f"{gain:+.1f} points at {shots}-shot" for shots, gain in self.by_shots.items())
        if min(self.by_shots.values()) < -MAX_LOSS:
            return f"{gains}, and a loss of more than {MAX_LOSS} is not accepted"
        return f"{gains}, and chance could explain a mean gain of up to {self.noise:.1f}"


def gain_over_untrained(answers: Indices, best: int, labels: Indices, shots: Sequence[int]) -> Gain:
    """From the `Validation.answers` (W, 2, S, V) of the untrained head and then of each trained candidate.

    `best` is an index among the latter.
    The noise is the margin of a one-sided paired t-test over the classes. More episodes do not shrink it,
    since they repeat the same clips.
    """
    asked = answers[0, 1].sum(0)
    gained = 100 * (answers[1:, 0] - answers[0, 0])
    members = labels[:, None] == np.unique(labels[asked > 0])
    by_clip = gained[best].sum(0)
    residuals = by_clip - asked * by_clip.sum() / asked.sum()
    # A few classes may agree by chance, so their error is taken to be no less than that of their clips.
    error = max(each.std(ddof=1) * len(each) ** 0.5 for each in (residuals @ members, residuals[asked > 0]))
    gains = gained[best].sum(1) / answers[0, 1].sum(1)
    return Gain(
        by_shots=dict(zip(shots, gains.tolist(), strict=True)),
        noise=float(_critical_t(gained.sum(1) @ members) * error / asked.sum()),
    )


def _critical_t(gains: Indices) -> float:
    """The t statistic that the best of these candidates (W, C) exceeds by chance in `FALSE_WINS` of runs.

    This is a rotation test (Langsrud 2005). A t statistic measures the angle between a candidate's gains and
    equal gains in all classes, and without a real gain any other direction would be as close. One candidate
    gives Student's quantile. More candidates raise it, but only as far as they differ from each other.
    """
    classes = gains.shape[1]
    directions = np.random.default_rng(0).normal(size=(ROTATIONS, classes))
    lengths = np.linalg.norm(directions, axis=1)[:, None] * np.linalg.norm(gains, axis=1).clip(1)
    cosine = np.quantile((directions @ gains.T / lengths).max(1), 1 - FALSE_WINS)
    return float(cosine * np.sqrt((classes - 1) / (1 - cosine**2)))
