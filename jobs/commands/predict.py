"""`fsar predict`."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from fsar.errors import FsarError, UsageError, VideoError
from fsar.jobs.commands.base import Command, json_option, print_json
from fsar.jobs.commands.extract import model_options
from fsar.pipeline.datasets import refuse_url
from fsar.pipeline.settings import PRESETS
from fsar.pipeline.video.files import IMAGE_EXTENSIONS, VIDEO_EXTENSIONS, extension, is_system_file
from fsar.terminal import printable


class _TakesDashedFiles(Command):
    """An argument such as `-clip.avi`, which `*.avi` may give, is a video if there is such a file."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        flags = {"--", *(name for each in self.get_params(ctx) for name in each.opts + each.secondary_opts)}
        safe = [f"./{a}" if a[:1] == "-" and a not in flags and os.path.lexists(a) else a for a in args]
        rest = super().parse_args(ctx, list(safe))
        typed = dict(zip(safe, args, strict=True))
        ctx.params["paths"] = [typed.get(path, path) for path in ctx.params["paths"] or ()]
        return rest


@click.command("predict", cls=_TakesDashedFiles)
@click.argument("paths", nargs=-1, required=True, metavar="[RUN] VIDEO...")
@click.option(
    "--support",
    required=True,
    metavar="DIR",
    help="A folder with one subfolder of example clips for each class.",
)
@click.option(
    "--window", type=float, metavar="SECONDS", help="Label each window of this length, to give a timeline."
)
@click.option(
    "--stride", type=float, metavar="SECONDS", help="The step between windows.  [default: half a window]"
)
@click.option("--text/--no-text", default=True, help="Use the class names, or vision alone.")
@click.option(
    "--method", metavar="NAME", help="Your own head as FILE.py:Class, or a method that needs no run."
)
@click.option(
    "--preset",
    type=click.Choice(list(PRESETS)),
    help="The features to use without a run.  [default: accurate]",
)
@model_options
@click.option("--device", metavar="D", help="cpu, cuda or cuda:N.  [default: a GPU if there is one]")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV alone on standard output.")
@json_option
def predict_command(
    paths: list[str],
    support: str,
    window: float | None,
    stride: float | None,
    as_csv: bool,
    as_json: bool,
    **flags: Any,
) -> None:
    """Label videos from a few examples of each class.

    RUN is a folder that `fsar train` made; without one, the untrained `fused` is used. A VIDEO is a file or a
    folder of frames.
    """
    from fsar.jobs.predict import output
    from fsar.jobs.predict.support import find_support
    from fsar.jobs.predict.windows import Windows
    from fsar.progress import say

    # Check the arguments first, since loading the models is slow.
    if as_csv and as_json:
        raise UsageError("--csv and --json both say what to print. Give only one.")
    timeline = Windows.given(window, stride) is not None
    run, videos = _run_and_videos([path for path in paths if not _is_system_path(path)] or paths)
    clips = find_support(support)

    from fsar.hardware import keep_freed_memory
    from fsar.jobs.predict.classifier import Classifier

    keep_freed_memory()
    failures = []

    def failed(error: VideoError) -> None:
        failures.append(error)
        say(f"Failed: {printable(str(error))}")

    classifier = Classifier(run, progress=True, **flags).fit_clips(clips, failed)
    leave_one_out = printable(str(classifier.leave_one_out()))
    predictions = [
        replace(each, video=click.format_filename(each.video))
        for each in classifier.predict(videos, window=window, stride=stride, on_error=failed)
    ]
    if as_json:
        print_json([each.to_json() for each in predictions])
    elif as_csv:
        click.echo(output.as_csv(predictions, classifier.classes, timeline=timeline), nl=False)
    elif predictions:
        click.echo(output.as_table(predictions, timeline=timeline))
    click.echo(leave_one_out, err=as_json or as_csv)
    if failures:
        raise FsarError(f"{len(failures)} clip(s) failed, for the reasons above, and were left out.")


def _is_system_path(path: str) -> bool:
    """Whether this is a system file, such as `Thumbs.db`, that a pattern like `FOLDER/*` matched."""
    name = Path(path).name
    return is_system_file(name) and not name.startswith(".")


def _run_and_videos(paths: list[str]) -> tuple[Path | None, list[str]]:
    """The first path is a run unless it looks like a video, so that a mistyped run is never ignored."""
    refuse_url(paths[0])
    first = Path(paths[0]).expanduser()
    if (first / "run.json").is_file():
        if len(paths) == 1:
            raise UsageError(f"{first} is a run. Name the videos to label after it.")
        return first, paths[1:]
    for path in paths[1:]:
        if Path(path, "run.json").is_file():
            raise UsageError(f"{path} is a run. Name only one, before the videos.")
    if first.is_dir():
        is_video = any(extension(each.name) in IMAGE_EXTENSIONS for each in first.iterdir())
        problem = "is neither a run nor a folder of frames"
    elif first.exists():
        is_video = first.suffix not in (".json", ".safetensors")
        problem = "is neither a run's folder nor a video"
    else:
        is_video = extension(first.name) in VIDEO_EXTENSIONS
        problem = "does not exist"
    if not is_video:
        raise FsarError(
            f"{first} {problem}. Name first a folder that `fsar train` made, or only videos; for all the "
            "videos of a folder, write FOLDER/*."
        )
    return None, paths
