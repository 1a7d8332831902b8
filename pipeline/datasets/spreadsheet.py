"""The rows of a CSV file of clips, as spreadsheets save it and people type it."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from fsar.errors import FsarError
from fsar.pipeline.datasets.names import class_key, portable
from fsar.pipeline.datasets.text import read_text

_UNITS = ("", "s", "sec", "secs", "seconds", "inseconds", "mmss", "hhmmss")
_HEADINGS = {
    "path": ("path", "filepath", "videopath", "file", "filename", "video", "clip"),
    "label": ("label", "class", "classname", "action", "category"),
    "split": ("split", "subset", "set"),
    "start": tuple(word + unit for word in ("start", "starttime", "timestart", "begin") for unit in _UNITS),
    "end": tuple(word + unit for word in ("end", "endtime", "timeend", "stop") for unit in _UNITS),
    "description": ("description", "prompt"),
}
"""What each column may be called, best first, as letters and digits alone."""
_TITLE_ROWS = 50
_BLANKS = frozenset({"", "-", "–", "—", "na", "n/a", "#n/a", "nan", "null", "none"})
_CLOCK = re.compile(r"(?:(\d+):(?=[0-5]?\d:))?(\d+):([0-5]\d(?:[.,]\d+)?)")
_NUMBER = re.compile(r"\+?(?:\d+[.,]?\d*|[.,]\d+)(?:e[+-]?\d{1,2})?")
_GROUPED = re.compile(r"([1-9]\d?)([,.' ])(\d{3})(?!\2)(?:[.,](\d+))?")


@dataclass(frozen=True)
class Row:
    file: Path
    line: int
    cells: dict[str, str]
    """By the names of `_HEADINGS`; empty where the cell or the column is."""
    delimiter: str

    def error(self, problem: str) -> FsarError:
        return FsarError(f"{self.file}, line {self.line}: {problem}")

    def optional(self, column: str) -> str:
        return "" if self.cells[column].lower() in _BLANKS else self.cells[column]

    def seconds(self, column: str) -> float | None:
        """From 90, 90.5, 90,5, 90 s, 1:30 or 0:01:30.5."""
        cell = self.optional(column)
        if not cell:
            return None
        text = re.sub(r" ?(s|secs?|seconds?)$", "", " ".join(cell.lower().split()))
        if clock := _CLOCK.fullmatch(text):
            return 3600 * int(clock[1] or 0) + 60 * int(clock[2]) + float(clock[3].replace(",", "."))
        if grouped := _GROUPED.fullmatch(text):
            if grouped[4] or grouped[2] in "' ":
                return float(f"{grouped[1]}{grouped[3]}.{grouped[4] or 0}")
            if grouped[2] == "," and self.delimiter != ";":  # semicolons go with decimal commas
                raise self.error(
                    f"the {column} {cell!r} could be {grouped[1]}.{grouped[3]} or {grouped[1]}{grouped[3]} "
                    "seconds. Write it as one of those."
                )
        if _NUMBER.fullmatch(text):
            return float(text.replace(",", "."))
        raise self.error(f"the {column} {cell!r} is not a time. Write seconds from 0, as in 12.5, or mm:ss.")


def read_rows(file: Path) -> Iterator[Row]:
    """The rows under the header, less blank ones, comments and repeats of the header."""
    text = read_text(file)
    delimiter, header_line, header = _find_header(file, text)
    columns = _columns(header)
    for index, heading in enumerate(header):
        if index not in columns.values() and re.match(r"(start|end)_?(fr|ms|mi|\W)", heading.lower()):
            raise FsarError(
                f"{file}, line {header_line}: the column {heading!r} is not understood. "
                "Give times in seconds, in columns called start and end."
            )
    for line, cells in _records(file, text, delimiter, header_line):
        if not any(cells) or cells == header or (cells[0].startswith("#") and not any(cells[1:])):
            continue
        named = {name: cells[index] for name, index in columns.items() if index < len(cells)}
        row = Row(file, line, dict.fromkeys(_HEADINGS, "") | named, delimiter)
        if any(cells[len(header) :]):
            raise row.error(
                f"it has more cells than the header's {len(header)}. Put quotes around a cell "
                f"that contains {delimiter!r}."
            )
        yield row


def _find_header(file: Path, text: str) -> tuple[str, int, list[str]]:
    """The first line that some delimiter splits into a path column and a label column."""
    for number, line in enumerate(islice(io.StringIO(text, newline=None), _TITLE_ROWS), 1):
        for delimiter in ",;\t|":
            cells = next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True), [])
            if {"path", "label"} <= _columns(cells).keys():
                return delimiter, number, [cell.strip() for cell in cells]
    raise FsarError(
        f"{file} has no header row with the columns path and label. Save it as CSV, beginning with a row "
        "such as path,label,split,start,end,description; the last four are optional."
    )


def _columns(header: list[str]) -> dict[str, int]:
    keys = [class_key(heading) for heading in header]
    return {
        name: keys.index(present[0])
        for name, headings in _HEADINGS.items()
        if (present := [heading for heading in headings if heading in keys])
    }


def _records(file: Path, text: str, delimiter: str, header_line: int) -> Iterator[tuple[int, list[str]]]:
    """Each record after the header, with the line on which it begins."""
    lines = islice(io.StringIO(text, newline=None), header_line, None)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = header_line + 1
    try:
        for cells in reader:
            yield line, [portable(cell).strip() for cell in cells]
            line = header_line + reader.line_num + 1
    except csv.Error as error:
        raise FsarError(
            f"{file}, line {line}: a quoted cell is not closed properly ({error}). Mend its quotes."
        ) from error
