"""Something-Something V2: 100 of its classes in full, or 100 listed videos of each of 100 classes."""

from collections import Counter
from functools import cache
from itertools import product
from pathlib import Path

from fsar.errors import FsarError
from fsar.pipeline.datasets.benchmark import Benchmark, ExpectedVideos, paths_by
from fsar.pipeline.datasets.options import ListingOptions
from fsar.pipeline.datasets.text import read_json
from fsar.pipeline.datasets.walk import walk
from fsar.stores.listing import SPLITS, Listing

SSV2 = Benchmark(
    name="ssv2",
    counts=(67013, 1926, 2857),
    list_folders=("ssv2_full", "ssv2_OTAM"),
    id_of=lambda _, stem: stem,
    fps=12.0,
    flippable=False,
)
SSV2_SMALL = Benchmark(
    name="ssv2-small",
    counts=(6400, 1200, 2400),
    list_folders=("ssv2_small", "ssv2_CMN"),
    id_of=lambda _, stem: stem,
    fps=12.0,
    flippable=False,
)


def list_ssv2(data: Path, options: ListingOptions) -> Listing:
    paths = _paths(data)
    if options.splits and SSV2.lists_in(options.splits):
        return SSV2.from_lists(_listed(SSV2, SSV2_SMALL, options.splits), paths)
    return SSV2.from_classes(_annotated([options.splits] if options.splits else [data, data.parent]), paths)


def list_ssv2_small(data: Path, options: ListingOptions) -> Listing:
    paths = _paths(data)
    return SSV2_SMALL.from_lists(_listed(SSV2_SMALL, SSV2, options.splits), paths)


def _paths(data: Path) -> dict[str, str]:
    return paths_by(lambda clip: clip.stem, walk(data, str.isdigit))


def _listed(benchmark: Benchmark, other: Benchmark, splits: Path | None) -> ExpectedVideos:
    """Read the split lists, and refuse those of the `other` SSv2 benchmark.

    Both give classes by number, so the wrong lists would otherwise be accepted.
    """
    expected = benchmark.listed(splits)
    counts = Counter(split for _, split in expected.values())
    if any(counts[split] == count for split, count in zip(SPLITS, other.counts, strict=True)):
        raise FsarError(
            f"--splits {splits} holds the lists of {other.name}, which numbers its classes differently. "
            f"Extract {other.name}, or give the lists of {benchmark.name}."
        )
    return expected


def _annotated(places: list[Path]) -> ExpectedVideos:
    """Training classes come from the official train file, and the others from the validation file."""
    class_named = cache(SSV2.class_named)
    expected: ExpectedVideos = {}
    for part, splits in (("train", ("train",)), ("validation", ("val", "test"))):
        file = _annotation_file(part, places)
        try:
            for row in read_json(file):
                label = class_named(row["template"])
                if label is not None and SSV2.split_of[label] in splits:
                    expected[str(row["id"])] = label, SSV2.split_of[label]
        except (AttributeError, KeyError, TypeError) as error:
            raise FsarError(
                f"{file} is not a list of records with an id and a template. Use SSv2's official {part}.json."
            ) from error
    return expected


def _annotation_file(part: str, places: list[Path]) -> Path:
    folders = ("", "labels", "annotations", "20bn-something-something-download-package-labels/labels")
    for parts in product(places, folders, (f"something-something-v2-{part}.json", f"{part}.json")):
        if (file := Path(*parts)).is_file():
            return file
    raise FsarError(
        f"SSv2's annotation file {part}.json (or something-something-v2-{part}.json) is not in {places[0]} "
        "or its labels/ folder. Put it there, or give --splits a folder with the annotations or with split "
        "lists. To take the classes from folder names instead, use the data set `folder`."
    )
