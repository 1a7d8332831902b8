"""How the cache's time and memory grow with its rows: `python benchmarks/scale.py FOLDER`.

A real `fsar extract` with tiny models makes one shard, and hard links to it and to its videos make a cache
of any size. Each figure is of a process of its own. FOLDER's disk needs about 4 GB, which is given back.
"""

import multiprocessing
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from fsar.jobs.tables import to_markdown

CLASSES = ["train"] * 64 + ["val"] * 12 + ["test"] * 24
FSAR = [sys.executable, "-c", "from fsar.cli import main; main()"]
TRAIN = [sys.executable, "-c", "from fsar.jobs.commands.train import train; train()"]
OPEN = (
    "import sys; from fsar.stores.cache import open_cache; open_cache(sys.argv[1]).rows('train', ['motion'])"
)
PROJECT = Path(__file__).resolve().parents[1]


def aside(function: Callable[..., Any], *arguments: object) -> Any:
    """Call in another process. This one must stay small, since its children's peaks start at its size."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def measure(*command: object, memory: int | None = None, says: str = "") -> str:
    """Seconds on the clock and of CPU, and peak memory. `memory` limits all that a process can write to."""

    def limit() -> None:
        if memory:
            resource.setrlimit(resource.RLIMIT_DATA, (memory, memory))

    with tempfile.TemporaryFile("w+") as log:
        start = time.perf_counter()
        words = [str(word) for word in command]
        process = subprocess.Popen(words, stdout=log, stderr=log, preexec_fn=limit)
        _, status, used = os.wait4(process.pid, 0)
        wall = time.perf_counter() - start
        log.seek(0)
        if says not in (output := log.read()) or status:
            raise click.ClickException(f"{' '.join(words)} failed:\n{output}")
    peak = used.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return f"{wall:.2f} s, {used.ru_utime + used.ru_stime:.2f} s, {peak / 1e6:.0f} MB"


def extraction(seed: Path, folder: Path) -> list[object]:
    models = ["--preset", "lite", "--dino", seed / "dino", "--clip", seed / "clip"]
    places = ["--data", folder / "data", "--cache", folder / "cache"]
    return [*FSAR, "extract", "folder", *places, *models, "--points", 16, "--clusters", 4]


def make_seed(folder: Path, width: int) -> None:
    """Models with random weights, and the videos and cache of one shard."""
    sys.path.append(str(PROJECT))
    from fsar.stores.schema import SHARD_ROWS
    from tests.factories.models import save_clip, save_dino
    from tests.factories.videos import moving_texture, write_video

    save_dino(folder / "dino", width=width)
    save_clip(folder / "clip")
    for number in range(SHARD_ROWS):
        write_video(folder / f"data/test/seed/{number:02}.mp4", moving_texture(8, seed=number), fps=10)
    measure(*extraction(folder, folder))


def grow(seed: Path, folder: Path, rows: int) -> str:
    """Videos, and a cache whose journal is not yet folded. Gives the cost of a commit."""
    from fsar.stores.cache import open_cache
    from fsar.stores.fingerprint import stamp
    from fsar.stores.listing import Source
    from fsar.stores.location import locate
    from fsar.stores.manifest import ActionClass, Commit
    from fsar.stores.schema import SHARD_ROWS, chunk_key
    from fsar.stores.shards import write_constant
    from fsar.stores.writer import open_writer

    source = open_cache(seed / "cache")
    with open_writer(locate(folder / "cache")) as writer:
        manifest = writer.manifest
        manifest.dataset = source.dataset
        manifest.classes = [ActionClass(name=f"c{k:03}", prompt=f"c{k:03}") for k in range(len(CLASSES))]
        for index in range(rows):
            label, like = index * len(CLASSES) // rows, source.manifest.rows[index % SHARD_ROWS]
            name, split = f"c{label:03}/{index:06}", CLASSES[label]
            video = folder / f"data/{split}/{name}.mp4"
            video.parent.mkdir(parents=True, exist_ok=True)
            video.hardlink_to(like.path)
            place = {"path": str(video), "stamp": stamp(Source(str(video)))}
            manifest.rows.append(replace(like, id=name, label=label, split=split, **place))
        for name, layer in source.layers.items():
            writer.add_layer(name, layer.settings, layer.arrays)
        writer.save()
        text = source.constant("clip", "text").repeat(len(CLASSES), 0)
        writer.commit(
            Commit(constants={"clip": {"text": write_constant(writer.location, "clip", "text", text)}})
        )
        spent = 0.0
        for shard, first in enumerate(range(0, rows, SHARD_ROWS)):
            for name, layer in source.layers.items():
                for array, spec in layer.arrays.items():
                    new, old = (chunk_key(name, array, n, len(spec.shape) + 1) for n in (shard, 0))
                    (folder / "cache" / new).hardlink_to(seed / "cache" / old)
            done = list(range(first, min(first + SHARD_ROWS, rows)))
            digests = {row: manifest.rows[row].digest for row in done}
            start = time.process_time()
            writer.commit(Commit(written=dict.fromkeys(source.layers, done), digests=digests))
            spent += time.process_time() - start
    return f"CPU {1000 * spent / (shard + 1):.2f} ms"


def figures(seed: Path, folder: Path, rows: int, *, transfer: bool) -> dict[str, str]:
    cache, file = folder / "cache", folder / "all.h5"
    found = {
        "Commit one shard": aside(grow, seed, folder, rows),
        "Open, all commits in the journal": measure(sys.executable, "-c", OPEN, cache),
        "fsar extract, nothing to do": measure(*extraction(seed, folder), says=f"{rows} videos; 0 were"),
        "Open": measure(sys.executable, "-c", OPEN, cache),
        "fsar info": measure(*FSAR, "info", cache),
        "fsar info --stats": measure(*FSAR, "info", cache, "--stats"),
        "fsar verify": measure(*FSAR, "verify", cache),
    }
    if transfer:
        found["fsar export"] = measure(*FSAR, "export", cache, file)
        found["fsar import"] = measure(*FSAR, "import", file, folder / "imported")
    shutil.rmtree(folder)
    return found


def training(folder: Path, memory: int) -> str:
    """The default method, on patches as wide as the `lite` preset's that take three times the `memory`."""
    width = 384
    rows = 3 * memory // (8 * 16 * 16 * width * 2)
    aside(make_seed, folder / "seed", width)
    aside(grow, folder / "seed", folder, rows)
    took = measure(
        *TRAIN,
        "--cache",
        folder / "cache",
        "--out",
        folder / "run",
        "--steps",
        20,
        "--device",
        "cpu",
        memory=memory,
    )
    return f"fsar-train on {rows} rows, {3 * memory / 1e9:.1f} GB, with {memory / 1e9:.1f} GB allowed: {took}"


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, resolve_path=True))
@click.option("--rows", type=click.IntRange(len(CLASSES)), multiple=True, default=(9_000, 72_000))
@click.option("--transfer/--no-transfer", default=True, help="Export and import too, which takes longest.")
@click.option("--memory", default=2.0, help="GB allowed to the training; 0 leaves it out.")
def main(folder: str, rows: tuple[int, ...], transfer: bool, memory: float) -> None:
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        seed = Path(scratch, "seed")
        aside(make_seed, seed, 4)
        columns = [figures(seed, Path(scratch, "grown"), count, transfer=transfer) for count in rows]
        table = [[name, *(column[name] for column in columns)] for name in columns[0]]
        click.echo(to_markdown(["Clock, CPU, peak memory", *(f"{count:,} rows" for count in rows)], table))
        if memory:
            click.echo(training(Path(scratch, "training"), int(memory * 1e9)))
    click.echo(f"Load average {os.getloadavg()[1]:.1f} on {os.cpu_count()} cores.")


if __name__ == "__main__":
    main()
