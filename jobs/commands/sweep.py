"""`fsar sweep`."""

from pathlib import Path
from typing import Any

import click

from fsar.errors import FsarError
from fsar.jobs.commands.base import Command, echo, json_option, print_json
from fsar.jobs.commands.evaluate import Numbers
from fsar.jobs.commands.train import given_settings, machine_options, set_option
from fsar.jobs.tables import FORMATS


@click.command(cls=Command)
@click.argument("file", type=click.Path(path_type=Path))
@click.option(
    "--cache",
    "caches",
    multiple=True,
    metavar="DIR",
    help="Use this cache in place of the file's; may be repeated.",
)
@click.option(
    "--out", type=click.Path(path_type=Path), default="runs", help="The folder for the runs.  [default: runs]"
)
@click.option("--seeds", type=Numbers(), help="Use these seeds in place of the file's, such as 0-2.")
@click.option("--steps", type=int, metavar="N", help="Training steps of every run.")
@set_option
@click.option(
    "--format",
    "style",
    type=click.Choice(list(FORMATS)),
    default="markdown",
    show_default=True,
    help="The table's format.",
)
@click.option("--ray", is_flag=True, help="Spread the runs over a Ray cluster.")
@click.option("--dry-run", is_flag=True, help="Check every row and list the runs, without training.")
@machine_options
@json_option
def sweep(
    file: Path,
    assignments: tuple[str, ...],
    style: str,
    ray: bool,
    dry_run: bool,
    as_json: bool,
    **flags: Any,
) -> None:
    """Train and score the rows of a sweep file, and print one table. Finished runs are skipped."""
    from fsar.hardware import keep_freed_memory
    from fsar.jobs.sweep.plan import plan_sweep
    from fsar.jobs.sweep.run import run_sweep

    keep_freed_memory()
    places = {key: flags.pop(key) for key in ("caches", "seeds", "out")}
    settings = given_settings(None, assignments, flags)
    if dry_run:
        runs = [
            {
                "row": c.row.name,
                "data": c.data.name,
                "run": str(c.task.out),
                "done": bool(c.task.saved_scores()),
            }
            for c in plan_sweep(file, settings=settings, **places)[1]
        ]
        lines = (
            "{:<6} {run}  {row}, {data}".format("done" if run["done"] else "to do", **run) for run in runs
        )
        return print_json(runs) if as_json else echo("\n".join(lines))
    table = run_sweep(file, settings=settings, ray=ray, progress=True, **places)
    if as_json:
        print_json(table.records)
    else:
        echo(table.render(style), nl=False)
    if table.failures:
        raise FsarError("\n".join(table.failures))
    return None
