"""Tables as Markdown, CSV and LaTeX, in which users' text stays text."""

import re
from collections.abc import Callable, Sequence

from fsar.spreadsheet import Cell as Cell
from fsar.spreadsheet import csv_text

Rows = Sequence[Sequence[Cell]]

_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "[": "{[}",  # after a row's closing \\, a bracket or a star would be read as its argument
        "*": "{*}",
        "±": r"$\pm$",
        "×": r"$\times$",
    }
)


def to_markdown(header: Sequence[str], rows: Rows, notes: Sequence[str] = ()) -> str:
    """A table with padded columns, which also reads well in a terminal. Notes follow as paragraphs."""
    cells = [[_markdown_text(cell) for cell in row] for row in (header, *rows)]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    lines = [f"| {' | '.join(map(str.ljust, row, widths))} |" for row in cells]
    return "\n\n".join(["\n".join(lines), *map(_markdown_text, notes)]) + "\n"


def to_csv(header: Sequence[str], rows: Rows, notes: Sequence[str] = ()) -> str:
    """Numbers stay numbers; text that a spreadsheet would run as a formula gets a leading apostrophe.

    Notes fill a last column, so that every line has the same number of cells.
    """
    if notes:
        header, rows = [*header, "notes"], [[*row, " ".join(notes)] for row in rows]
    return csv_text([header, *rows])


def to_latex(header: Sequence[str], rows: Rows, notes: Sequence[str] = ()) -> str:
    """A booktabs `tabular` with the best score of each column in bold. Notes follow as paragraphs."""
    names, *columns = ([_latex_text(cell) for cell in column] for column in zip(header, *rows, strict=True))
    marked = [[heading, *_mark_best(cells)] for heading, *cells in columns]
    head, *body = (" & ".join(row) + r" \\" for row in zip(names, *marked, strict=True))
    begin = rf"\begin{{tabular}}{{l{'c' * len(columns)}}} % needs \usepackage{{booktabs}}"
    lines = [begin, r"\toprule", head, r"\midrule", *body, r"\bottomrule", r"\end{tabular}"]
    return "\n\n".join(["\n".join(lines), *map(_latex_text, notes)]) + "\n"


FORMATS: dict[str, Callable[[Sequence[str], Rows, Sequence[str]], str]] = {
    "markdown": to_markdown,
    "csv": to_csv,
    "latex": to_latex,
}


def _mark_best(cells: list[str]) -> list[str]:
    """Set the highest of two or more scores in bold. A column holds scores if any of its cells has a ±."""
    figures = [re.match(r"\d+\.\d+", cell) for cell in cells]
    values = [float(figure[0]) for figure in figures if figure]
    if len(values) < 2 or not any(r"$\pm$" in cell for cell in cells):
        return cells
    return [
        rf"\textbf{{{figure[0]}}}{cell[figure.end() :]}"
        if figure and float(figure[0]) == max(values)
        else cell
        for cell, figure in zip(cells, figures, strict=True)
    ]


def _one_line(cell: Cell) -> str:
    return "" if cell is None else " ".join(re.sub(r"[\x00-\x1f\x7f]", " ", str(cell)).split())


def _markdown_text(cell: Cell) -> str:
    # An underscore inside a word marks nothing up, and class names are full of them.
    return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", _one_line(cell))


def _latex_text(cell: Cell) -> str:
    return re.sub("-(?=-)", "-{}", _one_line(cell).translate(_LATEX))
