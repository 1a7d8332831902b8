"""`python -m benchmarks.speed`."""

import shlex
import sys
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click

from benchmarks.speed import sizes
from benchmarks.speed.bench import Bench
from benchmarks.speed.processes import ProcessError
from benchmarks.speed.rows import Results, Row
from benchmarks.speed.sections import commands, extraction, h100, overheads, training

SECTIONS: dict[str, Callable[[Bench], Iterator[Row | str]]] = {
    "extract": extraction.paper,
    "lite": extraction.lite,
    "floors": extraction.floors,
    "step": training.step,
    "eval": training.evaluation,
    "scoring": overheads.scoring,
    "reading": overheads.reading,
    "startup": overheads.startup,
    "h100": h100.targets,
    "commands": commands.commands,
}
"""Each yields rows, and notes on what it leaves out."""
USUAL = [name for name in SECTIONS if name != "commands"]

_FOLDER = click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path)
_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


def _sections(context: click.Context, parameter: click.Parameter, given: Sequence[str]) -> list[str]:
    names = [name.strip() for each in given for name in each.split(",")]
    return [click.Choice(list(SECTIONS)).convert(name, parameter, context) for name in names] or USUAL


@click.command(context_settings={"help_option_names": ["-h", "--help"]})
@click.option("--peer", type=_FOLDER, help="A checkout of pulkitkumar95/trokens.")
@click.option("--peer-python", type=_FILE, help="The Python of the peer's environment.  [default: this one]")
@click.option("--peer-path", type=_FOLDER, help="A folder of packages, as the peer's PYTHONPATH.")
@click.option("--only", multiple=True, callback=_sections, metavar="A,B", help=f"Of {', '.join(SECTIONS)}.")
@click.option("--video", type=_FILE, help="The clip to extract, in place of a generated one.")
@click.option("--data", type=_FOLDER, help="Class folders of clips for `lite`, in place of generated ones.")
@click.option("--device", type=click.Choice(["cpu", "cuda"]), help="[default: a GPU if there is one]")
@click.option("--tuned/--no-tuned", default=True, help="On a CPU, also time the baseline with malloc tuned.")
@click.option("--quick", is_flag=True, help="Tiny sizes, which show only that the benchmark works.")
@click.option("--scratch", type=_FOLDER, help="Where to put up to 16 GB for the time of the run.")
@click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    default="runs/speed.json",
    show_default=True,
    help="The results. The tables go beside them, in a .md file.",
)
def main(
    only: list[str], device: str | None, quick: bool, scratch: Path | None, out: Path, **options: Any
) -> None:
    """Time fsar beside the released Trokens code, with random weights and no downloads.

    Every section but `commands` runs by default. The status is 1 if one fails, not if it misses a target.
    """
    options = {
        name: value.absolute() if isinstance(value, Path) else value for name, value in options.items()
    }
    peer = options["peer"]
    if peer and not (peer / "point_tracking" / "new_point_tracking.py").is_file():
        raise click.BadParameter(f"{peer} is not a checkout of pulkitkumar95/trokens.", param_hint="--peer")
    if not peer and (options["peer_python"] or options["peer_path"]):
        raise click.UsageError("--peer-python and --peer-path need --peer DIR, the checkout itself.")
    if out.suffix != ".json":
        raise click.BadParameter(f"{out} does not end in .json.", param_hint="--out")
    with TemporaryDirectory(prefix="fsar-bench-", dir=scratch) as work:
        bench = Bench(work=Path(work), sizes=sizes.QUICK, device=device or "auto", **options)
        try:
            hardware = bench.side("machine.describe")
        except ProcessError as error:
            raise click.ClickException(str(error).splitlines()[-1]) from error
        full = sizes.GPU if hardware["device"] == "cuda" else sizes.CPU
        bench = replace(bench, device=hardware["device"], sizes=sizes.QUICK if quick else full)
        results = Results(
            command=shlex.join(["python", "-m", "benchmarks.speed", *sys.argv[1:]]),
            hardware=hardware,
            baseline="the released Trokens code"
            if peer
            else "CoTracker's own predictor and a plain float32 loop, since no --peer was given",
            sizes=asdict(bench.sizes),
            notes=["--quick: the models and inputs are tiny, so these figures mean nothing."]
            if quick
            else [],
        )
        for name in only:
            measure(name, bench, results, out)
    click.echo(results.markdown())
    sys.exit(1 if results.failures else 0)


def measure(name: str, bench: Bench, results: Results, out: Path) -> None:
    """Run one section, saving each row as it ends. A failure is recorded, and the others go on."""
    start = time.perf_counter()
    try:
        for item in SECTIONS[name](bench):
            if isinstance(item, Row):
                results.rows.append(item)
                click.echo(f"{name}: " + " | ".join(filter(None, item.cells().values())), err=True)
            else:
                results.notes.append(item)
            results.save(out)
    except Exception as error:  # noqa: BLE001
        results.failures[name] = str(error) if isinstance(error, ProcessError) else traceback.format_exc()
        click.echo(f"{name} failed. {results.failures[name]}", err=True)
    results.seconds[name] = round(time.perf_counter() - start, 1)
    results.save(out)


if __name__ == "__main__":
    main()
