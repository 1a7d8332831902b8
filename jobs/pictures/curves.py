"""A run's training curves as SVG. They hold no name of the user's: those are set in HTML, in any script."""

import io
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib import style
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

_MUTED = "#667085"
_STYLE = {
    "font.size": 9,
    "text.color": _MUTED,
    "axes.labelcolor": _MUTED,
    "xtick.color": _MUTED,
    "ytick.color": _MUTED,
    "axes.edgecolor": "#d0d5dd",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "grid.color": "#eef0f3",
    "svg.hashsalt": "fsar",  # the same page for the same runs
}


def plot_curves(curves: Mapping[str, Sequence[tuple[int, float]]], kept: int | None, colour: str) -> bytes:
    """Accuracy above loss, by step, with a line at the step whose weights were `kept`."""
    with style.context(["default", _STYLE]):
        figure = Figure(figsize=(4.6, 3.7))
        figure.subplots_adjust(left=0.14, right=0.97, bottom=0.12, top=0.9, hspace=0.15)
        above, below = figure.subplots(2, sharex=True, height_ratios=(3, 2))
        for axes, measure, title in ((above, "accuracy", "accuracy, %"), (below, "loss", "loss")):
            axes.set_ylabel(title)
            axes.yaxis.set_label_coords(-0.115, 0.5)
            if points := curves.get(f"train/{measure}"):
                axes.plot(*np.transpose(points), color="#b4bcc8", linewidth=1, label="training")
            if points := curves.get(f"val/{measure}"):
                axes.plot(*np.transpose(points), "o-", color=colour, markersize=3.5, label="validation")
            if kept is not None:
                axes.axvline(kept, color="#1d2433", linewidth=1, linestyle=":", label="weights kept")
        if "val/ci95" in curves:
            (steps, accuracy), (_, half) = (np.transpose(curves[f"val/{n}"]) for n in ("accuracy", "ci95"))
            above.fill_between(steps, accuracy - half, accuracy + half, color=colour, alpha=0.18, linewidth=0)
        above.legend(loc="lower left", bbox_to_anchor=(-0.02, 1), ncols=3, frameon=False)
        below.set_xlabel("step")
        below.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        svg = io.BytesIO()
        figure.savefig(svg, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    return svg.getvalue()
