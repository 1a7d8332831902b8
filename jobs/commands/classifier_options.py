"""What `predict`, `fit` and `detect` share: the arguments and flags that say which classifier to use."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from fsar.errors import FsarError, UsageError, VideoError
from fsar.jobs.commands.base import Command, options
from fsar.jobs.commands.extract import model_options
from fsar.jobs.predict.model_name import is_model
from fsar.pipeline.datasets import refuse_url
from fsar.pipeline.settings import PRESETS
from fsar.pipeline.video.files import IMAGE_EXTENSIONS, VIDEO_EXTENSIONS, extension, is_system_file
from fsar.terminal import printable

if TYPE_CHECKING:
    from fsar.jobs.predict.classifier import Classifier

classifier_options = options(
    click.option(
        "--support",
        multiple=True,
        metavar="DIR|TABLE.csv",
        help="The examples: a folder with a subfolder of clips for each class, or a table with the columns "
        "video,start,end,label. It may be repeated.",
    ),
    click.option(
        "--complete",
        multiple=True,
        metavar="TABLE.csv",
        help="Like --support, for a table that labels every action in its videos. The time between its "
        "ranges gives examples of none.",
    ),
    click.option(
        "--column", multiple=True, metavar="FIELD=HEADING", help="Name a table's column, as in `extract csv`."
    ),
    click.option("--text/--no-text", default=True, help="Use the class names, or vision alone."),
    click.option(
        "--method", metavar="NAME", help="Your own head as FILE.py:Class, or a method that needs no run."
    ),
    click.option(
        "--preset",
        type=click.Choice(list(PRESETS)),
        help="The features to use without a run.  [default: accurate]",
    ),
    model_options,
    click.option("--device", metavar="D", help="cpu, cuda or cuda:N.  [default: a GPU if there is one]"),
)


class TakesDashedFiles(Command):
    """An argument such as `-clip.avi`, which `*.avi` may give, is a video if there is such a file."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        flags = {"--", *(name for each in self.get_params(ctx) for name in each.opts + each.secondary_opts)}
        safe = [f"./{a}" if a[:1] == "-" and a not in flags and os.path.lexists(a) else a for a in args]
        rest = super().parse_args(ctx, list(safe))
        typed = dict(zip(safe, args, strict=True))
        ctx.params["paths"] = [typed.get(path, path) for path in ctx.params["paths"] or ()]
        return rest


class Failures(list[VideoError]):
    """An `on_error` function that reports each unreadable clip, and remembers it for the exit status."""

    def __call__(self, error: VideoError) -> None:
        from fsar.progress import say

        self.append(error)
        say(f"Failed: {printable(str(error))}")

    def raise_if_any(self) -> None:
        if self:
            raise FsarError(f"{len(self)} clip(s) failed, for the reasons above, and were left out.")


def fitted_classifier(
    source: Path | None,
    failures: Failures,
    *,
    support: Sequence[str],
    complete: Sequence[str],
    column: Sequence[str],
    **flags: Any,
) -> "Classifier":
    """Make the classifier of `source_and_videos` and of the values of `classifier_options`."""
    from fsar.jobs.predict.support import find_support
    from fsar.pipeline.video.isolated import spare_child

    # Check the arguments first, since importing torch is slow.
    is_saved = source is not None and is_model(source)
    if is_saved and (support or complete or column or flags.pop("preset") or not flags.pop("text")):
        raise UsageError(
            f"{source} is fitted already, so leave out --support, --complete, --column, --preset and "
            "--no-text. To change it, run `fsar fit` again."
        )
    if not (is_saved or support or complete):
        raise UsageError(
            "There are no examples. Give --support DIR or --support TABLE.csv. `predict` and `detect` "
            "also take a saved classifier, whose name ends in .fsar, before the videos."
        )
    listing = None if is_saved else find_support(*support, complete=complete, column=column)
    click.get_current_context().with_resource(spare_child())

    from fsar.hardware import keep_freed_memory
    from fsar.jobs.predict.classifier import Classifier

    keep_freed_memory()
    if listing is None:
        return Classifier.load(str(source), progress=True, **flags)
    return Classifier(source, progress=True, **flags).fit_listing(listing, failures)


def _is_run(path: Path) -> bool:
    return os.path.isfile(path / "run.json")  # noqa: PTH113  (Path raises on a name that is too long)


def _is_system_path(path: str) -> bool:
    """Whether this is a system file, such as `Thumbs.db`, that a pattern like `FOLDER/*` matched."""
    name = Path(path).name
    return is_system_file(name) and not name.startswith(".")


def source_and_videos(paths: list[str]) -> tuple[Path | None, list[str]]:
    """The first path is a run or a model unless it looks like a video, so a mistyped one is never ignored."""
    paths = [path for path in paths if not _is_system_path(path)] or paths
    refuse_url(paths[0])
    first = Path(paths[0]).expanduser()
    for index, path in enumerate(Path(each).expanduser() for each in paths):
        kind = "a saved classifier" if is_model(path) else "a run" if _is_run(path) else None
        if kind and index:
            raise UsageError(f"{path} is {kind}. Name only one, before the videos.")
        if kind and len(paths) == 1:
            raise UsageError(f"{first} is {kind}. Name the videos to label after it.")
    if is_model(first) or _is_run(first):
        return first, paths[1:]
    if first.is_dir():
        is_video = any(extension(each.name) in IMAGE_EXTENSIONS for each in first.iterdir())
        problem = "is neither a run nor a folder of frames"
    elif first.exists():
        is_video = first.suffix not in (".json", ".safetensors")
        problem = "is neither a run's folder nor a video"
    else:
        is_video = paths[0] == "-" or extension(first.name) in VIDEO_EXTENSIONS
        problem = "does not exist"
    if not is_video:
        raise FsarError(
            f"{first} {problem}. Name first a folder that `fsar train` made, a .fsar file that `fsar fit` "
            "made, or only videos; for all the videos of a folder, write FOLDER/*."
        )
    return None, paths
