"""Run every step on generated clips: extract, train, score unseen classes, and write a report."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fsar.errors import UsageError
from fsar.jobs.extract.flags import prepare
from fsar.jobs.extract.run import extract
from fsar.jobs.motion_clips.drawing import CLASS_PREFIX, draw_motion_clips
from fsar.jobs.pictures.report import report
from fsar.jobs.pictures.show import show
from fsar.outputs import require_replaceable
from fsar.progress import say
from fsar.stores.location import locate
from fsar.stores.manifest import read_manifest
from fsar.train.fit.training import TrainingJob, train
from fsar.train.runs import Run


@dataclass(frozen=True, kw_only=True)
class Demo:
    runs: list[Run]
    picture: Path
    page: Path


def run_demo(folder: Path, *, clips_per_class: int, steps: int | None = None) -> Demo:
    """Write everything under `folder`. A second call skips the work that is already done."""
    clips, cache = folder / "clips", folder / "cache"
    picture, page = folder / "tracks.gif", folder / "report.html"
    require_replaceable(picture)
    require_replaceable(page)
    earlier = read_manifest(locate(cache))
    if earlier and not all(each.name.startswith(CLASS_PREFIX) for each in earlier.classes):
        raise UsageError(f"{cache} is a cache of other videos than the demo's. Choose another --out.")

    say(f"1/4 Drawing clips whose classes differ only in motion, in {clips}")
    draw_motion_clips(clips, clips_per_class=clips_per_class)

    say(f"2/4 Extracting features with the lite preset, into {cache}")
    listing, settings, options = prepare("folder", clips, cache, "lite", {})
    extract(listing, cache, settings, options)

    say("3/4 Training fused, and trokens on motion alone; scoring them beside frozen CLIP on unseen classes")
    methods: list[dict[str, Any]] = [
        {"method": "fused", "steps": steps},
        {"method": "trokens", "appearance": False, "steps": steps},
        {"method": "clip-freeze"},
    ]
    runs = [
        train(cache, TrainingJob(cache, values, parent=folder / "runs").path, settings=values, progress=True)
        for values in methods
    ]

    say("4/4 Drawing the pictures")
    show(cache, listing.videos[-1].id, picture)
    return Demo(runs=runs, picture=picture, page=report([run.path for run in runs], page))
