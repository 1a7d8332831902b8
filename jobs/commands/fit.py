"""`fsar fit`."""

from pathlib import Path
from typing import Any

import click

from fsar.errors import UsageError
from fsar.jobs.commands.base import Command, echo
from fsar.jobs.commands.classifier_options import Failures, classifier_options, fitted_classifier
from fsar.jobs.predict.model_name import is_model
from fsar.outputs import require_replaceable, require_writable
from fsar.terminal import printable


@click.command("fit", cls=Command)
@click.argument("run", required=False, type=click.Path(path_type=Path))
@classifier_options
@click.option(
    "-o",
    "--out",
    required=True,
    metavar="MODEL.fsar",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The file to write.",
)
def fit_command(run: Path | None, out: Path, **flags: Any) -> None:
    """Make a classifier from a few examples of each class, and save it for `predict` and `detect`.

    RUN is a folder that `fsar train` made; without one, the untrained `fused` is used. The file works without
    the examples and without the run.
    """
    out, run = out.expanduser(), run and run.expanduser()
    if run and is_model(run):
        raise UsageError(f"{run} is fitted already. To add examples, give all of them, each with --support.")
    if not is_model(out):
        raise UsageError(f"-o is {out}. End its name with .fsar, by which `predict` tells it from a video.")
    require_replaceable(out)
    require_writable(out)
    failures = Failures()
    classifier = fitted_classifier(run, failures, **flags)
    classifier.save(out)
    echo(f"Saved {out}, with the classes {printable(', '.join(classifier.classes))}.")
    echo(printable(str(classifier.leave_one_out())))
    failures.raise_if_any()
