"""Turn the scores of overlapping windows into segments, as the windows come.

A window's scores belong to its middle. They are interpolated at every `TICK`, and Viterbi's algorithm finds
the labels with the best total, where each change of label has a cost. The label of a tick is decided `LAG`
seconds later, so a stream gives the same segments as a file, in constant memory.
"""

import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fsar.jobs.detect.segments import Segment

TICK = 0.05
LAG = 4.0
CHANGE_COST = 0.5
"""The seconds of certainty that a change of label costs."""

Probabilities = NDArray[np.float64]
"""(N + 1,): of each class, and last of none of them."""


class ScoredWindow(NamedTuple):
    start: float
    end: float
    probabilities: Probabilities


class _Tick(NamedTuple):
    end: float
    probabilities: Probabilities


def find_segments(video: str, classes: Sequence[str], windows: Iterable[ScoredWindow]) -> Iterator[Segment]:
    """Yield each segment soon after it ends. The time that shows none of the classes gives no segment."""
    start = end = 0.0
    for label, run in groupby(_viterbi(_ticks(windows), len(classes) + 1), key=lambda pair: pair[0]):
        total = count = 0.0
        for _, tick in run:
            total, count, end = total + tick.probabilities[label], count + 1, tick.end
        if label < len(classes):
            yield Segment(video, start, end, classes[label], round(float(total / count), 4))
        start = end


def _ticks(windows: Iterable[ScoredWindow]) -> Iterator[_Tick]:
    """Interpolate between the windows' middles. The first and the last window reach the recording's ends."""
    done, before = 0, None
    for window in windows:
        middle = (window.start + window.end) / 2
        earlier, values = (-TICK, window.probabilities) if before is None else before
        while (time := (done + 0.5) * TICK) < middle:
            done += 1
            share = (time - earlier) / (middle - earlier)
            yield _Tick(round(done * TICK, 3), values + share * (window.probabilities - values))
        before = middle, window.probabilities
    if before is not None:
        for tick in range(done + 1, math.ceil(round(window.end / TICK, 3)) + 1):
            yield _Tick(min(round(tick * TICK, 3), window.end), window.probabilities)


def _viterbi(ticks: Iterable[_Tick], states: int) -> Iterator[tuple[int, _Tick]]:
    """Yield each tick with its label. `paths` holds the best undecided labels that end in each state."""
    own = np.arange(states)
    totals, paths = np.zeros(states), np.zeros((states, 0), np.intp)
    undecided: deque[_Tick] = deque()
    for tick in ticks:
        best = totals.argmax()
        changed = totals[best] - CHANGE_COST
        paths = np.column_stack([paths[np.where(totals < changed, best, own)], own])
        totals = np.maximum(totals, changed) - totals[best] + TICK * tick.probabilities
        undecided.append(tick)
        if len(undecided) * TICK > LAG:
            label = int(paths[totals.argmax(), 0])
            totals[paths[:, 0] != label] = -np.inf
            paths = paths[:, 1:]
            yield label, undecided.popleft()
    yield from zip(paths[totals.argmax()].tolist(), undecided, strict=True)
