"""How the cache's time and memory grow with its rows: `python benchmarks/scale.py FOLDER`.

A real `fsar extract` with tiny models makes one shard, and hard links to it and to its videos make a cache
of any size. Each command runs in a new process. FOLDER needs about 4 GB for temporary files.
"""

import multiprocessing
import os
import resource
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import click

sys.path.append(str(Path(__file__).resolve().parents[1]))

from benchmarks.processes import FSAR, run
from fsar.jobs.tables import to_markdown

CLASSES = ["train"] * 64 + ["val"] * 12 + ["test"] * 24
OPEN = (
    "import sys; from fsar.stores.cache import open_cache; open_cache(sys.argv[1]).rows('train', ['motion'])"
)


def in_new_process(function: Callable[..., Any], *arguments: object) -> Any:
    """This process must stay small, since the peak memory of its children starts at its size."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def measure(*command: object, expect: str = "", **options: Any) -> str:
    """A command's time and peak memory. Its output must contain `expect`."""
    usage = run(*command, **options)
    if expect not in usage.output:
        raise click.ClickException(f"The output should contain {expect!r}, but it is:\n{usage.output}")
    return f"{usage.seconds:.2f} s, {usage.peak / 1e6:.0f} MB"


def extract_command(seed: Path, folder: Path) -> list[object]:
    models = ["--preset", "lite", "--dino", seed / "dino", "--clip", seed / "clip"]
    places = ["--data", folder / "data", "--cache", folder / "cache"]
    return [*FSAR, "extract", "folder", *places, *models, "--points", 16, "--clusters", 4]


def make_seed(folder: Path, width: int) -> None:
    """Write models with random weights, and the videos and the cache of one shard."""
    from fsar.stores.schema import SHARD_ROWS
    from tests.factories.models import save_clip, save_dino
    from tests.factories.videos import moving_texture, write_video

    save_dino(folder / "dino", width=width)
    save_clip(folder / "clip")
    for number in range(SHARD_ROWS):
        write_video(folder / f"data/test/seed/{number:02}.mp4", moving_texture(8, seed=number), fps=10)
    measure(*extract_command(folder, folder))


def grow(seed: Path, folder: Path, rows: int) -> str:
    """Make a cache of `rows` videos, with every commit in its journal. Returns the time of a commit."""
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
            # With their true digests, the links would be refused as copies of one video in two splits.
            place |= dict.fromkeys(("digest", "file_digest"), f"{index:024x}")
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


def time_commands(seed: Path, folder: Path, rows: int, *, transfer: bool) -> dict[str, str]:
    cache, file = folder / "cache", folder / "all.h5"
    found = {
        "Commit one shard": in_new_process(grow, seed, folder, rows),
        "Open, all commits in the journal": measure(sys.executable, "-c", OPEN, cache),
        "fsar extract, nothing to do": measure(
            *extract_command(seed, folder), expect=f"{rows} videos; 0 were"
        ),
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


def time_training(folder: Path, memory: int) -> str:
    """Train the default method on a cache that is three times as large as the allowed `memory`."""
    width = 384  # as in the `lite` preset
    rows = 3 * memory // (8 * 16 * 16 * width * 2)
    in_new_process(make_seed, folder / "seed", width)
    in_new_process(grow, folder / "seed", folder, rows)
    limit = partial(resource.setrlimit, resource.RLIMIT_DATA, (memory, memory))
    flags = ["--cache", folder / "cache", "--out", folder / "run", "--steps", 20, "--device", "cpu"]
    took = measure(*FSAR, "train", *flags, preexec_fn=limit)
    return f"fsar-train on {rows} rows, {3 * memory / 1e9:.1f} GB, with {memory / 1e9:.1f} GB allowed: {took}"


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, resolve_path=True))
@click.option("--rows", type=click.IntRange(len(CLASSES)), multiple=True, default=(9_000, 72_000))
@click.option("--transfer/--no-transfer", default=True, help="Also time export and import, which are slow.")
@click.option("--memory", default=2.0, help="The memory limit of training, in GB. 0 skips training.")
def main(folder: str, rows: tuple[int, ...], transfer: bool, memory: float) -> None:
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        seed = Path(scratch, "seed")
        in_new_process(make_seed, seed, 4)
        columns = [time_commands(seed, Path(scratch, "grown"), count, transfer=transfer) for count in rows]
        table = [[name, *(column[name] for column in columns)] for name in columns[0]]
        click.echo(to_markdown(["Time, peak memory", *(f"{count:,} rows" for count in rows)], table))
        if memory:
            click.echo(time_training(Path(scratch, "training"), int(memory * 1e9)))
    click.echo(f"Load average {os.getloadavg()[1]:.1f} on {os.cpu_count()} cores.")


if __name__ == "__main__":
    main()
