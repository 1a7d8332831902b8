"""`fsar extract`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from fsar.jobs.commands.base import Command, echo, json_option, options, print_json
from fsar.pipeline.datasets import DATASETS
from fsar.pipeline.settings import CHOICES, PRESETS, flag
from fsar.stores.listing import SPLITS

_PATH = click.Path(path_type=Path)


def _choice(name: str, help: str) -> Callable[[Any], Any]:
    return click.option(flag(name), type=click.Choice(CHOICES[name]), help=help)


model_options = options(
    click.option(
        "--frames", type=int, metavar="N", help="Frames cached of each video, 4 to 64.  [default: 8]"
    ),
    click.option("--dino", metavar="NAME", help="Any DINOv2 or DINOv3, by its hub name or its folder."),
    click.option(
        "--clip",
        metavar="NAME",
        help="ViT-B/16, ViT-B/32, RN50, or any open_clip model by its hub name or its folder.",
    ),
    click.option("--clip-weights", type=_PATH, help="A file of other weights for that CLIP model."),
    click.option(
        "--prompt",
        multiple=True,
        metavar="TEXT",
        help="A template for the class names, such as 'a video of {}'. May be repeated.",
    ),
    click.option(
        "--video-model",
        metavar="NAME",
        help="Also run a video encoder, such as facebook/vjepa2-vitl-fpc64-256.",
    ),
    click.option(
        "--encoder",
        multiple=True,
        metavar="FILE.py:Class",
        help="Also run an encoder of your own. May be repeated.",
    ),
    click.option(
        "--tracker",
        metavar="NAME",
        help="cotracker, flow (optical flow, for CPUs), or your own as FILE.py:Class.",
    ),
    click.option("--tracker-weights", type=_PATH, help="A file of weights for the tracker."),
    click.option("--points", type=int, help="The number of points that are tracked in each video."),
    click.option("--clusters", type=int, help="The number of clusters among which the points are shared."),
)


@click.command("extract", cls=Command)
@click.argument("dataset", type=click.Choice(list(DATASETS)), metavar="DATASET")
@click.option("--data", type=_PATH, help="The videos' folder, or the CSV file.  [default: data/DATASET]")
@click.option("--cache", metavar="DIR", help="A folder or an s3:// address.  [default: stores/DATASET]")
@click.option(
    "--preset",
    type=click.Choice(list(PRESETS)),
    default="paper",
    help="paper for a GPU (the default), lite for a CPU.",
)
@click.option("--splits", type=_PATH, help="A folder of split lists to use in place of the official ones.")
@click.option(
    "--as-split", type=click.Choice(SPLITS), help="Put every class of a folder or CSV file in this split."
)
@click.option(
    "--column",
    multiple=True,
    metavar="FIELD=HEADING",
    help="Which column of a CSV file holds a field, as in start=onset; ignore=HEADING passes over one.",
)
@click.option(
    "--seed", type=click.IntRange(0), default=0, help="Splits the classes where the data has no splits."
)
@click.option("--allow-missing", is_flag=True, help="Go on without the videos that are missing or fail.")
@click.option("--dry-run", is_flag=True, help="Show what is found and how large the cache will be.")
@click.option(
    "--redo", multiple=True, metavar="LAYER", help="Replace a layer, such as appearance, motion or clip."
)
@click.option("--variant", metavar="NAME", help="Keep the layers that differ from the cache's as LAYER.NAME.")
@click.option("--views", type=int, help="Augmented views to cache of each training video.")
@model_options
@click.option(
    "--clip-tokens",
    type=int,
    metavar="K",
    help="Cache the tokens ahead of CLIP's last K blocks, to tune them.",
)
@_choice("clip_crop", "Crop frames as the papers do, or as the model does.  [default: papers for OpenAI's]")
@_choice("tracker_precision", "The precision in which CoTracker computes.  [default: float32]")
@click.option(
    "--tracks-from", type=_PATH, help="A folder of Trokens' published tracks, in place of tracking."
)
@_choice("sampling", "Where the points start.")
@_choice("clustering", "How the patches are clustered.")
@_choice("seeding", "The frame in which a cluster's points start.")
@_choice("decoder", "The video library.")
@_choice("precision", "Of DINOv2 and CLIP.  [default: the cache's, or by the hardware]")
@_choice("storage", "Of the patches; int8 takes half the bytes.")
@click.option(
    "--timeout",
    type=click.FloatRange(0, 1e6, min_open=True),
    default=60.0,
    help="Seconds that a video may stall the decoder.  [default: 60]",
)
@click.option("--device", help="cpu, cuda or cuda:N.  [default: by the hardware]")
@click.option(
    "--ray/--no-ray", default=None, help="Run on Ray.  [default: with several GPUs, or RAY_ADDRESS]"
)
@click.option("--workers", type=int, help="Ray actors.  [default: as many as the cluster holds]")
@click.option(
    "--gpus-per-worker",
    type=click.FloatRange(0, 1),
    help="A share of a GPU for each actor; 0 for CPU actors.",
)
@click.option("--cpus-per-worker", type=click.FloatRange(0, min_open=True), help="Cores for each actor.")
@json_option
def extract_command(
    dataset: str,
    data: Path | None,
    cache: str | None,
    preset: str,
    dry_run: bool,
    as_json: bool,
    **flags: Any,
) -> None:
    """Run the frozen models over a data set, and cache their features.

    DATASET is hmdb51, ucf101, kinetics, ssv2, ssv2-small, finegym, folder or csv. The same command again
    does only what is left.
    """
    from fsar.jobs.extract import run as job
    from fsar.jobs.extract.flags import prepare
    from fsar.progress import say

    cache = cache or f"stores/{dataset}"
    listing, settings, job_options = prepare(dataset, data or Path("data", dataset), cache, preset, flags)
    if dry_run:
        found = job.survey(listing, settings)
        return print_json(found) if as_json else _show_survey(found, listing.examples_missing, cache)

    from fsar.hardware import keep_freed_memory

    keep_freed_memory()
    result = job.extract(listing, cache, settings, job_options)
    if result.failed:
        say(f"Left out, since they failed:\n{result.failures()}")
    if as_json:
        failed = [{"id": video, "reason": reason} for video, reason in result.failed.items()]
        return print_json(vars(result) | {"failed": failed})
    return echo(f"{result.cache} holds {result.videos} videos; {result.extracted} were extracted now.")


def _show_survey(found: dict[str, Any], examples: Any, cache: str) -> None:
    from rich.filesize import decimal

    from fsar.stores.location import locate

    for split, counts in found["splits"].items():
        echo("{:<6}{classes:>5} classes{videos:>8} videos{missing:>8} missing".format(split, **counts))
    if examples:
        echo(f"Among the missing: {', '.join(examples)}")
    free = locate(cache).free_bytes()
    room = "" if free == float("inf") else f", and its disk has {decimal(int(free))} free"
    echo(f"The whole cache will take {decimal(found['bytes'])}{room}.")
