"""`fsar demo`."""

from pathlib import Path

import click

from fsar.jobs.commands.base import Command, echo


@click.command("demo", cls=Command)
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    default="demo",
    show_default=True,
    metavar="DIR",
    help="The folder for the clips, the cache, the runs and the pictures.",
)
@click.option(
    "--clips",
    type=click.IntRange(6),
    default=16,
    show_default=True,
    help="How many clips to draw of each class.",
)
@click.option("--steps", type=click.IntRange(0), help="Training steps.  [default: while validation improves]")
def demo_command(out: Path, clips: int, steps: int | None) -> None:
    """Draw clips that differ only in motion; extract, train, score unseen classes and write a report."""
    from fsar.hardware import keep_freed_memory
    from fsar.jobs.demo.run import run_demo

    keep_freed_memory()
    demo = run_demo(out, clips_per_class=clips, steps=steps)
    for run in demo.runs:
        echo("\n".join(map(str, run.results)))
    echo(f"A clip's points and trails: {demo.picture}\nThe report: {demo.page}")
