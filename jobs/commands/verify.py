"""`fsar verify`."""

from collections import defaultdict
from dataclasses import asdict
from typing import TYPE_CHECKING

import click

from fsar.jobs.commands.base import Command, echo, json_option, print_json

if TYPE_CHECKING:
    from fsar.stores.verify import Verdict


@click.command("verify", cls=Command)
@click.argument("cache")
@click.option("--repair", is_flag=True, help="Leave what is damaged for the next `fsar extract` to do again.")
@json_option
def verify_command(cache: str, repair: bool, as_json: bool) -> None:
    """Read a whole cache, and name the videos whose values are damaged.

    The exit status is 1 where damage was found, also with --repair.
    """
    from fsar.stores.verify import verify

    verdict = verify(cache, repair=repair)
    if as_json:
        print_json(asdict(verdict))
    else:
        echo("\n".join(_lines(verdict)))
    if verdict.damage:
        raise click.exceptions.Exit(1)


def _lines(verdict: "Verdict") -> list[str]:
    from rich.filesize import decimal

    if not verdict.damage:
        state = "" if verdict.complete else " It is unfinished: run the same `fsar extract` command again."
        return [f"{verdict.cache} is sound: {verdict.videos} videos, {decimal(verdict.bytes)}.{state}"]
    found: defaultdict[str, list[str]] = defaultdict(list)
    for each in verdict.damage:
        found[f"{each.key}: {each.reason}"] += [f"  {each.id}"] if each.id else []
    lines = [line for heading, videos in found.items() for line in (heading, *videos)]
    videos = len({each.id for each in verdict.damage if each.id})
    files = len({each.key for each in verdict.damage})
    lines.append(f"{verdict.cache} has damage in {files} of its files and {videos} of its videos.")
    if verdict.repaired:
        lines.append("It is marked. To restore it, run:" if verdict.next_commands else "It is mended.")
    else:
        lines.append("Run this again with --repair" + (", and then:" if verdict.next_commands else "."))
    return lines + [f"  {command}" for command in verdict.next_commands]
