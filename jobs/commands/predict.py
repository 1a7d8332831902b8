"""`fsar predict`."""

from dataclasses import replace
from typing import Any

import click

from fsar.errors import UsageError
from fsar.jobs.commands.base import json_option, print_json
from fsar.jobs.commands.classifier_options import (
    Failures,
    TakesDashedFiles,
    classifier_options,
    fitted_classifier,
    source_and_videos,
)
from fsar.jobs.predict.model_name import is_model
from fsar.terminal import printable


@click.command("predict", cls=TakesDashedFiles)
@click.argument("paths", nargs=-1, required=True, metavar="[RUN|MODEL.fsar] VIDEO...")
@classifier_options
@click.option(
    "--window", type=float, metavar="SECONDS", help="Label each window of this length, to give a timeline."
)
@click.option(
    "--stride", type=float, metavar="SECONDS", help="The step between windows.  [default: half a window]"
)
@click.option("--always-label", is_flag=True, help="Give the most likely class, even where none fits.")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV alone on standard output.")
@json_option
def predict_command(
    paths: list[str],
    window: float | None,
    stride: float | None,
    as_csv: bool,
    as_json: bool,
    **flags: Any,
) -> None:
    """Label videos from a few examples of each class.

    MODEL.fsar is a file that `fsar fit` made. Otherwise give --support. RUN is a folder that `fsar train`
    made; without one, the untrained `fused` is used. A VIDEO is a file or a folder of frames.
    """
    from fsar.jobs.predict import output
    from fsar.jobs.predict.windows import Windows

    # Check the arguments first, since loading the models is slow.
    if as_csv and as_json:
        raise UsageError("--csv and --json both say what to print. Give only one.")
    timeline = Windows.given(window, stride) is not None
    source, videos = source_and_videos(paths)
    failures = Failures()
    classifier = fitted_classifier(source, failures, **flags)
    leave_one_out = None if source and is_model(source) else printable(str(classifier.leave_one_out()))
    predictions = [
        replace(each, video=click.format_filename(each.video))
        for each in classifier.predict(videos, window=window, stride=stride, on_error=failures)
    ]
    if as_json:
        print_json([each.to_json() for each in predictions])
    elif as_csv:
        click.echo(output.as_csv(predictions, classifier.classes, timeline=timeline), nl=False)
    elif predictions:
        click.echo(output.as_table(predictions, timeline=timeline))
    if leave_one_out:
        click.echo(leave_one_out, err=as_json or as_csv)
    failures.raise_if_any()
