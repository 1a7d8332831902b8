"""One self-contained HTML page about one or more runs."""

import base64
import io
import re
from collections.abc import Sequence
from functools import lru_cache
from importlib.metadata import version
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib import colormaps
from matplotlib.colors import Colormap, to_hex
from PIL import Image

from fsar.errors import UsageError
from fsar.jobs.pictures.comparison import shares, tasks_of, worst_pairs
from fsar.jobs.pictures.curves import TITLES, plot_curve
from fsar.jobs.pictures.entries import ReportedRun, gather
from fsar.jobs.pictures.episode import ATTENTION_COLOURS
from fsar.outputs import MARK, require_replaceable, write_output
from fsar.pipeline.video.clip import Pixels
from fsar.progress import say
from fsar.stores.cache import Cache
from fsar.train.evaluation.results import percent
from fsar.train.runs import Run

_CUES = {
    "clip": "CLIP frames",
    "dino": "DINOv2 of the foreground",
    "change": "change of looks",
    "variation": "variation of looks",
    "path": "path of motion",
    "speed": "speeds",
}


def report(
    runs: Run | str | Path | Sequence[Run | str | Path],
    out: str | Path | None = None,
    cache: Cache | str | Path | None = None,
) -> Path:
    """Write the page, by default as report.html in the first run's folder, and return its path.

    `cache` stands in for the runs' own caches. Where it has other test videos, the runs are scored on those.
    """
    path = None if out is None else Path(out).expanduser()
    if path and (path.suffix.lower() not in (".html", ".htm") or path.is_dir()):
        raise UsageError(f"Cannot write the report as {path}. Name a file that ends in .html.")
    if path:
        require_replaceable(path)
    entries = gather([runs] if isinstance(runs, Run | str | Path) else runs, cache)
    left_out: dict[str, list[ReportedRun]] = {}
    for entry in entries:
        for reason in entry.left_out:
            left_out.setdefault(reason, []).append(entry)
    for reason, sharing in left_out.items():
        say(f"Left out for {', '.join(entry.name for entry in sharing)}: {reason}")
    path = path or entries[0].run.path / "report.html"
    write_output(path, _render(entries, left_out).encode(errors="replace"))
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
        "level_title": _level_title,
        "percent": percent,
        "shares": shares,
        "worst_pairs": worst_pairs,
    }
    curves = [
        (entry, {m: _data_uri("svg+xml", plot_curve(points, m, entry.kept, entry.colour)) for m in TITLES})
        for entry in entries
        if "train/loss" in (points := entry.run.curves)
    ]
    return templates.get_template("page.html").render(
        entries=entries,
        left_out=left_out,
        sets=tasks_of(entries),
        curves=curves,
        aligned=[entry for entry in entries if entry.episode and entry.episode.levels],
        attending=[entry for entry in entries if entry.episode and entry.episode.attention],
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
    """The colour of a value on one of matplotlib's scales."""
    return to_hex(_scale(colours)((value - low) / max(high - low, 1e-6)))


def _level_title(name: str) -> str:
    """A head's name for a comparison, in the page's words: `clip level2` is CLIP frames, velocity 2."""
    words = ", ".join(_CUES.get(word, re.sub(r"^level(?=\d)", "velocity ", word)) for word in name.split())
    return words[:1].upper() + words[1:]


@lru_cache
def _scale(name: str) -> Colormap:
    return colormaps[name]  # a copy, which builds its table anew
