"""Which frames of two videos each of our metrics pairs up."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Pairs = list[tuple[int, int]]
"""(query frame, support frame)."""


@dataclass(frozen=True, eq=False)
class FrameAlignment:
    similarity: NDArray[np.float32]
    """Cosines, (query frames, support frames)."""
    pairs: Pairs
    """The pairs that the metric adds up, each as often as it does. Empty for a metric that is not ours."""
    paths: list[Pairs]
    """For OTAM, the same pairs in order: a path through every support frame, and one through the query's."""

    @property
    def mean_similarity(self) -> float:
        return float(np.mean([self.similarity[pair] for pair in self.pairs]))


def align(distances: NDArray[np.float32], metric_name: str | None) -> FrameAlignment:
    """Align by `distances` (query frames, support frames), as the metric of a `Match` does."""
    pairs: Pairs = []
    if metric_name == "in step":
        pairs = [(frame, frame) for frame in range(min(distances.shape))]
    elif metric_name:
        choose_rows = _cheapest_path if metric_name == "OTAM" else lambda d: d.argmin(0).tolist()
        pairs = [(query, support) for support, query in enumerate(choose_rows(distances))]
        pairs += enumerate(choose_rows(distances.T))
    paths = [pairs[: distances.shape[1]], pairs[distances.shape[1] :]] if metric_name == "OTAM" else []
    return FrameAlignment(1 - distances, pairs, paths)


def _cheapest_path(distances: NDArray[np.float32]) -> list[int]:
    """OTAM with a hard minimum: the row in each column of a path that stays in its row or goes down one."""
    total = distances.copy()
    for column in range(1, total.shape[1]):
        before = total[:, column - 1]
        total[:, column] += np.minimum(before, np.r_[np.inf, before[:-1]])
    rows = [int(total[:, -1].argmin())]
    for before in total.T[-2::-1]:
        row = rows[-1]
        rows.append(row - 1 if row and before[row - 1] <= before[row] else row)
    return rows[::-1]
