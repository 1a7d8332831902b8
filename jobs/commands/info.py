"""`fsar info`."""

from typing import Any

import click

from fsar.errors import UsageError
from fsar.jobs.commands.base import Command, echo, json_option, print_json
from fsar.terminal import printable


@click.command("info", cls=Command)
@click.argument("cache")
@click.option("--videos", is_flag=True, help="List every usable video, with its row.")
@click.option("--stats", is_flag=True, help="Show the tracks' visibility, motion and clusters by class.")
@click.option("--layer", metavar="NAME", help="Compute --stats from this motion layer.  [default: motion]")
@json_option
def info_command(cache: str, videos: bool, stats: bool, layer: str | None, as_json: bool) -> None:
    """Show what a cache holds, with which settings, and which videos failed."""
    from fsar.stores.cache import open_cache
    from fsar.stores.summary import summarise

    if layer and not stats:
        raise UsageError("--layer chooses the layer that --stats reads. Add --stats, or leave out --layer.")
    opened = open_cache(cache, keep_copy=False)
    summary = summarise(opened, with_rows=videos)
    if stats:
        from fsar.stores.statistics import track_statistics

        summary["stats"] = track_statistics(opened, layer or "motion")
    if as_json:
        print_json(summary)
    else:
        echo("\n".join(_lines(summary)))


def _lines(summary: dict[str, Any]) -> list[str]:
    from rich.filesize import decimal

    state = "complete" if summary["complete"] else "unfinished: run the same `fsar extract` command again"
    lines = [
        f"{summary['dataset'] or 'No data set yet'}: {summary['videos']} videos, "
        f"{decimal(summary['bytes'])}, format {summary['format']}, {state}"
    ]
    split_line = "  {:<6}{classes:>5} classes{videos:>8} videos{coverage:>8.1%} of the split"
    lines += [split_line.format(split, **counts) for split, counts in summary["splits"].items()]
    for name, settings in summary["layers"].items():
        shown = " ".join(
            f"{key}={value}" for key, value in settings.items() if not isinstance(value, dict | list)
        )
        left = summary["pending"].get(name)
        lines.append(f"{name}: {shown}" + (f" ({left} videos left)" if left else ""))
    lines += [
        f"{name}: skipped, because this version of fsar does not know its kind"
        for name in summary["unknown_layers"]
    ]
    lines += [
        f"A --redo of {name} is unfinished. The old layer is still used." for name in summary["redoing"]
    ]
    lines += [f"failed {each['id']}: {each['reason']}" for each in summary["failed"]]
    rows = [[row[key] for key in ("row", "split", "label", "id")] for row in summary.get("rows", ())]
    statistics = _statistics_lines(summary["stats"]) if "stats" in summary else []
    return [
        *map(printable, lines),
        *("\t".join(printable(str(cell)) for cell in row) for row in rows),
        *map(printable, statistics),
    ]


def _statistics_lines(stats: dict[str, Any]) -> list[str]:
    columns = {
        "videos": "d",
        "visible": ".1%",
        "motion": ".2%",
        "clusters": ".1f",
        "fewest_points": ".1f",
        "most_points": ".1f",
        "narrowest": ".1%",
        "widest": ".1%",
    }
    lines = ["", "split " + "".join(f"{name.partition('_')[0]:>10}" for name in columns) + "  class"]
    for each in (*stats["classes"], stats["all"] | {"split": "all", "label": ""}):
        cells = ("-" if each[name] is None else format(each[name], form) for name, form in columns.items())
        lines.append(
            f"{each['split']:<6}{''.join(f'{cell:>10}' for cell in cells)}  {each['label']}".rstrip()
        )
    failed = stats["tracking_failed"]
    lines.append(f"Tracking failed in {len(failed)} of the videos" + (":" if failed else "."))
    return lines + [f"  {each['id']}: {each['reason']}" for each in failed]
