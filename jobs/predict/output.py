"""Predictions as a table for a terminal, and as CSV."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from rich.cells import cell_len, set_cell_size

from fsar.jobs.predict.results import Prediction
from fsar.jobs.predict.support import NONE
from fsar.jobs.tables import to_csv
from fsar.terminal import printable

_CLASSES_SHOWN = 5


def as_table(predictions: Sequence[Prediction], *, timeline: bool) -> str:
    """A line for each prediction, with the most likely classes first."""
    rows = [["Video", *(["Start", "End"] if timeline else []), "Label", "Probability", "Others"]]
    for each in predictions:
        ranked = sorted(each.scores.items(), key=lambda pair: -pair[1])[:_CLASSES_SHOWN]
        (label, best), *others = [(NONE, each.none), *ranked] if each.label is None else ranked
        span = [clock(seconds) for seconds in (each.start, each.end) if seconds is not None]
        rest = ", ".join(f"{name} {probability:.1%}" for name, probability in others)
        if each.label is None:
            rest = f"nearest: {others[0][0]}"
        rows.append([printable(cell) for cell in (each.video, *span, label, f"{best:.1%}", rest)])
    return aligned(rows)


def aligned(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    return "".join("  ".join(map(set_cell_size, row, widths)).rstrip() + "\n" for row in rows)


def as_csv(predictions: Sequence[Prediction], classes: Sequence[str], *, timeline: bool) -> str:
    """A class's column is `p(NAME)`, since a class may be called `start` or `label`.

    Paths are absolute, so that `fsar extract csv` finds the videos wherever the table is saved.
    """
    predictions = [replace(each, video=str(Path(each.video).absolute())) for each in predictions]
    fixed = ["video", *(["start", "end"] if timeline else []), "label"]
    rows = [
        [*(getattr(each, name) for name in fixed[:-1]), each.label or NONE, *each.scores.values()]
        for each in predictions
    ]
    rows = [[printable(cell) if isinstance(cell, str) else cell for cell in row] for row in rows]
    return to_csv([*fixed, *(f"p({printable(name)})" for name in classes)], rows)


def clock(seconds: float) -> str:
    minutes, hundredths = divmod(round(seconds * 100), 6000)
    return f"{minutes // 60}:{minutes % 60:02}:{hundredths / 100:05.2f}"
