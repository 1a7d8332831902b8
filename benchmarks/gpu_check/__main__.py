"""`python -m benchmarks.gpu_check`, or `make gpu-check`."""

import os
import re
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from benchmarks.gpu_check.runner import run_stages
from benchmarks.processes import PROJECT
from fsar.jobs.tables import to_markdown

STAGES = "benchmarks.gpu_check.stages:stages"
LEGEND = """
All weights are seeded and random, so accuracy is not measured. A model's time leaves out its first call.
"Share of peak" is the time that the stage's matrix products would take at the measured peak rate of their
precision, divided by its time. "Peak memory" is what torch allocated on the GPU during the stage, or on a CPU
the largest resident size until then.
"""


@click.command(context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.option("--device", type=click.Choice(["auto", "cpu", "cuda"]), default="auto", help="Where to run.")
@click.option("--minutes", type=click.FloatRange(0, min_open=True), default=7.5, help="The time limit.")
@click.option("--out", type=Path, default="runs/gpu-check.md", help="The report.")
def main(device: str, minutes: float, out: Path) -> None:
    """Compare a GPU's results with the CPU's, and time each stage. Without a GPU, run at tiny sizes."""
    out.parent.mkdir(parents=True, exist_ok=True)
    rows, failures = [], []
    with TemporaryDirectory(prefix="fsar-gpu-check-") as scratch:
        for name, outcome in run_stages(STAGES, scratch, device, 60 * minutes):
            result = anonymous(outcome.result, scratch)
            if outcome.failed:
                failures.append(f"\n### {name}\n\n```\n{result[-12_000:]}\n```\n")
                result = f"FAILED: {result.strip().splitlines()[-1][:200]}"
            rows.append([name, outcome.time, outcome.share, outcome.memory, result])
            click.echo(" | ".join(filter(None, rows[-1])), err=True)
            table = to_markdown(["Stage", "Time", "Share of peak", "Peak memory", "Result"], rows)
            report = f"# fsar GPU check\n\n{table}{LEGEND}{''.join(failures)}"
            out.write_text(report, "utf-8")
    click.echo(f"\n{report}\n{len(failures)} of {len(rows)} stages failed. This report is also in {out}.")
    sys.exit(1 if failures else 0)


def anonymous(text: str, scratch: str) -> str:
    """Leave out the user's name, and the folders of all paths except those inside fsar and its libraries."""
    for folder in sorted(map(str, (scratch, PROJECT, sys.prefix, Path.home())), key=len, reverse=True):
        text = text.replace(f"{folder}/", "…/")
    text = re.sub(r"""(?<![\w…/])/[^\n"']*/""", "…/", text)
    for name in filter(None, (os.environ.get("USER"), Path.home().name)):
        text = re.sub(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", "USER", text)
    return text


if __name__ == "__main__":
    main()
