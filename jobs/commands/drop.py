"""`fsar drop`."""

import click

from fsar.jobs.commands.base import Command, echo


@click.command("drop", cls=Command)
@click.argument("cache")
@click.argument("layers", nargs=-1, required=True, metavar="LAYER...")
def drop_command(cache: str, layers: tuple[str, ...]) -> None:
    """Delete layers of a cache, such as tokens or motion.grid, with their augmented views.

    `fsar info` lists the layers. Only `fsar extract` can bring one back.
    """
    from fsar.stores.cache import open_cache
    from fsar.stores.writer import open_writer

    with open_writer(open_cache(cache, keep_copy=False).location) as writer:
        echo(f"Dropped {', '.join(writer.drop(layers))} from {writer.location}.")
