"""`fsar detect`."""

import signal
import sys
import threading
from collections.abc import Iterable, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from fsar.errors import UsageError, VideoError
from fsar.jobs.commands.base import echo, json_option, json_text, print_json
from fsar.jobs.commands.classifier_options import (
    Failures,
    TakesDashedFiles,
    classifier_options,
    fitted_classifier,
    source_and_videos,
)
from fsar.jobs.commands.extract import ray_options
from fsar.jobs.detect.segments import Segment
from fsar.stores.listing import Source

if TYPE_CHECKING:
    from fsar.jobs.predict.classifier import Classifier

_FILE = click.Path(dir_okay=False, path_type=Path)


@click.command("detect", cls=TakesDashedFiles)
@click.argument("paths", nargs=-1, required=True, metavar="[RUN|MODEL.fsar] VIDEO...")
@classifier_options
@click.option(
    "-o",
    "--output",
    "outputs",
    type=_FILE,
    multiple=True,
    help="Also write a table (.csv), subtitles (.vtt) or a page for review (.html). May be repeated.",
)
@click.option("--truth", type=_FILE, metavar="TABLE.csv", help="Score the result against these segments.")
@click.option("--always-label", is_flag=True, help="Give all of the time a class, even where none fits.")
@ray_options
@json_option
def detect_command(
    paths: list[str], outputs: Sequence[Path], truth: Path | None, as_json: bool, **flags: Any
) -> None:
    """Find where each action happens in long recordings.

    A VIDEO is a file, a folder of frames, or - for standard input. Run the same command again to resume.
    """
    from fsar.jobs.detect import output
    from fsar.jobs.detect.truth import Agreement, agreement, read_truth, unknown_labels
    from fsar.jobs.extract.workers import PoolSettings, require_persistent_paths
    from fsar.pipeline.video.sampling import PIPE
    from fsar.progress import say

    # Check the arguments first, since loading the models is slow.
    source, videos = source_and_videos(paths)
    on_ray = {each.name: flags.pop(each.name) for each in fields(PoolSettings) if each.name != "device"}
    pool, from_pipe = PoolSettings(device=flags["device"], **on_ray), PIPE in videos
    if from_pipe and (len(videos) > 1 or truth):
        raise UsageError("Standard input (-) is read alone: leave out the other videos and --truth.")
    if from_pipe and sys.stdin.isatty():
        raise UsageError(
            "Send a video to standard input, as in `ffmpeg -i INPUT -f matroska - | fsar detect`."
        )
    for target in outputs:
        require_persistent_paths({"-o": target})
        output.check_output(target, len(set(videos)), from_pipe=from_pipe)
        if truth and target.resolve() == truth.resolve():
            raise UsageError(f"-o would replace {truth}, which --truth names. Choose another name.")
    failures = Failures()
    durations = {} if from_pipe else _durations(videos, failures)
    if not (durations or from_pipe):
        failures.raise_if_any()
    true = read_truth(truth, durations, flags["column"]) if truth else {}
    if truth and not (flags["support"] or flags["complete"]):
        flags["column"] = ()  # it was for the truth alone

    classifier = fitted_classifier(source, failures, **flags)
    if unknown := unknown_labels(true, classifier.classes):
        say(f"These labels of {truth} are not classes, and count as unrelated time: {', '.join(unknown)}.")
    if from_pipe:
        found = _follow_pipe(classifier, failures, as_json=as_json, keep=bool(outputs))
    else:
        from fsar.jobs.detect.recordings import detect_recordings

        found = detect_recordings(classifier, list(map(Source, durations)), pool, failures)
        _print((segment for own in found.values() for segment in own), as_json=as_json)
    if true and found:
        each = (agreement(found[path], true[path], classifier.classes, durations[path]) for path in found)
        echo(sum(each, Agreement()), err=as_json)
    for target in outputs if found else ():
        output.write_segments(target, found, classifier.classes)
        say(f"Wrote {target}.")
    failures.raise_if_any()


def _durations(videos: Iterable[str], failures: Failures) -> dict[str, float]:
    """Return the length of each recording that can be opened, and report the others at once."""
    from fsar.jobs.predict.clips import path_list
    from fsar.pipeline.video.isolated import IsolatedDecoder

    durations = {}
    with IsolatedDecoder(fps=1) as decoder:
        for path in dict.fromkeys(path_list(videos)):
            try:
                durations[path] = decoder.duration(Source(path))
            except VideoError as error:
                failures(error)
    return durations


def _print(found: Iterable[Segment], *, as_json: bool) -> None:
    from fsar.jobs.detect.output import as_table

    segments = [replace(each, video=click.format_filename(each.video)) for each in found]
    if as_json:
        print_json([each.to_json() for each in segments])
    else:
        click.echo(as_table(segments) if segments else "No segment shows any of the classes.\n", nl=False)


def _follow_pipe(
    classifier: "Classifier", failures: Failures, *, as_json: bool, keep: bool
) -> dict[str, list[Segment]]:
    """Print each segment as it ends. SIGTERM or the first Ctrl-C ends the stream, so nothing is lost."""
    from fsar.jobs.detect.detector import Detector
    from fsar.jobs.detect.output import cells
    from fsar.pipeline.video.sampling import PIPE

    def interrupt(*_: object) -> None:
        stop.set()
        signal.signal(signal.SIGINT, previous[signal.SIGINT])

    stop, kept, separator, broken = threading.Event(), [], " ", False
    previous = {each: signal.signal(each, interrupt) for each in (signal.SIGINT, signal.SIGTERM)}
    click.echo("[\n" if as_json else "", nl=False)
    try:
        for segment in Detector(classifier).in_pipe(stop.is_set):
            click.echo(separator + json_text(segment.to_json()) if as_json else "  ".join(cells(segment)[1:]))
            separator = ","
            kept += [segment] * keep
    except VideoError as error:
        failures(error)
        broken = True
    finally:
        for each, handler in previous.items():
            signal.signal(each, handler)
    click.echo("]\n" if as_json else "", nl=False)
    return {} if broken and not kept else {PIPE: kept}
