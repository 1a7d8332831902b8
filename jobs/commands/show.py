"""`fsar show`."""

from pathlib import Path

import click

from fsar.jobs.commands.base import Command, echo


@click.command("show", cls=Command)
@click.argument("cache")
@click.argument("video_id")
@click.option(
    "-o",
    "--out",
    required=True,
    type=click.Path(path_type=Path),
    help="The file to write: .gif, .mp4, or .png for the frames side by side.",
)
@click.option("--variant", metavar="NAME", help="Draw the points of this variant of the cache.")
def show_command(cache: str, video_id: str, out: Path, variant: str | None) -> None:
    """Draw a video's clusters, points and trails. `fsar info CACHE --videos` lists the ids."""
    from fsar.jobs.pictures.show import show

    echo(show(cache, video_id, out, variant=variant))
