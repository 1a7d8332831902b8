"""`fsar report`."""

from pathlib import Path

import click

from fsar.jobs.commands.base import Command, echo


@click.command("report", cls=Command)
@click.argument("runs", metavar="RUN...", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option(
    "-o", "--out", type=click.Path(path_type=Path), help="[default: report.html in the first run's folder]"
)
@click.option(
    "--cache", metavar="DIR", help="Show the runs on this cache, not on those they were trained on."
)
def report_command(runs: tuple[Path, ...], out: Path | None, cache: str | None) -> None:
    """Write one HTML page of the runs' scores, curves, confusions, alignments and attention."""
    from fsar.jobs.pictures.report import report

    echo(report(runs, out, cache))
