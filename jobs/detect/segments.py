"""A labelled stretch of a recording, and the CSV file that lists such stretches."""

from collections.abc import Sequence
from dataclasses import asdict, astuple, dataclass, fields, replace
from pathlib import Path
from typing import Any

from fsar.outputs import MARK, write_output
from fsar.spreadsheet import csv_text, write_csv


@dataclass(frozen=True)
class Segment:
    video: str
    """The path as it was given."""
    start: float
    end: float
    """In seconds from the start of the recording."""
    label: str
    score: float
    """From 0 to 1: the mean probability of the label over the segment."""

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


COLUMNS = tuple(field.name for field in fields(Segment))


def write_segments_csv(target: Path, segments: Sequence[Segment]) -> None:
    """Write a table that `--support` and `extract csv` read.

    They look for a relative path beside the table, so the paths are absolute and the table can be moved.
    """
    if not segments:
        write_output(target, csv_text([COLUMNS, [f"# {MARK}"]]).encode())
        return
    located = (
        each if each.video == "-" else replace(each, video=str(Path(each.video).absolute()))
        for each in segments
    )
    write_csv(target, COLUMNS, map(astuple, located))
