"""HMDB51 and UCF101: every video of a class is in its split, and the class is in the video's path."""

import re
from collections.abc import Callable
from functools import cache
from pathlib import Path

from fsar.pipeline.datasets.benchmark import Benchmark, ExpectedVideos
from fsar.pipeline.datasets.options import ListingOptions
from fsar.pipeline.datasets.walk import walk
from fsar.stores.listing import Listing

HMDB51 = Benchmark(
    name="hmdb51",
    counts=(4280, 1194, 1292),
    list_folders=("hmdb51", "hmdb_ARN"),
    id_of="{}/{}".format,
    flippable=True,
)
UCF101 = Benchmark(
    name="ucf101",
    counts=(9154, 1421, 2745),
    list_folders=("ucf101", "ucf_ARN"),
    id_of="{}/{}".format,
    flippable=True,
)


def list_hmdb51(data: Path, options: ListingOptions) -> Listing:
    """File names are TITLE_CLASS_f_cm_np1_le_med_0. The longest class wins: `draw_sword`, not `sword`."""
    stems = re.compile(rf"_({'|'.join(HMDB51.split_of)})_[a-z]_[a-z]{{2}}_np\d+_[a-z]{{2}}_[a-z]{{3}}_\d+$")
    return _list(HMDB51, stems.search, data, options)


def list_ucf101(data: Path, options: ListingOptions) -> Listing:
    return _list(UCF101, re.compile(r"v_([A-Za-z]+)_g\d+_c\d+").fullmatch, data, options)


def _list(
    benchmark: Benchmark, parse: Callable[[str], re.Match[str] | None], data: Path, options: ListingOptions
) -> Listing:
    """Take each video's class from its folder or, without class folders, from its name with `parse`."""
    class_named = cache(benchmark.class_named)
    paths: dict[str, str] = {}
    found: ExpectedVideos = {}
    for clip in walk(data, parse):
        label = class_named(clip.folders[-1]) if clip.folders else None
        if label is None and (parsed := parse(clip.stem)):
            label = class_named(parsed[1])
        if label is not None:
            name = benchmark.id_of(label, clip.stem)
            paths.setdefault(name, clip.path)
            found[name] = label, benchmark.split_of[label]
    if options.splits:
        return benchmark.from_lists(benchmark.listed(options.splits), paths)
    return benchmark.from_classes(found, paths)
