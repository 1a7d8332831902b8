"""CSV in which users' text stays text when a spreadsheet opens it."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path

from fsar.outputs import MARK, write_output

Cell = str | int | float | None


def csv_text(rows: Iterable[Sequence[Cell]]) -> str:
    """Numbers stay numbers. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_guarded, row) for row in rows)
    return text.getvalue()


def write_csv(target: Path, header: Sequence[str], rows: Iterable[Sequence[Cell]]) -> None:
    """Write one or more rows, through `write_output`.

    CSV has no comments, so the mark is the first cell of a last column, `written_by`, which has no gaps.
    """
    marked = ([*row, "fsar" if index else MARK] for index, row in enumerate(rows))
    text = csv_text(chain([[*header, "written_by"]], marked))
    write_output(target, text.encode("utf-8-sig", "backslashreplace"))  # Excel needs the byte order mark


def _guarded(cell: Cell) -> Cell:
    if not isinstance(cell, str):
        return cell
    text = re.sub(r"\r\n?", "\n", cell)
    return f"'{text}" if re.match(r"\t|'*\s*[=+\-@]", text) else text
