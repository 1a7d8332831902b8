"""`fsar verify`."""

from collections import defaultdict
from dataclasses import asdict
from typing import TYPE_CHECKING

import click

from fsar.jobs.commands.base import Command, echo, json_option, print_json

if TYPE_CHECKING:
    from fsar.stores.verify import VerifyReport


@click.command("verify", cls=Command)
@click.argument("cache")
@click.option(
    "--repair", is_flag=True, help="Mark damaged values, so that `fsar extract` computes them again."
)
@json_option
def verify_command(cache: str, repair: bool, as_json: bool) -> None:
    """Read a whole cache, and name the videos whose values are damaged.

    The exit status is 1 if damage was found, even with --repair.
    """
    from fsar.stores.verify import verify

    report = verify(cache, repair=repair)
    if as_json:
        print_json(asdict(report))
    else:
        echo("\n".join(_lines(report)))
    if report.damage:
        raise click.exceptions.Exit(1)


def _lines(report: "VerifyReport") -> list[str]:
    from rich.filesize import decimal

    if not report.damage:
        state = "" if report.complete else " It is unfinished: run the same `fsar extract` command again."
        return [f"{report.cache} is intact: {report.videos} videos, {decimal(report.bytes)}.{state}"]
    found: defaultdict[str, list[str]] = defaultdict(list)
    for each in report.damage:
        found[f"{each.key}: {each.reason}"] += [f"  {each.id}"] if each.id else []
    lines = [line for heading, videos in found.items() for line in (heading, *videos)]
    videos = len({each.id for each in report.damage if each.id})
    files = len({each.key for each in report.damage})
    lines.append(f"{report.cache} has damage in {files} of its files and {videos} of its videos.")
    if report.repaired:
        marked = "The damaged values are marked. To restore them, run:"
        lines.append(marked if report.next_commands else "The cache is repaired.")
    else:
        lines.append("Run this again with --repair" + (", and then:" if report.next_commands else "."))
    return lines + [f"  {command}" for command in report.next_commands]
