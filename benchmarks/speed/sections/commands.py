"""The other commands as a user types them, on small and large inputs, with `lite` features."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.speed import processes
from benchmarks.speed.bench import Bench
from benchmarks.speed.rows import Row, cost
from benchmarks.speed.sections.overheads import FSAR

Commands = Iterator[tuple[str, str, list[Any]]]
"""Each command's name, its input in words, and its arguments."""


def commands(bench: Bench) -> Iterator[Row]:
    failures = []
    for group in (_small, _long_video, _many_classes):
        for name, given, words in group(bench):
            try:
                ended = processes.run([FSAR, name.split()[0], *words])
            except processes.ProcessError as error:
                failures.append(f"`fsar {name}` on {given}: {error}")
                continue
            note = f"{ended.peak / 1e9:.1f} GB"
            yield Row(
                table="commands", name=f"`fsar {name}`, {given}", value=ended.seconds, unit="s", note=note
            )
    if failures:
        raise processes.ProcessError("\n".join(failures))


def _support(bench: Bench) -> Path:
    return Path(bench.side("inputs.clips", name="support", count=10, classes=5)["folder"])


def _small(bench: Bench) -> Commands:
    data = bench.side("inputs.clips", name="small", count=24, classes=6)["folder"]
    cache, run, given = bench.work / "small-cache", bench.work / "small-run", "24 clips"
    extract = ["folder", "--data", data, "--cache", cache, "--as-split", "train", *bench.flags("lite")]
    device = ["--device", bench.device]
    yield "extract", given, extract
    yield "extract", f"{given}, nothing left to do", extract
    yield "train --steps 10", given, ["--cache", cache, "--out", run, "--steps", "10", *device]
    yield (
        "eval",
        f"{given}, 5-way 1-shot",
        [run, "--cache", cache, "--split", "train", "--shots", "1", *device],
    )
    yield "verify", given, [cache]
    yield "export", given, [cache, bench.work / "small.h5"]
    yield "show", "one clip as a GIF", [cache, "action 0/0", "-o", bench.work / "small.gif"]
    predict = [run, "--support", _support(bench), Path(data, "action 0", "0.avi"), *device]
    yield "predict", "one clip and 10 supports", predict
    yield "predict", "the same again", predict


def _long_video(bench: Bench) -> Commands:
    sizes, video = bench.sizes, Path(bench.side("inputs.long_video")["file"])
    cache, given = bench.work / "long-cache", f"{cost(sizes.long_seconds)} of {sizes.long_height}p H.264"
    data = ["folder", "--data", video.parents[1], "--as-split", "test"]
    yield "extract", given, [*data, "--cache", cache, *bench.flags("lite")]
    yield "show", f"{given} as an MP4", [cache, "action/long", "-o", bench.work / "long.mp4"]
    predict = [bench.work / "small-run", "--support", _support(bench), video, "--device", bench.device]
    yield "predict --window 10", given, [*predict, "--window", "10"]


def _many_classes(bench: Bench) -> Commands:
    classes, work = bench.sizes.many_classes, bench.work
    splits = {"train": (10, 40), "val": (5, 10), "test": (classes, 11 * classes)}
    width, points = (384, 64) if bench.sizes.real_models else (32, 16)
    cache = bench.side("caches.write", name="many", splits=splits, width=width, points=points)["cache"]
    run, given, device = work / "many-run", f"{classes} test classes of 11 clips", ["--device", bench.device]
    yield "info --stats", given, [cache, "--stats"]
    yield "verify", given, [cache]
    yield "train --steps 10", given, ["--cache", cache, "--out", run, "--steps", "10", *device]
    episodes = ["--ways", "20", "--shots", "10", "--episodes", str(bench.sizes.episodes)]
    yield "eval", f"{given}, 20-way 10-shot", [run, "--cache", cache, *episodes, *device]
    yield "report", given, [run]
    yield "export", given, [cache, work / "many.h5"]
    yield "import", given, [work / "many.h5", work / "many-again"]
