"""A user's own clips, laid out as `[train|val|test/]CLASS/[GROUP/]CLIP`."""

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from fsar.errors import FsarError
from fsar.pipeline.datasets.benchmark import match
from fsar.pipeline.datasets.lists import find_lists, no_lists_error, read_lists
from fsar.pipeline.datasets.names import (
    find_respelling,
    normalise_name,
    normalise_spelling,
    split_named,
    unique_ids,
)
from fsar.pipeline.datasets.options import ListingOptions
from fsar.pipeline.datasets.splitting import prompts_of, require_one_split, sort_videos, split_classes
from fsar.pipeline.datasets.walk import FoundClip, walk
from fsar.pipeline.video.files import is_system_file
from fsar.progress import say
from fsar.stores.listing import Listing, Source, Video


def list_folder(data: Path, options: ListingOptions) -> Listing:
    clips, splits = _clips(data)
    paths = dict(zip(unique_ids([_ids(clip) for clip in clips]), (clip.path for clip in clips), strict=True))
    listing = Listing(dataset="folder", videos=[], prompts={})
    if options.splits:
        if not (lists := find_lists(options.splits)):
            raise no_lists_error(options.splits)
        lines = list(read_lists(lists, paths))
        require_one_split(((line.label, line.split) for line in lines), f"the lists of {options.splits}")
        expected = {line.id: (line.label, line.split) for line in lines}
        videos, missing, examples = match(expected, paths)
        listing = replace(listing, missing=missing, examples_missing=examples)
    else:
        labels = [clip.folders[0] for clip in clips]
        pairs = [] if options.as_split else zip(labels, splits, strict=False)
        given = require_one_split(pairs, data, ", or put all in one with --as-split test")
        split_of = split_classes(labels, given, options)
        videos = sort_videos(
            Video(name, label, split_of[label], Source(clip.path), group)
            for name, label, clip, group in zip(paths, labels, clips, _groups(clips), strict=True)
        )
    require_distinct_classes((video.label for video in videos), data)
    return replace(listing, videos=videos, prompts=prompts_of(videos))


def require_distinct_classes(names: Iterable[str], where: object) -> None:
    if pair := find_respelling(names):
        raise FsarError(
            f"{where} has the classes {pair[0]!r} and {pair[1]!r}, which differ only in spelling. Join them "
            "if they are one class, or give them different names."
        )


def _groups(clips: list[FoundClip]) -> list[str]:
    """Return each clip's first subfolder, passing over those that all clips have or that repeat the class."""
    names = ([*map(normalise_spelling, clip.folders)] for clip in clips)
    below = [[name for name in folders if name != label] for label, *folders in names]
    shared = len(os.path.commonprefix(below))  # noqa: RUF071  (it compares lists of names)
    return ["".join(folders[shared : shared + 1]) for folders in below]


def _ids(clip: FoundClip) -> tuple[str, str]:
    return "/".join((*clip.folders, clip.stem)), "/".join((*clip.folders, clip.name))


def _clips(data: Path) -> tuple[list[FoundClip], list[str]]:
    """Return the clips, whose first folder is their class, and their splits if there are split folders.

    A folder called `train` that holds only clips is a class.
    """
    found = walk(data, strict=True)
    has_splits = any(len(clip.folders) > 1 and split_named(clip.folders[0]) for clip in found)
    for clip in found if has_splits else ():
        if clip.folders and not split_named(clip.folders[0]):
            raise FsarError(
                f"{data} has split folders, but {clip.folders[0]!r} beside them is not train, val or test. "
                "Move it into one of them, or out of this folder."
            )
    depth = 2 if has_splits else 1
    clips = [clip for clip in found if len(clip.folders) >= depth]
    if not clips:
        raise FsarError(
            f"{data} holds clips but no class folders. Put each clip in a folder named after its class, as "
            "in wave/first.mp4, or name the folder above this one."
        )
    if loose := [clip.path for clip in found if len(clip.folders) < depth]:
        say(f"Skipping {len(loose)} clip(s) outside any class folder, such as {loose[0]}")
    if empty := _folders_without_clips(data, found, depth):
        say(f"Skipping {len(empty)} folder(s) with no video or frames, such as {empty[0]}")
    if not has_splits:
        return clips, []
    splits = [split_named(clip.folders[0]) or "" for clip in clips]
    return [clip._replace(folders=clip.folders[1:]) for clip in clips], splits


def _folders_without_clips(data: Path, found: list[FoundClip], depth: int) -> list[Path]:
    """Return the class folders that hold no clip, such as one whose videos are still in an archive."""
    used = {(*clip.folders, clip.name)[:depth] for clip in found}
    places = {path: path.relative_to(data).parts for path in data.glob("*/" * depth)}
    return sorted(
        path
        for path, parts in places.items()
        if tuple(map(normalise_name, parts)) not in used and not any(map(is_system_file, parts))
    )
