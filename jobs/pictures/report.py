"""One self-contained HTML page about one or more runs."""

import base64
import io
from collections.abc import Sequence
from functools import lru_cache
from importlib.metadata import version
from itertools import count
from pathlib import Path

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib import colormaps
from matplotlib.colors import Colormap, to_hex
from matplotlib.image import imsave
from numpy.typing import NDArray
from PIL import Image

from fsar.errors import UsageError
from fsar.jobs.pictures.curves import TITLES, plot_curve
from fsar.jobs.pictures.episode import ATTENTION_COLOURS
from fsar.jobs.pictures.mistakes import EPISODES
from fsar.jobs.pictures.reported_runs import ReportedRun, collect_runs
from fsar.jobs.pictures.score_tables import confusion_percent, group_scores, most_confused_pairs
from fsar.outputs import MARK, is_replaceable, require_replaceable, require_writable, write_output
from fsar.pipeline.video.clip import Pixels
from fsar.progress import say
from fsar.stores.cache import Cache
from fsar.train.evaluation.results import percent
from fsar.train.runs import Run, open_runs
from fsar.train.settings.methods import MethodChoice


def report(
    runs: Run | str | Path | Sequence[Run | str | Path],
    out: str | Path | None = None,
    cache: Cache | str | Path | None = None,
    *,
    method: MethodChoice | Sequence[MethodChoice] = (),
) -> Path:
    """Write the page, by default as report.html in the first run's folder, and return its path.

    A report.html there that was edited, or that fsar 0.1.0 wrote, is kept under another name.
    `cache` replaces the runs' own caches. If it has other test videos, the runs are scored on those.
    `method` names the heads that are your own. Without it, their runs show only scores and curves.
    """
    path = None if out is None else Path(out).expanduser()
    if path and (path.suffix.lower() not in (".html", ".htm") or path.is_dir()):
        raise UsageError(f"Cannot write the report as {path}. Name a file that ends in .html.")
    if path:
        require_replaceable(path)
    methods = [method] if isinstance(method, str) or not isinstance(method, Sequence) else method
    opened = open_runs([runs] if isinstance(runs, Run | str | Path) else runs, methods)
    if not opened:
        raise UsageError("There is nothing to report on. Name at least one run folder.")
    path = path or opened[0].path / "report.html"
    require_writable(path)
    entries = collect_runs(opened, cache)
    left_out: dict[str, list[ReportedRun]] = {}
    for entry in entries:
        for reason in entry.left_out:
            left_out.setdefault(reason, []).append(entry)
    for reason, sharing in left_out.items():
        say(f"Left out for {', '.join(entry.name for entry in sharing)}: {reason}")
    page = _render(entries, left_out).encode(errors="replace")
    if out is None and not is_replaceable(path):
        kept = next(name for n in count(1) if not (name := path.with_stem(f"report-old-{n}")).exists())
        say(f"The earlier {path.name} may hold your edits, so it is kept as {path.rename(kept)}.")
    write_output(path, page)
    return path


def _render(entries: list[ReportedRun], left_out: dict[str, list[ReportedRun]]) -> str:
    templates = Environment(
        loader=PackageLoader("fsar.jobs.pictures"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {
        "jpeg": _jpeg,
        "shade": _shade,
        "heatmap": _heatmap,
        "percent": percent,
        "confusion_percent": confusion_percent,
        "most_confused_pairs": most_confused_pairs,
    }
    curves = [
        (
            entry,
            {m: _data_uri("svg+xml", plot_curve(points, m, entry.best_step, entry.colour)) for m in TITLES},
        )
        for entry in entries
        if "train/loss" in (points := entry.run.curves)
    ]
    return templates.get_template("page.html").render(
        entries=entries,
        left_out=left_out,
        sets=group_scores(entries),
        curves=curves,
        with_mistakes=[entry for entry in entries if entry.mistakes],
        mistake_episodes=EPISODES,
        with_matches=[entry for entry in entries if entry.episode and entry.episode.matches],
        with_attention=[entry for entry in entries if entry.episode and entry.episode.attention],
        attention_colours=ATTENTION_COLOURS,
        version=version("fsar"),
        mark=MARK,
    )


def _data_uri(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def _jpeg(frame: Pixels) -> str:
    encoded = io.BytesIO()
    Image.fromarray(frame).save(encoded, "JPEG", quality=82, subsampling=0)
    return _data_uri("jpeg", encoded.getvalue())


def _shade(value: float, colours: str, low: float = 0, high: float = 1) -> str:
    """The colour of a value in one of matplotlib's colour maps."""
    return to_hex(_colour_map(colours)((value - low) / max(high - low, 1e-6)))


def _heatmap(values: NDArray[np.float32], colours: str, low: float, high: float) -> str:
    """A matrix as an image, with one pixel for each value."""
    encoded = io.BytesIO()
    imsave(encoded, values, vmin=low, vmax=high, cmap=colours, format="png", origin="upper")
    return _data_uri("png", encoded.getvalue())


@lru_cache
def _colour_map(name: str) -> Colormap:
    return colormaps[name]  # each look-up makes a copy, which is slow
