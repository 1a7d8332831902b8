"""Read the rows of a CSV file of clips, as saved by a spreadsheet or typed by hand."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from fsar.errors import FsarError
from fsar.pipeline.datasets.columns import FIELDS, ColumnChoices, Columns, ignore_flags
from fsar.pipeline.datasets.names import normalise_name
from fsar.pipeline.datasets.text import read_text
from fsar.pipeline.datasets.times import is_blank, seconds

_TITLE_ROWS = 50
_LONGEST_HEADER = 100_000
_FORMULA_GUARD = re.compile(r"\A'(?='*\s*[=+\-@])")
"""The apostrophe that keeps a spreadsheet from running a cell as a formula."""


@dataclass(frozen=True)
class TableRow:
    file: Path
    line: int
    cells: dict[str, str]
    """The cell of each field. It is empty if the cell is empty or the column is missing."""
    headings: dict[str, str]
    """The heading of each field that has a column."""
    delimiter: str
    others: dict[str, str]
    """The cells of the columns that are not understood, by heading."""

    def error(self, problem: str) -> FsarError:
        return FsarError(f"{self.file}, line {self.line}: {problem}")

    def optional(self, field: str) -> str:
        return "" if is_blank(self.cells[field]) else " ".join(self.cells[field].split())

    def seconds(self, field: str) -> float | None:
        try:
            return seconds(
                self.cells[field], self.headings.get(field, ""), decimal_comma=self.delimiter == ";"
            )
        except ValueError as error:
            raise self.error(f"the {field} {self.cells[field]!r} {error}") from error


def read_rows(file: Path, column: Sequence[str] = (), *, needs_splits: bool = True) -> list[TableRow]:
    """Read the rows under the header, skipping blank rows, comments and repeats of the header.

    `column` holds the values of `--column`. A column that is not understood is refused if it could hold
    times, labels or, with `needs_splits`, splits.
    """
    text = read_text(file)
    delimiter, header_line, header, columns = _find_header(file, text, ColumnChoices.parse(column))
    headings = {field: columns.headings[index] for field, index in columns.index.items()}
    rows, table = [], []
    for line, cells in _records(file, text, delimiter, header_line):
        if not any(cells) or cells == header or (cells[0].startswith("#") and not any(cells[1:])):
            continue
        cells += [""] * (len(header) - len(cells))
        named = {field: _FORMULA_GUARD.sub("", cells[index]) for field, index in columns.index.items()}
        others = {columns.headings[index]: cells[index] for index in columns.unused}
        row = TableRow(file, line, dict.fromkeys(FIELDS, "") | named, headings, delimiter, others)
        if any(cells[len(header) :]):
            raise row.error(
                f"it has more cells than the header's {len(header)}. Put quotes around a cell "
                f"that contains {delimiter!r}."
            )
        rows.append(row)
        table.append(cells)
    if not rows:
        raise FsarError(f"{file} has no rows under its header. Add one for each clip.")
    for field, heading in headings.items():
        twins = [i for i, other in enumerate(columns.headings) if other == heading]
        if any(cells[i] != cells[twins[0]] for i in twins for cells in table):
            raise FsarError(
                f"{file}: two columns are called {heading!r}. Rename the one that is not the {field}."
            )
    if questions := dict(columns.questions(table, needs_splits=needs_splits)):
        raise FsarError(
            f"{file}, line {header_line}: some columns are not understood.\n"
            + "".join(f"  The column {heading!r} {question}\n" for heading, question in questions.items())
            + f"To read the table without them, give {ignore_flags(questions)}"
        )
    return rows


def _find_header(file: Path, text: str, choices: ColumnChoices) -> tuple[str, int, list[str], Columns]:
    """Find the first line that one of the delimiters splits into a path column and a label column."""
    for number, line in enumerate(islice(io.StringIO(text, newline=None), _TITLE_ROWS), 1):
        for delimiter in ",;\t|":
            cells = next(csv.reader([line[:_LONGEST_HEADER]], delimiter=delimiter, skipinitialspace=True), [])
            header = [normalise_name(cell).strip() for cell in cells]
            columns = Columns(header, choices)
            if not {"path", "label"} <= columns.index.keys():
                continue
            if columns.not_found:
                raise FsarError(
                    f"{file}, line {number}: there is no column {columns.not_found[0]!r}, which --column "
                    f"names. Choose from {', '.join(map(repr, columns.headings))}."
                )
            return delimiter, number, header, columns
    path, label = (choices.headings.get(field, field) for field in ("path", "label"))
    raise FsarError(
        f"{file} has no header row with the columns {path} and {label}. Save it as CSV, beginning with a row "
        "such as path,label,start,end (the last two are optional), or name your own headings with "
        "--column path=HEADING --column label=HEADING."
    )


def _records(file: Path, text: str, delimiter: str, header_line: int) -> Iterator[tuple[int, list[str]]]:
    """Yield each record after the header, with the number of the line on which it begins."""
    lines = islice(io.StringIO(text, newline=None), header_line, None)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = header_line + 1
    try:
        for cells in reader:
            yield line, [normalise_name(cell).strip() for cell in cells]
            line = header_line + reader.line_num + 1
    except csv.Error as error:
        raise FsarError(
            f"{file}, line {line}: a quoted cell is not closed properly ({error}). Fix its quotes."
        ) from error
