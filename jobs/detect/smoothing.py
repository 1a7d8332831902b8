"""Turn the scores of overlapping windows into segments, as the windows come.

A window's scores belong to its middle. They are interpolated at every `TICK`, and Viterbi's algorithm finds
the labels with the best total, where each change of label has a cost. The label of a tick is decided `LAG`
seconds later, so a stream gives the same segments as a file, in constant memory.
"""

import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, groupby
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fsar.jobs.detect.segments import Segment

TICK = 0.05
LAG = 5.0
_TIE_BREAK = 0.01

Probabilities = NDArray[np.float64]
"""(N + 1,): of each class, and last of none of them."""


class ScoredWindow(NamedTuple):
    start: float
    end: float
    probabilities: Probabilities


class Smoothing(NamedTuple):
    change_cost: float
    """The seconds of certainty that a change of label costs."""
    reach: float = 0.0
    """A window's evidence for a class also counts this many seconds before and after its middle."""


class _Tick(NamedTuple):
    end: float
    probabilities: Probabilities


def find_segments(
    video: str, classes: Sequence[str], windows: Iterable[ScoredWindow], smoothing: Smoothing
) -> Iterator[Segment]:
    """Yield each segment soon after it ends. The time that shows none of the classes gives no segment."""
    start = end = 0.0
    evidence = _widened(_ticks(windows), round(smoothing.reach / TICK))
    for label, run in groupby(
        _viterbi(evidence, len(classes) + 1, smoothing.change_cost), key=lambda pair: pair[0]
    ):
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


def _widened(ticks: Iterable[_Tick], radius: int) -> Iterator[tuple[_Tick, Probabilities]]:
    """Give each tick the most that a tick within `radius` says for each class, and the least for none."""
    near: deque[_Tick | None] = deque([None] * 2 * radius, 2 * radius + 1)
    for latest in chain(ticks, [None] * radius):
        near.append(latest)
        if tick := near[-1 - radius]:
            values = np.array([each.probabilities for each in near if each])
            yield (
                tick,
                np.append(values[:, :-1].max(0), values[:, -1].min()) + _TIE_BREAK * tick.probabilities,
            )


def _viterbi(
    ticks: Iterable[tuple[_Tick, Probabilities]], states: int, change_cost: float
) -> Iterator[tuple[int, _Tick]]:
    """Yield each tick with its label. `paths` holds the best undecided labels that end in each state."""
    own = np.arange(states)
    totals, paths = np.zeros(states), np.zeros((states, 0), np.intp)
    undecided: deque[_Tick] = deque()
    for tick, evidence in ticks:
        best = totals.argmax()
        changed = totals[best] - change_cost
        paths = np.column_stack([paths[np.where(totals < changed, best, own)], own])
        totals = np.maximum(totals, changed) - totals[best] + TICK * evidence
        undecided.append(tick)
        if len(undecided) * TICK > LAG:
            label = int(paths[totals.argmax(), 0])
            totals[paths[:, 0] != label] = -np.inf
            paths = paths[:, 1:]
            yield label, undecided.popleft()
    yield from zip(paths[totals.argmax()].tolist(), undecided, strict=True)
