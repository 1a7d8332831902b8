"""`fsar info`."""

from typing import Any

import click

from fsar.jobs.commands.base import Command, json_option, print_json


@click.command("info", cls=Command)
@click.argument("cache")
@click.option("--videos", is_flag=True, help="List every usable video, with its row.")
@json_option
def info_command(cache: str, videos: bool, as_json: bool) -> None:
    """Show what a cache holds, with which settings, and which videos failed."""
    from fsar.stores.cache import open_cache
    from fsar.stores.summary import summarise

    summary = summarise(open_cache(cache, keep_copy=False), with_rows=videos)
    if as_json:
        print_json(summary)
    else:
        click.echo("\n".join(_lines(summary)))


def _lines(summary: dict[str, Any]) -> list[str]:
    from rich.filesize import decimal

    state = "complete" if summary["complete"] else "unfinished: run the same `fsar extract` command again"
    lines = [
        f"{summary['dataset'] or 'No data set yet'}: {summary['videos']} videos, {decimal(summary['bytes'])}, "
        f"format {summary['format']}, {state}"
    ]
    split_line = "  {:<6}{classes:>5} classes{videos:>8} videos{coverage:>8.1%} of the split"
    lines += [split_line.format(split, **counts) for split, counts in summary["splits"].items()]
    for name, settings in summary["layers"].items():
        shown = " ".join(
            f"{key}={value}" for key, value in settings.items() if not isinstance(value, dict | list)
        )
        left = summary["pending"].get(name)
        lines.append(f"{name}: {shown}" + (f" ({left} videos left)" if left else ""))
    lines += [f"An unfinished --redo of {name} waits beside the old layer." for name in summary["redoing"]]
    lines += [f"failed {each['id']}: {each['reason']}" for each in summary["failed"]]
    lines += ["{row}\t{split}\t{label}\t{id}".format(**row) for row in summary.get("rows", ())]
    return lines
