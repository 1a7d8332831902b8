"""FineGym, split as in Trokens' release."""

from collections import Counter
from pathlib import Path

from fsar.errors import FsarError
from fsar.pipeline.datasets.benchmark import ExpectedVideos, match, paths_by
from fsar.pipeline.datasets.options import ListingOptions
from fsar.pipeline.datasets.splitting import WAYS, require_one_split, shuffled
from fsar.pipeline.datasets.text import read_json
from fsar.pipeline.datasets.walk import walk
from fsar.stores.listing import Listing

_FILE = "master_few_shot.json"
_FIELDS = ("id", "label_id", "new_split")
_PUBLISHED = {"train": "train", "val": "test"}
"""The release reports its `val` as the test set."""


def list_finegym(data: Path, options: ListingOptions) -> Listing:
    clips = walk(data)
    file = _find(options.splits or data)
    rows = [(name, label, _PUBLISHED[split]) for name, label, split in _rows(file) if split in _PUBLISHED]
    splits = require_one_split(((label, split) for _, label, split in rows), file)
    train = shuffled([label for label, split in splits.items() if split == "train"], seed=0)
    splits.update(dict.fromkeys(train[: min(max(WAYS, round(0.15 * len(train))), len(train) // 2)], "val"))
    expected: ExpectedVideos = {name: (label, splits[label]) for name, label, _ in rows}
    videos, missing, examples = match(expected, paths_by(lambda clip: clip.stem, clips))
    return Listing(
        dataset="finegym",
        videos=videos,
        prompts={video.label: f"gymnastics element {video.label}" for video in videos},
        official=dict(Counter(split for _, split in expected.values())),
        missing=missing,
        examples_missing=examples,
        flippable=True,
    )


def _find(place: Path) -> Path:
    for file in (place, *(place / folder / _FILE for folder in ("", "finegym", "few_shot_info/finegym"))):
        if file.is_file():
            return file
    raise FsarError(
        f"FineGym's split file {_FILE} is not in {place}. Download few_shot_info/finegym/{_FILE} from the "
        "Hugging Face data set pulkitkumar95/trokens_pt_data, and name its folder with --splits DIR."
    )


def _rows(file: Path) -> list[tuple[str, ...]]:
    """Read a list of records or a table of columns. The release uses pandas, which accepts both."""
    table = read_json(file)
    try:
        if isinstance(table, dict):
            columns = [table[field] for field in _FIELDS]
            keys = columns[0] if isinstance(columns[0], dict) else range(len(columns[0]))
            return [tuple(str(column[key]) for column in columns) for key in keys]
        return [tuple(str(row[field]) for field in _FIELDS) for row in table]
    except (LookupError, TypeError) as error:
        raise FsarError(
            f"{file} does not give every video an id, a label_id and a new_split. Use Trokens' {_FILE}."
        ) from error
