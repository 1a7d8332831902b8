"""Compare detected segments with a table of the true ones."""

import os
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass, replace
from itertools import pairwise
from pathlib import Path

from fsar.errors import FsarError
from fsar.jobs.detect.segments import Segment
from fsar.jobs.predict.support import NONE, list_table
from fsar.pipeline.datasets.names import normalise_spelling

MIN_IOU = 0.5


@dataclass(frozen=True)
class Agreement:
    """Seconds and counts. Those of several recordings are added."""

    seconds: float = 0
    right: float = 0
    unrelated: float = 0
    flagged: float = 0
    matched: int = 0
    found: int = 0
    true: int = 0

    def __add__(self, other: "Agreement") -> "Agreement":
        return Agreement(*map(sum, zip(astuple(self), astuple(other), strict=True)))

    @property
    def frame_accuracy(self) -> float:
        """The share of the time with the right label, or rightly without one."""
        return self.right / self.seconds

    @property
    def false_alarms(self) -> float:
        """The share of the unrelated time that has a label."""
        return self.flagged / self.unrelated if self.unrelated else 0.0

    @property
    def f1(self) -> float:
        return 2 * self.matched / (self.found + self.true) if self.found + self.true else 1.0

    def __str__(self) -> str:
        return (
            f"Frame accuracy: {self.frame_accuracy:.1%} of {self.seconds:.1f} s. False alarms: "
            f"{self.false_alarms:.1%} of {self.unrelated:.1f} s of unrelated time. F1 at IoU {MIN_IOU}: "
            f"{self.f1:.2f} ({self.matched} of {self.true} true segments matched, {self.found} detected)."
        )


def read_truth(
    table: Path, durations: Mapping[str, float], column: Sequence[str] = ()
) -> dict[str, list[Segment]]:
    """Return the true segments of each recording, given its length. Rows of other recordings are ignored."""
    rows = defaultdict(list)
    for video in list_table(table, column).videos:
        rows[os.path.realpath(video.source.path)].append((*video.source.interval, video.label))
    truth = {}
    for path, total in durations.items():
        if not (own := sorted(rows[os.path.realpath(path)])):
            raise FsarError(
                f"{table} has no row for {path}. Its paths are read from the table's folder. If the "
                f"recording shows none of the classes, give it one row with the label {NONE}."
            )
        if own[-1][0] >= total:
            raise FsarError(
                f"{table} has a row that starts at {own[-1][0]:g} s, but {path} lasts {total:.2f} s. Give "
                "times in seconds from the start of the recording."
            )
        segments = (Segment(path, start, min(end, total), label, 1.0) for start, end, label in own)
        truth[path] = _joined(table, (each for each in segments if normalise_spelling(each.label) != NONE))
    return truth


def _joined(table: Path, segments: Iterable[Segment]) -> list[Segment]:
    """Join the sorted segments of one label that touch, since a detector cannot tell them apart."""
    joined: list[Segment] = []
    for each in segments:
        if (
            joined
            and each.start <= joined[-1].end
            and normalise_spelling(each.label) == normalise_spelling(joined[-1].label)
        ):
            each = replace(joined[-1], end=max(each.end, joined.pop().end))
        elif joined and each.start < joined[-1].end:
            raise FsarError(
                f"{table} labels {each.video} both {joined[-1].label!r} and {each.label!r} at "
                f"{each.start:g} s. Give each moment one label."
            )
        joined.append(each)
    return joined


def unknown_labels(truth: Mapping[str, Sequence[Segment]], classes: Iterable[str]) -> list[str]:
    known = set(map(normalise_spelling, classes))
    return sorted(
        {each.label for own in truth.values() for each in own if normalise_spelling(each.label) not in known}
    )


def agreement(
    found: Sequence[Segment], truth: Sequence[Segment], classes: Iterable[str], total: float
) -> Agreement:
    """Compare the sorted segments of a recording of `total` seconds. Other true labels are unrelated time."""
    known = set(map(normalise_spelling, classes))
    truth = [each for each in truth if normalise_spelling(each.label) in known]
    edges = sorted(
        {0.0, total, *(min(t, total) for each in (*found, *truth) for t in (each.start, each.end))}
    )
    unrelated = flagged = 0.0
    overlaps: defaultdict[tuple[Segment, Segment], float] = defaultdict(float)
    for (start, end), ours, true in zip(pairwise(edges), _at(found, edges), _at(truth, edges), strict=False):
        if true is None:
            unrelated += end - start
            flagged += (end - start) * (ours is not None)
        elif ours is not None and normalise_spelling(ours.label) == normalise_spelling(true.label):
            overlaps[ours, true] += end - start
    pairs = [
        (ours, true)
        for (ours, true), both in overlaps.items()
        if both >= MIN_IOU * (max(ours.end, true.end) - min(ours.start, true.start))
    ]
    right = sum(overlaps.values()) + unrelated - flagged
    matched = min(len({ours for ours, _ in pairs}), len({true for _, true in pairs}))
    return Agreement(total, right, unrelated, flagged, matched, len(found), len(truth))


def _at(segments: Sequence[Segment], times: Iterable[float]) -> Iterator[Segment | None]:
    """Yield the segment that is under way at each time."""
    for time in times:
        index = bisect_right(segments, time, key=lambda each: each.start) - 1
        yield segments[index] if index >= 0 and time < segments[index].end else None
