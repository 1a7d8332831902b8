"""Kinetics-100: 100 listed videos of each of 100 classes of Kinetics-400."""

from pathlib import Path

from fsar.pipeline.datasets.benchmark import Benchmark, paths_by
from fsar.pipeline.datasets.options import ListingOptions
from fsar.pipeline.datasets.walk import walk
from fsar.stores.listing import Listing

_YOUTUBE_ID = 11
"""The length of a YouTube id. In some copies of Kinetics, the clip's times follow it in the file name."""

KINETICS = Benchmark(
    name="kinetics",
    counts=(6400, 1200, 2400),
    list_folders=("kinetics100", "kinetics_CMN"),
    id_of=lambda _, stem: stem[:_YOUTUBE_ID],
    flippable=True,
)


def list_kinetics(data: Path, options: ListingOptions) -> Listing:
    clips = walk(data, lambda stem: stem[_YOUTUBE_ID:].replace("_", "").isdigit() and len(stem) == 25)
    paths = paths_by(lambda clip: clip.stem[:_YOUTUBE_ID], clips)
    return KINETICS.from_lists(KINETICS.listed(options.splits), paths)
