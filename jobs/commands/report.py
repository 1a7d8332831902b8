"""`fsar report`."""

from pathlib import Path

import click

from fsar.jobs.commands.base import Command, echo


@click.command("report", cls=Command)
@click.argument("runs", metavar="RUN...", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option(
    "-o",
    "--out",
    type=click.Path(path_type=Path),
    help="The HTML file to write.  [default: report.html in the first run's folder]",
)
@click.option(
    "--cache", metavar="DIR", help="Use this cache in place of the ones that the runs were trained on."
)
@click.option(
    "--method",
    multiple=True,
    metavar="FILE.py:Class",
    help="The class of a run of your own head; may be repeated.",
)
def report_command(
    runs: tuple[Path, ...], out: Path | None, cache: str | None, method: tuple[str, ...]
) -> None:
    """Write one HTML page of the runs' scores, curves, mistakes, alignments and attention."""
    from fsar.jobs.pictures.report import report

    echo(report(runs, out, cache, method=method))
