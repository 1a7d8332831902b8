"""Training curves as SVG. Run names stay in the HTML, since matplotlib lacks fonts for many scripts."""

import io
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib import style
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

TITLES = {"accuracy": "Accuracy, %", "loss": "Loss"}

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
    "axes.axisbelow": True,
    "grid.color": "#eef0f3",
    "svg.hashsalt": "fsar",  # so that the same runs give the same bytes
}


def plot_curve(
    curves: Mapping[str, Sequence[tuple[int, float]]], measure: str, best_step: int | None, colour: str
) -> bytes:
    """Plot the `measure`, accuracy or loss, by step, with a vertical line at `best_step`."""
    with style.context(["default", _STYLE]):
        figure = Figure(figsize=(4.8, 2.2))
        axes = figure.add_axes((0.115, 0.19, 0.865, 0.66), xlabel="step")
        axes.plot(*np.transpose(curves[f"train/{measure}"]), color="#aab3c0", linewidth=1, label="training")
        if f"val/{measure}" in curves:
            steps, values = np.transpose(curves[f"val/{measure}"])
            axes.plot(steps, values, "o-", color=colour, markersize=3.5, label="validation")
            if measure == "accuracy":
                half = np.transpose(curves["val/ci95"])[1]
                axes.fill_between(steps, values - half, values + half, color=colour, alpha=0.18, linewidth=0)
        if best_step is not None:
            axes.axvline(best_step, color="#1d2433", linewidth=1, linestyle=":", label="best step")
        low, high = axes.get_ylim()
        if measure == "accuracy":  # span at least ten points, so that a flat curve looks flat
            axes.set_ylim(max(min(low, high - 10), -1), min(high + 1, 101))
        else:
            axes.set_ylim(bottom=0)
        figure.text(0.01, 0.91, TITLES[measure], color="#1d2433", weight="bold")
        figure.legend(loc="upper right", ncols=3, frameon=False, columnspacing=1, handlelength=1.4)
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=(1, 2, 5, 10)))
        svg = io.BytesIO()
        figure.savefig(svg, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    return svg.getvalue()
