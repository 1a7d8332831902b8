"""What the published benchmarks share: fixed classes and counts, and videos matched by id."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib.resources import files
from pathlib import Path

from fsar.errors import FsarError
from fsar.pipeline.datasets.lists import download_lists, find_lists, no_lists, read_lists
from fsar.pipeline.datasets.names import class_key
from fsar.pipeline.datasets.splitting import EXAMPLES, in_order, one_split_each, prompts_of
from fsar.pipeline.datasets.walk import Found
from fsar.stores.listing import SPLITS, Listing, Source, Video

Wanted = dict[str, tuple[str, str]]
"""Each video's class and split, by id."""


@dataclass(frozen=True, kw_only=True)
class Benchmark:
    name: str
    counts: tuple[int, int, int]
    """The videos in the official train, val and test splits."""
    list_folders: tuple[str, str]
    """What CLIP-FSAR and Perrett call the folder of its lists."""
    id_of: Callable[[str, str], str]
    """A video's id, from its class and stem."""
    fps: float = 10.0
    flippable: bool

    @cached_property
    def classes(self) -> dict[str, list[str]]:
        """Each split's classes, in the order in which the lists number them."""
        table = json.loads(files("fsar.pipeline.datasets").joinpath("classes.json").read_bytes())
        return dict(table[self.name])

    @cached_property
    def split_of(self) -> dict[str, str]:
        return {name: split for split, names in self.classes.items() for name in names}

    @cached_property
    def _by_key(self) -> dict[str, str]:
        return {class_key(name): name for name in self.split_of}

    def class_named(self, name: str) -> str | None:
        return self._by_key.get(class_key(name))

    def lists_in(self, splits: Path) -> dict[str, Path]:
        return find_lists(splits, (*self.list_folders, self.name))

    def listed(self, splits: Path | None) -> Wanted:
        """The videos named by the lists in `splits`, or else by the downloaded ones."""
        if splits is None:
            lists = download_lists(self.list_folders[0])
        elif not (lists := self.lists_in(splits)):
            raise no_lists(splits)
        labels = {f"{split}{i}": name for split in SPLITS for i, name in enumerate(self.classes[split])}
        wanted: Wanted = {}
        for line in read_lists(lists):
            label = labels.get(line.label) or self.class_named(line.label)
            if label is None:
                raise FsarError(
                    f"{line.file}, line {line.number}: {line.label!r} is not a class of {self.name}. "
                    "Give --splits this data set's lists."
                )
            labels[line.label] = label
            place = (label, line.split)
            if wanted.setdefault(self.id_of(label, line.stem), place) != place:
                raise FsarError(
                    f"{line.file}, line {line.number}: {line.stem} is already listed with another class or "
                    "split. Keep each video, and each class, in one split."
                )
        one_split_each(wanted.values(), f"the lists of {splits}")
        return wanted

    def from_lists(self, wanted: Wanted, paths: Mapping[str, str]) -> Listing:
        """The listed videos that are among `paths`, which go by id."""
        videos, missing, examples = match(wanted, paths)
        is_official = all(self.split_of[label] == split for label, split in set(wanted.values()))
        return self._listing(videos, missing, examples, is_official)

    def from_classes(self, wanted: Wanted, paths: Mapping[str, str]) -> Listing:
        """The same where the classes define the splits, so that what is missing follows from the counts."""
        videos, _, examples = match(wanted, paths)
        found = Counter(video.split for video in videos)
        missing = {
            split: max(count - found[split], 0) for split, count in zip(SPLITS, self.counts, strict=True)
        }
        present = {video.label for video in videos}
        absent = [f"the class {name}" for name in self.split_of if name not in present]
        return self._listing(videos, missing, [*examples, *absent][:EXAMPLES], True)

    def _listing(
        self, videos: list[Video], missing: dict[str, int], examples: Sequence[str], is_official: bool
    ) -> Listing:
        return Listing(
            dataset=self.name,
            videos=videos,
            prompts=prompts_of(videos),
            official=dict(zip(SPLITS, self.counts, strict=True)) if is_official else {},
            missing=missing,
            examples_missing=examples,
            fps=self.fps,
            flippable=self.flippable,
        )


def paths_by(key: Callable[[Found], str], clips: Iterable[Found]) -> dict[str, str]:
    """Of several copies of a video the first counts."""
    paths: dict[str, str] = {}
    for clip in clips:
        paths.setdefault(key(clip), clip.path)
    return paths


def match(wanted: Wanted, paths: Mapping[str, str]) -> tuple[list[Video], dict[str, int], list[str]]:
    """The wanted videos that are there, how many of each split are not, and the ids of a few of those."""
    videos = in_order(
        Video(name, *place, Source(paths[name])) for name, place in wanted.items() if name in paths
    )
    absent = [name for name in wanted if name not in paths]
    counts = Counter(wanted[name][1] for name in absent)
    return videos, {split: counts[split] for split in SPLITS}, absent[:EXAMPLES]
