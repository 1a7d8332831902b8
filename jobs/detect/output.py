"""Segments as a table for a terminal, and as the files that `-o` names."""

import html
from collections.abc import Mapping, Sequence
from pathlib import Path

from fsar.errors import UsageError
from fsar.jobs.detect.segments import Segment, write_segments_csv
from fsar.jobs.predict.output import aligned, clock
from fsar.outputs import MARK, require_replaceable, require_writable, write_output
from fsar.terminal import printable

HEADINGS = ("Video", "Start", "End", "Label", "Score")


def cells(segment: Segment) -> list[str]:
    times = clock(segment.start), clock(segment.end)
    return [printable(segment.video), *times, printable(segment.label), f"{segment.score:.1%}"]


def as_table(segments: Sequence[Segment]) -> str:
    return aligned([HEADINGS, *map(cells, segments)])


def check_output(target: Path, recordings: int, *, from_pipe: bool) -> None:
    """Refuse a file that could not be written after the work."""
    suffix = target.suffix.lower()
    if suffix not in (".csv", ".vtt", ".html"):
        raise UsageError(f"-o is {target}. End its name in .csv, .vtt or .html.")
    if suffix == ".vtt" and recordings > 1:
        raise UsageError(
            f"{target} can hold the subtitles of one recording. Name one, or write .csv or .html."
        )
    if suffix == ".html" and from_pipe:
        raise UsageError(f"{target} would play the video, and a pipe is not saved. Write .csv or .vtt.")
    require_writable(target)
    require_replaceable(target)


def write_segments(target: Path, found: Mapping[str, Sequence[Segment]], classes: Sequence[str]) -> None:
    """Write the segments of each recording in the format that the file's name says."""
    segments = [segment for own in found.values() for segment in own]
    if target.suffix.lower() == ".csv":
        write_segments_csv(target, segments)
    elif target.suffix.lower() == ".vtt":
        write_output(target, _webvtt(segments).encode())
    else:
        from fsar.jobs.review.page import write_review

        write_review(found, classes, target)


def _webvtt(segments: Sequence[Segment]) -> str:
    cues = (
        f"{_timestamp(each.start)} --> {_timestamp(each.end)}\n"
        f"{html.escape(printable(each.label), quote=False)}"
        for each in segments
    )
    return "\n\n".join(["WEBVTT", f"NOTE {MARK}", *cues]) + "\n"


def _timestamp(seconds: float) -> str:
    minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"
