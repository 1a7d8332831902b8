"""The videos of a data set as they were found on disk. A cache is planned from this listing."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

SPLITS = ("train", "val", "test")


@dataclass(frozen=True, slots=True)
class Source:
    """A video file or a folder of frames, or the part of one between two times in seconds."""

    path: str
    start: float | None = None
    end: float | None = None

    @property
    def interval(self) -> tuple[float, float]:
        """The start and the end in seconds. They are 0 and infinity for a whole video."""
        return self.start or 0.0, math.inf if self.end is None else self.end

    @property
    def stem(self) -> str:
        """A file's name without its extension, or a folder's whole name."""
        path = Path(self.path)
        return path.name if path.is_dir() else path.stem


@dataclass(frozen=True, slots=True)
class Video:
    id: str
    label: str
    split: str
    source: Source
    group: str = ""
    """The recording that the clip comes from, given by a `group` column or a subfolder. Empty if unknown."""


@dataclass(frozen=True, kw_only=True)
class Listing:
    dataset: str
    videos: Sequence[Video]
    """The videos found, sorted by split (in the order of `SPLITS`), class and id. Ids are unique."""
    prompts: Mapping[str, str]
    """The text for each class of `videos` that is given to the text encoder."""
    official: Mapping[str, int] = field(default_factory=dict)
    """The number of videos in each official split. Empty for data sets that have none."""
    missing: Mapping[str, int] = field(default_factory=dict)
    """How many videos of each split should have been found and were not."""
    examples_missing: Sequence[str] = ()
    """A few of the missing videos or classes, for messages."""
    fps: float = 10.0
    """The frame rate at which points are tracked."""
    flippable: bool = False
    """Whether every class is known to keep its meaning when a video is flipped horizontally."""
