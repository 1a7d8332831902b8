"""Arrange the runs' scores so that only those on the same episodes stand side by side."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from fsar.jobs.pictures.reported_runs import ReportedRun
from fsar.train.evaluation.results import Score

MAX_CONFUSED_PAIRS = 8


@dataclass(frozen=True)
class ScoreGroup:
    """The scores of several runs on the same videos, ways and shots."""

    source: str
    scored: list[tuple[ReportedRun, Score]] = field(default_factory=list)

    @property
    def first(self) -> Score:
        return self.scored[0][1]

    @property
    def by_class(self) -> list[tuple[str, list[float]]]:
        """Each class with its accuracy in each run, the hardest first."""
        columns = [score.by_class for _, score in self.scored]
        rows = [(name, [column[name] for column in columns]) for name in columns[0]]
        return sorted(rows, key=lambda row: sum(row[1]))


def group_scores(entries: Sequence[ReportedRun]) -> list[list[ScoreGroup]]:
    """For each set of test videos, a group for each ways and shots."""
    sets: dict[object, dict[object, ScoreGroup]] = {}
    for entry in entries:
        for score in entry.scores:
            groups = sets.setdefault((entry.videos_hash, *score.classes), {})
            protocol = score.ways, score.shots, score.episodes, score.seed
            groups.setdefault(protocol, ScoreGroup(entry.source)).scored.append((entry, score))
    return [list(groups.values()) for groups in sets.values()]


def confusion_percent(score: Score) -> list[list[float]]:
    """The confusion matrix, in percent of each row's queries."""
    counts = np.array(score.confusion)
    return list((100 * counts / counts.sum(1, keepdims=True).clip(1)).tolist())


def most_confused_pairs(score: Score) -> list[tuple[str, str, float]]:
    """The most common mistakes: the true class, the answer, and the percent of the true class's queries."""
    wrong = np.array(confusion_percent(score))
    np.fill_diagonal(wrong, 0)
    worst = np.unravel_index(np.argsort(-wrong, axis=None, kind="stable")[:MAX_CONFUSED_PAIRS], wrong.shape)
    names = score.classes
    return [(names[a], names[b], float(wrong[a, b])) for a, b in zip(*worst, strict=True) if wrong[a, b]]
