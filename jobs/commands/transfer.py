"""`fsar export` and `fsar import`."""

from dataclasses import asdict
from pathlib import Path

import click

from fsar.jobs.commands.base import Command, echo, json_option, print_json
from fsar.stores.listing import SPLITS

_file = click.argument("file", type=click.Path(path_type=Path), metavar="FILE.h5")


@click.command("export", cls=Command)
@click.argument("cache")
@_file
@click.option(
    "--split",
    "splits",
    type=click.Choice(SPLITS),
    multiple=True,
    help="Export only this split. It may be repeated.",
)
@click.option(
    "--layer",
    "layers",
    metavar="NAME",
    multiple=True,
    help="Export only this layer and its views. It may be repeated.",
)
@click.option("--overwrite", is_flag=True, help="Replace the file if it exists.")
@json_option
def export_command(
    cache: str, file: Path, splits: tuple[str, ...], layers: tuple[str, ...], overwrite: bool, as_json: bool
) -> None:
    """Write a cache, or some splits or layers of it, to one HDF5 file."""
    from rich.filesize import decimal

    from fsar.stores.hdf5_export import export_cache

    done = export_cache(cache, file, splits=splits, layers=layers, overwrite=overwrite)
    if as_json:
        return print_json(asdict(done))
    state = "" if done.complete else " The cache is unfinished, and so is the file."
    return echo(
        f"{done.file} holds {done.videos} videos ({', '.join(done.layers)}), {decimal(done.bytes)}.{state}"
    )


@click.command("import", cls=Command)
@_file
@click.argument("cache")
@json_option
def import_command(file: Path, cache: str, as_json: bool) -> None:
    """Make a cache from an exported file, or add the file to a cache of the same data set.

    Run the same command again to resume: only what is missing is imported.
    """
    from fsar.stores.hdf5_import import import_cache

    done = import_cache(file, cache)
    if as_json:
        return print_json(asdict(done))
    state = (
        "" if done.complete else " The cache is unfinished: import its other parts, or run `fsar extract`."
    )
    return echo(
        f"{done.cache} holds the file's {done.videos} videos; {done.imported} were imported now.{state}"
    )
