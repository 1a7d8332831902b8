"""What the published benchmarks have in common: fixed classes and counts, and videos matched by id."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib.resources import files
from pathlib import Path

from fsar.errors import FsarError
from fsar.pipeline.datasets.lists import download_lists, find_lists, no_lists_error, read_lists
from fsar.pipeline.datasets.names import class_key
from fsar.pipeline.datasets.splitting import EXAMPLES, prompts_of, require_one_split, sort_videos
from fsar.pipeline.datasets.walk import FoundClip
from fsar.stores.listing import SPLITS, Listing, Source, Video

ExpectedVideos = dict[str, tuple[str, str]]
"""Each video's class and split, by id."""


@dataclass(frozen=True, kw_only=True)
class Benchmark:
    name: str
    counts: tuple[int, int, int]
    """The number of videos in the official train, val and test splits."""
    list_folders: tuple[str, str]
    """The name of the folder of its split lists in CLIP-FSAR's repository and in Perrett's."""
    id_of: Callable[[str, str], str]
    """Gives a video's id from its class and its file name without the extension."""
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

    def listed(self, splits: Path | None) -> ExpectedVideos:
        """Return the videos named by the lists in `splits`, or else by the downloaded lists."""
        if splits is None:
            lists = download_lists(self.list_folders[0])
        elif not (lists := self.lists_in(splits)):
            raise no_lists_error(splits)
        labels = {f"{split}{i}": name for split in SPLITS for i, name in enumerate(self.classes[split])}
        expected: ExpectedVideos = {}
        for line in read_lists(lists):
            label = labels.get(line.label) or self.class_named(line.label)
            if label is None:
                raise FsarError(
                    f"{line.file}, line {line.number}: {line.label!r} is not a class of {self.name}. "
                    "Give --splits this data set's lists."
                )
            labels[line.label] = label
            place = (label, line.split)
            if expected.setdefault(self.id_of(label, line.stem), place) != place:
                raise FsarError(
                    f"{line.file}, line {line.number}: {line.stem} is already listed with another class or "
                    "split. Keep each video, and each class, in one split."
                )
        require_one_split(expected.values(), f"the lists of {splits}")
        return expected

    def from_lists(self, expected: ExpectedVideos, paths: Mapping[str, str]) -> Listing:
        """Build the listing when split lists name the videos. `paths` maps a video's id to its path."""
        videos, missing, examples = match(expected, paths)
        is_official = all(self.split_of[label] == split for label, split in set(expected.values()))
        return self._listing(videos, missing, examples, is_official)

    def from_classes(self, expected: ExpectedVideos, paths: Mapping[str, str]) -> Listing:
        """Build the listing when classes define the splits. Official counts show how many are missing."""
        videos, _, examples = match(expected, paths)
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


def paths_by(key: Callable[[FoundClip], str], clips: Iterable[FoundClip]) -> dict[str, str]:
    """Map each clip's key to its path. If a video has several copies, the first is used."""
    paths: dict[str, str] = {}
    for clip in clips:
        paths.setdefault(key(clip), clip.path)
    return paths


def match(
    expected: ExpectedVideos, paths: Mapping[str, str]
) -> tuple[list[Video], dict[str, int], list[str]]:
    """Return the expected videos that exist, the number missing from each split, and a few missing ids."""
    videos = sort_videos(
        Video(name, *place, Source(paths[name])) for name, place in expected.items() if name in paths
    )
    absent = [name for name in expected if name not in paths]
    counts = Counter(expected[name][1] for name in absent)
    return videos, {split: counts[split] for split in SPLITS}, absent[:EXAMPLES]
