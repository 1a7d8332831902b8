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
        "--frames",
        type=int,
        metavar="N",
        help="Embed this many frames of each video, from 4 to 64.  [default: 8]",
    ),
    click.option(
        "--dino", metavar="NAME", help="Use this DINOv2 or DINOv3 model, given by hub name or folder."
    ),
    click.option(
        "--clip",
        metavar="NAME",
        help="Use this image-text model: ViT-B/16, ViT-B/32, RN50, or an open_clip hub name or folder.",
    ),
    click.option("--clip-weights", type=_PATH, help="Load the CLIP model's weights from this file."),
    click.option(
        "--prompt",
        multiple=True,
        metavar="TEXT",
        help="Put the class names into this template, such as 'a video of {}'. It may be repeated.",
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
        help="Also run an encoder of your own. It may be repeated.",
    ),
    click.option(
        "--tracker",
        metavar="NAME",
        help="Track points with cotracker, flow (optical flow, for CPUs), or your own as FILE.py:Class.",
    ),
    click.option("--tracker-weights", type=_PATH, help="Load the tracker's weights from this file."),
    click.option("--points", type=int, help="Track this many points in each video."),
    click.option("--clusters", type=int, help="Sample the points from this many clusters of patches."),
    _choice(
        "precision",
        "Run the encoders in this precision. int8 is for CPUs without bfloat16, and needs the extra `int8`.  "
        "[default: that of the cache or the classifier, or else by the hardware]",
    ),
)
ray_options = options(
    click.option(
        "--ray/--no-ray",
        default=None,
        help="Run on Ray, or in one process.  [default: Ray with several GPUs, or RAY_ADDRESS]",
    ),
    click.option(
        "--workers", type=int, help="Use this many Ray workers.  [default: as many as the cluster holds]"
    ),
    click.option(
        "--gpus-per-worker",
        type=click.FloatRange(0, 1),
        help="Give each Ray worker this fraction of a GPU. With 0, the workers use only CPUs.",
    ),
    click.option(
        "--cpus-per-worker",
        type=click.FloatRange(0, min_open=True),
        help="Give each Ray worker this many cores.",
    ),
)


@click.command("extract", cls=Command)
@click.argument("dataset", type=click.Choice(list(DATASETS)), metavar="DATASET")
@click.option(
    "--data", type=_PATH, help="Read the videos from this folder or CSV file.  [default: data/DATASET]"
)
@click.option(
    "--cache",
    metavar="DIR",
    help="Write the cache to this folder or s3:// address.  [default: stores/DATASET]",
)
@click.option(
    "--preset",
    type=click.Choice(list(PRESETS)),
    default="paper",
    help="Start from these settings: paper for a GPU, accurate for your own videos, or lite for "
    "speed.  [default: paper]",
)
@click.option("--splits", type=_PATH, help="Use the split lists in this folder instead of the official ones.")
@click.option(
    "--as-split", type=click.Choice(SPLITS), help="Put every class of a folder or CSV file in this split."
)
@click.option(
    "--column",
    multiple=True,
    metavar="FIELD=HEADING",
    help="Say which column of a CSV file holds a field, as in start=onset. ignore=HEADING skips a column.",
)
@click.option(
    "--seed",
    type=click.IntRange(0),
    default=0,
    help="Split the classes with this seed if the data has no splits.",
)
@click.option("--allow-missing", is_flag=True, help="Continue without the videos that are missing or fail.")
@click.option("--dry-run", is_flag=True, help="Only show the videos found and the cache's future size.")
@click.option(
    "--redo",
    multiple=True,
    metavar="LAYER",
    help="Extract this layer again, such as appearance, motion or clip.",
)
@click.option(
    "--variant", metavar="NAME", help="Add layers with other settings as LAYER.NAME, beside the old ones."
)
@click.option("--views", type=int, help="Cache this many augmented views of each training video.")
@click.option(
    "--dense/--no-dense",
    default=None,
    help="Cache dense motion, which fused reads.  [default: yes, unless the cache was made without it]",
)
@model_options
@click.option(
    "--clip-tokens",
    type=int,
    metavar="K",
    help="Cache the input tokens of CLIP's last K blocks, so that these blocks can be fine-tuned.",
)
@_choice(
    "clip_crop", "Crop frames as the papers do, or as the model does.  [default: papers for OpenAI's CLIP]"
)
@_choice("tracker_precision", "Run CoTracker in this precision.  [default: float32]")
@click.option(
    "--tracks-from", type=_PATH, help="Read Trokens' published tracks from this folder instead of tracking."
)
@_choice("sampling", "Sample the points from clusters of patches (semantic), or on a grid.")
@_choice("clustering", "Cluster the patches by k-means, or by bipartite token merging.")
@_choice("seeding", "Start a cluster's points in the frame where it is largest, or where it first appears.")
@_choice("decoder", "Decode the videos with this library.")
@_choice("storage", "Store the patch features in this type. int8 takes half the space.")
@click.option(
    "--timeout",
    type=click.FloatRange(0, 1e6, min_open=True),
    default=60.0,
    help="Fail a video after this many seconds without progress in decoding.  [default: 60]",
)
@click.option("--device", help="Run the models on cpu, cuda or cuda:N.  [default: by the hardware]")
@ray_options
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

    DATASET is hmdb51, ucf101, kinetics, ssv2, ssv2-small, finegym, folder or csv. Run the same command
    again to resume: only what is missing is extracted.
    """
    from fsar.jobs.extract import run as job
    from fsar.jobs.extract.flags import prepare
    from fsar.progress import say

    cache = cache or f"stores/{dataset}"
    listing, settings, job_options = prepare(dataset, data or Path("data", dataset), cache, preset, flags)
    if dry_run:
        found = job.dry_run_summary(listing, settings)
        return print_json(found) if as_json else _show_dry_run(found, listing.examples_missing, cache)

    from fsar.hardware import keep_freed_memory

    keep_freed_memory()
    result = job.extract(listing, cache, settings, job_options)
    if result.failed:
        say(f"These videos failed and were left out:\n{result.failures()}")
    if as_json:
        failed = [{"id": video, "reason": reason} for video, reason in result.failed.items()]
        return print_json(vars(result) | {"failed": failed})
    return echo(f"{result.cache} holds {result.videos} videos; {result.extracted} were extracted now.")


def _show_dry_run(found: dict[str, Any], examples: Any, cache: str) -> None:
    from rich.filesize import decimal

    from fsar.stores.location import locate

    for split, counts in found["splits"].items():
        echo("{:<6}{classes:>5} classes{videos:>8} videos{missing:>8} missing".format(split, **counts))
    if examples:
        echo(f"Among the missing: {', '.join(examples)}")
    free = locate(cache).free_bytes()
    room = "" if free == float("inf") else f", and its disk has {decimal(int(free))} free"
    echo(f"The whole cache will take {decimal(found['bytes'])}{room}.")
