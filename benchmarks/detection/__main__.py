"""`python -m benchmarks.detection`."""

from pathlib import Path

import click

import fsar
from benchmarks.detection.recordings import hmdb_task, weizmann_task, write_recording
from fsar.hardware import keep_freed_memory
from fsar.jobs.detect.truth import Agreement, agreement, read_truth
from fsar.pipeline.video.decode import duration
from fsar.stores.listing import Source

TASKS = {"hmdb-mini": hmdb_task, "weizmann": weizmann_task}


@click.command(context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.argument("sets", nargs=-1, type=click.Choice(list(TASKS)))
@click.option(
    "--data",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    default="../shared/data",
    help="The folder that holds the sets.",
)
@click.option(
    "--split", type=click.Choice(["dev", "test"]), default="dev", help="Choose a design on dev only."
)
@click.option("--recordings", default=3, help="How many to draw from each set.")
@click.option("--preset", default="accurate", help="The features.")
@click.option("--out", type=Path, default="runs/detection", help="Where the recordings are written.")
def main(sets: list[str], data: Path, split: str, recordings: int, preset: str, out: Path) -> None:
    """Score `fsar detect` on recordings that are joined by cross-fades, from five examples a class."""
    keep_freed_memory()
    classifier = fsar.Classifier(preset=preset)
    for name in sets or TASKS:
        total = Agreement()
        for number in range(recordings):
            task, video = TASKS[name](data / name, split, number), out / f"{name}-{split}-{number}.mp4"
            write_recording(task.stretches, video)
            seconds = duration(Source(str(video)))
            (truth,) = read_truth(video.with_suffix(".csv"), {str(video): seconds}).values()
            found = classifier.fit(task.examples).detect(video)
            total += (own := agreement(found, truth, classifier.classes, seconds))
            click.echo(f"{video.name}: {own}", err=True)
        click.echo(f"{name}, {split}: {total}")


if __name__ == "__main__":
    main()
