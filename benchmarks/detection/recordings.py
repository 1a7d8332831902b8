"""Draw examples and a recording that share no source video or person, and join the recording's clips."""

import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import cv2
import numpy as np

from fsar.jobs.detect.segments import Segment, write_segments_csv
from fsar.pipeline.datasets.class_folders import HMDB51
from fsar.pipeline.video.sampling import sample_video
from fsar.pipeline.video.write import write_video
from fsar.stores.listing import Source

WAYS = SHOTS = 5
FPS = 25
FADE = 6
"""The frames of a cross-fade. Every clip fades into the next, also inside a segment."""
CLIPS_A_SEGMENT = (2, 4)
"""For hmdb-mini, whose clips last about a second. A segment of weizmann is one clip."""
MAX_CLIPS_A_CLASS = 12

Stretch = tuple[str | None, list[Path]]
"""A label, or None for unrelated time, and the clips that show it."""


@dataclass(frozen=True)
class Task:
    examples: dict[str, list[Path]]
    stretches: list[Stretch]


def hmdb_task(folder: Path, split: str, number: int) -> Task:
    """The classes are the test classes, or five of the others. No unrelated clip is of a test class."""
    rng = random.Random(f"{split} {number}")
    names = sorted(each.name for each in folder.iterdir() if each.is_dir())
    others = [name for name in names if HMDB51.split_of[name] != "test"]
    random.Random(0).shuffle(others)
    classes = (
        (others * (number + 1))[WAYS * number :][:WAYS] if split == "dev" else sorted({*names} - {*others})
    )
    examples, clips = {}, {name: sorted((folder / name).glob("*.mp4")) for name in names}
    for name in classes:
        by_source = defaultdict(list)
        for clip in rng.sample(clips[name], len(clips[name])):
            by_source[_source(clip)].append(clip)
        # The smallest sources give the examples, so that most clips are left for the recording.
        sources = sorted(by_source.values(), key=len)
        each = 1 if len(sources) > SHOTS else SHOTS
        examples[name] = [clip for own in sources for clip in own[:each]][:SHOTS]
    used = {_source(clip) for own in examples.values() for clip in own}
    free = {
        name: [c for c in rng.sample(own, len(own)) if _source(c) not in used] for name, own in clips.items()
    }
    stretches = [(name, run) for name in classes for run in _runs(free[name][:MAX_CLIPS_A_CLASS], rng)]
    unrelated = [clip for name in others if name not in classes for clip in free[name]]
    count = sum(len(run) for _, run in stretches) // 2
    return Task(
        examples, _shuffled([*stretches, *((None, r) for r in _runs(rng.sample(unrelated, count), rng))], rng)
    )


def weizmann_task(folder: Path, split: str, number: int) -> Task:
    """Every second action is a class. The two splits swap the classes and the people of the recording."""
    rng = random.Random(f"{split} {number}")
    names = sorted(each.name for each in folder.iterdir() if each.is_dir())
    classes = names[split == "test" :: 2]
    clips = {name: sorted((folder / name).glob("*.mp4"), reverse=split == "test") for name in names}
    stretches: list[Stretch] = [(name, [clip]) for name in classes for clip in clips[name][SHOTS:]]
    unrelated = [clip for name in names if name not in classes for clip in clips[name][SHOTS:]]
    stretches += [(None, [clip]) for clip in rng.sample(unrelated, len(stretches) // 2)]
    return Task({name: clips[name][:SHOTS] for name in classes}, _shuffled(stretches, rng))


def _source(clip: Path) -> str:
    """HMDB51 names a clip SOURCE_CLASS_TAGS."""
    return clip.stem.rpartition(f"_{clip.parent.name}_")[0] or clip.stem


def _runs(clips: list[Path], rng: random.Random) -> list[list[Path]]:
    runs = []
    while len(clips) >= CLIPS_A_SEGMENT[0]:
        count = rng.randint(*CLIPS_A_SEGMENT)
        runs, clips = [*runs, clips[:count]], clips[count:]
    return runs


def _shuffled(stretches: Sequence[Stretch], rng: random.Random) -> list[Stretch]:
    """Shuffle so that as few neighbours as possible have the same label."""
    orders = (rng.sample(stretches, len(stretches)) for _ in range(1000))
    return min(orders, key=lambda order: sum(a[0] == b[0] for a, b in pairwise(order)))


def write_recording(stretches: Sequence[Stretch], video: Path) -> None:
    """Write the video, and its true segments beside it as CSV. A boundary is the middle of a cross-fade."""
    frames: list[np.ndarray] = []
    segments, start = [], 0.0
    for number, (label, clips) in enumerate(stretches, 1):
        for clip in clips:
            samples = sample_video(Source(str(clip)), rate=FPS, progress=lambda: None)
            new = [sample.pixels for sample in samples for _ in sample.ticks]
            new = [cv2.resize(each, frames[0].shape[1::-1]) for each in new] if frames else new
            overlap = FADE if frames else 0
            for index in range(overlap):
                share = (index + 0.5) / FADE
                frames[index - FADE] = cv2.addWeighted(frames[index - FADE], 1 - share, new[index], share, 0)
            frames += new[overlap:]
        end = (len(frames) - FADE / 2 * (number < len(stretches))) / FPS
        segments.append(Segment(str(video), start, end, label or "none", 1.0))
        start = end
    write_video(video, frames, fps=FPS)
    write_segments_csv(video.with_suffix(".csv"), segments)
