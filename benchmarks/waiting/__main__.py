"""`python -m benchmarks.waiting`."""

from pathlib import Path
from tempfile import TemporaryDirectory

import click

from benchmarks.processes import PROJECT
from benchmarks.waiting.cases import Cases, Version
from fsar.jobs.tables import to_markdown

CASES = ["clip", "timeline", "scoring", "busy", "decoding", "detect"]
FOLDER = click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path)


@click.command(context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.argument("names", nargs=-1, type=click.Choice(CASES))
@click.option(
    "--before", type=FOLDER, help="An earlier checkout of fsar. Without it, only this one is timed."
)
@click.option("--data", type=FOLDER, default="../shared/data/hmdb-mini", help="HMDB51's class folders.")
@click.option("--minutes", type=click.IntRange(1), default=60, help="The length of the long recordings.")
def main(names: list[str], before: Path | None, data: Path, minutes: int) -> None:
    """Time one clip, a timeline, scoring, a busy machine and long recordings. An hour takes 4 GB of disk."""
    if before and not (before / "fsar/cli.py").is_file():
        raise click.BadParameter(f"{before} is not a checkout of fsar.", param_hint="--before")
    with TemporaryDirectory(prefix="fsar-waiting-") as scratch:
        checkouts = {"Now": PROJECT} | ({"Before": before} if before else {})
        versions = {name: Version(checkout, Path(scratch, name)) for name, checkout in checkouts.items()}
        cases = Cases(versions=versions, data=data, folder=Path(scratch), minutes=minutes)
        for name in names or CASES:
            rows = list(getattr(cases, name)())
            click.echo(to_markdown(list(rows[0]), [list(row.values()) for row in rows]))


if __name__ == "__main__":
    main()
