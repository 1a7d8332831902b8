"""What must stay small beside the models: scoring, reading, and starting a command."""

import re
import statistics
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.speed import processes
from benchmarks.speed.bench import Bench
from benchmarks.speed.rows import Row, Target, cost
from benchmarks.speed.sections.training import our_steps

FSAR = Path(sys.executable).with_name("fsar")


def scoring(bench: Bench) -> Iterator[Row]:
    found = bench.side("training.scoring", cache=bench.paper_cache())
    for method, (one, five) in found["methods"].items():
        yield Row(
            table="overheads",
            name=f"Scoring {bench.sizes.episodes:,} episodes, `{method}`",
            ours=f"{cost(one)} at 1 shot, {cost(five)} at 5",
            other=cost(found["hundred"]),
            value=max(one, five) / found["hundred"],
            unit="×",
            target=Target("≤", 1),
            note="the slower, over embedding 100 videos with `trokens`",
        )


def reading(bench: Bench) -> Iterator[Row]:
    rates = bench.side("training.reading", cache=bench.paper_cache())
    yield Row(
        table="overheads",
        name="Reading random videos from the page cache",
        ours=f"{rates['read'] / 1e9:.1f} GB/s",
        other=f"{rates['copy'] / 1e9:.1f} GB/s",
        value=rates["read"] / rates["copy"],
        unit="×",
        target=Target("≥", 0.5),
        note=f"of a memory copy; a bare `read` gives {rates['bare'] / 1e9:.1f} GB/s, and our first pass, "
        f"with checksums, {rates['first'] / 1e9:.1f}",
    )
    for method in ("trokens", "fused"):
        own = our_steps(bench, method, stream=True)
        # A GPU's host runs ahead of the device, so only the time of a step shows the device's wait.
        wait = max(own["seconds"] - our_steps(bench, method)["seconds"], 0) if bench.on_gpu else own["wait"]
        yield Row(
            table="overheads",
            name=f"A streamed `{method}` step's wait for its videos",
            ours=cost(wait),
            other=cost(own["seconds"]),
            value=100 * wait / own["seconds"],
            unit="%",
            target=Target("≤", 5),
            note="of the step",
        )


def startup(bench: Bench) -> Iterator[Row]:
    for words, limit in ((["--help"], 0.5), (["info", bench.paper_cache()], 1.5)):
        imports = processes.run([FSAR, *words], {"PYTHONPROFILEIMPORTTIME": "1"}).output
        yield Row(
            table="overheads",
            name=f"`fsar {words[0]}`",
            value=statistics.median(processes.run([FSAR, *words]).seconds for _ in range(3)),
            unit="s",
            target=Target("≤", limit),
        )
        yield Row(
            table="overheads",
            name=f"Modules of torch that `fsar {words[0]}` imports",
            value=len(re.findall(r"\| +torch\b", imports)),
            unit="",
            target=Target("≤", 0),
        )
