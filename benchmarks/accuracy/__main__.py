"""`python -m benchmarks.accuracy`."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
import numpy as np
from numpy.typing import NDArray

from benchmarks.accuracy.folds import class_accuracies
from fsar.errors import UsageError
from fsar.hardware import keep_freed_memory
from fsar.jobs.commands.base import Command
from fsar.jobs.commands.evaluate import Numbers
from fsar.jobs.commands.train import given_settings, machine_options, set_option
from fsar.jobs.sweep.plan import plan_sweep
from fsar.jobs.tables import to_markdown
from fsar.progress import say
from fsar.train.evaluation.scoring import mean_with_interval
from fsar.train.fit.training import TrainingJob

NOTE = (
    "Accuracy on held-out training and validation classes. Below the first row: the difference from it on "
    "the same episodes, with a 95% interval over classes, each averaged over the seeds."
)


@click.command(cls=Command, context_settings={"help_option_names": ["-h", "--help"]})
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--cache", "caches", multiple=True, metavar="DIR", help="In place of the file's; repeatable.")
@click.option("--seeds", type=Numbers(), default="0-2", show_default=True, help="Each deals its own folds.")
@click.option("--episodes", type=int, default=1000, show_default=True, help="For each fold.")
@click.option("--steps", type=int, metavar="N", help="The length of every run.")
@click.option("--no-run", is_flag=True, help="Score each head as it is built, as `fsar eval --method` does.")
@set_option
@machine_options
def main(file: Path, episodes: int, no_run: bool, assignments: tuple[str, ...], **flags: Any) -> None:
    """Compare the rows of a sweep file with its first, on folds over the training and validation classes."""
    keep_freed_memory()
    places = {key: flags.pop(key) for key in ("caches", "seeds")}
    sweep, cells = plan_sweep(file, settings=given_settings(None, assignments, flags), **places)
    if sweep.run_for_each_shots:
        raise UsageError(f"A fold trains one run for all shots. Remove `run_for_each_shots` from {file}.")
    protocol = replace(sweep.protocol, episodes=episodes)
    by_seed: defaultdict[tuple[str, str], list[NDArray[np.float64]]] = defaultdict(list)
    for count, cell in enumerate(cells, 1):
        found = class_accuracies(TrainingJob(cell.task.cache, cell.task.settings), protocol, untrained=no_run)
        by_seed[cell.row.name, cell.data.name].append(found)
        figures = " / ".join(f"{each:.1f}" for each in found.mean(1))
        say(f"{count} of {len(cells)}, {cell.row.name}, {cell.data.name}: {figures}")
    columns = {
        row.name: [column for data in sweep.data for column in np.mean(by_seed[row.name, data.name], 0)]
        for row in sweep.row
    }
    (name, reference), *others = columns.items()
    rows = [[name, *(f"{column.mean():.1f}" for column in reference)]]
    rows += [[name, *map(difference, row, reference)] for name, row in others]
    header = [f"{data.name} {ways}-way {shots}-shot" for data in sweep.data for ways, shots in sweep.columns]
    click.echo(to_markdown(["", *header], rows, [NOTE]), nl=False)


def difference(accuracies: NDArray[np.float64], reference: NDArray[np.float64]) -> str:
    """Of each class's accuracy (classes,). Episodes share their clips, so the interval is over classes."""
    return "{:+.1f} ± {:.1f}".format(*mean_with_interval(accuracies - reference))


if __name__ == "__main__":
    main()
