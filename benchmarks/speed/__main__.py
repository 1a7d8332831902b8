"""`python -m benchmarks.speed`."""

import json
from dataclasses import asdict, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click

from benchmarks.speed import workload
from benchmarks.speed.sections import Benchmark
from fsar.jobs.tables import to_markdown

SECTIONS = ["extract", "step", "eval", "lite", "floors", "commands"]
FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)
FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command(context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.option("--peer", type=FOLDER, help="A checkout of Trokens. Without it, only fsar is timed.")
@click.option("--peer-python", type=FILE, help="The Python of the peer's environment, if it has its own.")
@click.option("--peer-path", type=FOLDER, help="A folder of packages, added to the peer's PYTHONPATH.")
@click.option("--only", multiple=True, default=SECTIONS[:-1], help=f"Some of {','.join(SECTIONS)}.")
@click.option("--video", type=FILE, help="A clip for `extract`, in place of a generated one.")
@click.option("--data", type=FOLDER, help="Class folders of clips for `lite`, in place of generated ones.")
@click.option("--device", type=click.Choice(["auto", "cpu", "cuda"]), default="auto", help="Where to run.")
@click.option("--tuned/--no-tuned", default=True, help="On a CPU, also time the peer with malloc tuned.")
@click.option("--quick", is_flag=True, help="Use tiny sizes, which only show that the benchmark works.")
@click.option("--scratch", type=FOLDER, help="Where to keep up to 16 GB of temporary files.")
@click.option("--out", type=Path, default="runs/speed.json", help="The results, with a .md file beside them.")
def main(only: list[str], device: str, quick: bool, scratch: Path | None, out: Path, **options: Any) -> None:
    """Time fsar beside the released Trokens code, with random weights and no downloads."""
    names = [click.Choice(SECTIONS)(name.strip()) for name in ",".join(only).split(",")]
    options = {key: value.absolute() if isinstance(value, Path) else value for key, value in options.items()}
    if (peer := options["peer"]) and not (peer / "point_tracking/new_point_tracking.py").is_file():
        raise click.BadParameter(f"{peer} is not a checkout of pulkitkumar95/trokens.", param_hint="--peer")
    out.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix="fsar-bench-", dir=scratch and scratch.absolute()) as folder:
        load = workload.Workload(scratch=folder, device=device)
        machine = Benchmark(load=load, **options).call("ours.hardware")
        sizes = workload.QUICK if quick else workload.GPU if machine["device"] == "cuda" else {}
        load = replace(load, device=machine["device"], **sizes)
        bench = Benchmark(load=load, precision=machine["precision"], **options)
        results = {"machine": machine, "sizes": asdict(load)}
        text = f"On {machine['name']}, with {'tiny' if quick else 'full'} sizes.\n"
        for name in names:
            results[name] = rows = []
            for row in getattr(bench, name)():
                rows.append(row)
                click.echo(" | ".join(row.values()), err=True)
            cells = [[row.get(column, "") for column in rows[-1]] for row in rows]
            text += f"\n### {name}\n\n{to_markdown(list(rows[-1]), cells)}"
            out.with_suffix(".json").write_text(json.dumps(results, indent=1))
            out.with_suffix(".md").write_text(text, "utf-8")
    click.echo(text)


if __name__ == "__main__":
    main()
