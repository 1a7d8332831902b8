"""Write the review page: one HTML file that opens from disk, and links to the videos."""

import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from fsar.jobs.detect.segments import COLUMNS, Segment
from fsar.jobs.predict.support import NONE
from fsar.jobs.review.playable import playable
from fsar.outputs import MARK, require_replaceable, require_writable, write_output
from fsar.pipeline.datasets.names import normalise_name
from fsar.pipeline.video.decode import duration
from fsar.stores.listing import Source

PREVIEWS = "fsar-previews"
"""The folder beside the page that holds small copies of the videos that browsers cannot play."""


def write_review(recordings: Mapping[str, Sequence[Segment]], classes: Sequence[str], output: Path) -> None:
    """Write a page that shows each recording, given by its path, above its segments."""
    require_replaceable(output)
    require_writable(output)
    folder = output.resolve().parent
    # Browsers and tables follow `..` without regard to symbolic links, so the folders are resolved.
    videos = [Path(path).absolute().parent.resolve() / Path(path).absolute().name for path in recordings]
    names = [video.name for video in videos]
    if len(set(names)) < len(names):
        names = list(recordings)
    described = [
        _describe(video, name, segments, folder)
        for video, name, segments in zip(videos, names, recordings.values(), strict=True)
    ]
    data = {"recordings": described, "classes": list(classes), "none": NONE, "columns": COLUMNS}
    # The browser keeps edits under this key, so edits never show on a page with other segments.
    key = hashlib.sha256(json.dumps(data).encode()).hexdigest()[:32]
    templates = Environment(
        loader=ChoiceLoader([PackageLoader("fsar.jobs.review"), PackageLoader("fsar.jobs.pictures")]),
        autoescape=True,
        undefined=StrictUndefined,
    )
    page = templates.get_template("review.html").render(
        data=data | {"key": key, "csvName": f"{normalise_name(output.stem)}.csv"}, mark=MARK
    )
    write_output(output, page.encode())


def _describe(video: Path, name: str, segments: Sequence[Segment], folder: Path) -> dict[str, Any]:
    seconds = duration(Source(str(video)))
    shown = playable(video, seconds, folder / PREVIEWS)
    return {
        "path": str(video),
        "name": normalise_name(name),
        "duration": seconds,
        # The first link still works after the page is moved, and the second after both are moved.
        "links": [shown.as_uri(), quote(os.fsencode(os.path.relpath(shown, folder)))],
        "segments": [
            {"start": each.start, "end": each.end, "label": each.label, "score": each.score}
            for each in segments
        ],
    }
