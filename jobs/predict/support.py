"""Find a support set's clips, in folders, tables and dicts."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from fsar.errors import FsarError, UsageError
from fsar.jobs.detect.segments import COLUMNS
from fsar.jobs.predict.clips import Clips, PathLike, sources_of
from fsar.pipeline.datasets import ListingOptions, list_videos, refuse_url, require_distinct_classes, words
from fsar.pipeline.datasets.names import class_key, normalise_spelling
from fsar.pipeline.datasets.text import read_text
from fsar.pipeline.video.files import VIDEO_EXTENSIONS, extension, is_system_file
from fsar.stores.listing import Listing, Source, Video

NONE = "none"
"""The label of a clip that shows none of the classes, in folders and tables."""
_NOT_TABLES = {*VIDEO_EXTENSIONS, "zip", "tar", "gz", "fsar"}

Support = PathLike | Mapping[str, Clips]


@dataclass(frozen=True, kw_only=True)
class SupportListing:
    parts: Sequence[Sequence[Video]]
    """The clips of each folder, table or dict."""
    prompts: Mapping[str, str]
    """The text for each class, sorted by name. `NONE` is no class."""
    complete: Sequence[str]
    """The recordings whose unlabelled time shows none of the classes."""


def find_support(
    *supports: Support,
    complete: Iterable[PathLike] = (),
    fps: float | None = None,
    column: Sequence[str] = (),
) -> SupportListing:
    """List the clips without opening them. `complete` names further tables, which label every action."""
    tables = list(complete)
    for table in tables:
        if Path(table).expanduser().is_dir():
            raise FsarError(f"{table} is a folder. --complete takes a table of times; use --support.")
    named = [*supports, *tables]
    where = "The support set" if len(named) != 1 or isinstance(named[0], Mapping) else str(named[0])
    parts = []
    described: dict[str, str] = {}
    spellings: dict[str, str] = {}  # a class is spelled as in the first support that has it
    for number, support in enumerate(named):
        clips, texts = _list(support, fps, column, number)
        own = sorted({clip.label for clip in clips if not _is_none(clip.label)})
        require_distinct_classes(own, where)
        names = {name: spellings.setdefault(normalise_spelling(name), name) for name in own}
        parts.append([replace(clip, label=names.get(clip.label, NONE)) for clip in clips])
        described |= {names[name]: texts[name] for name in own if texts.get(name, words(name)) != words(name)}
    _require_one_label(parts, named)
    labels = sorted({clip.label for clips in parts for clip in clips})
    prompts = {name: described.get(name, words(name)) for name in labels if name != NONE}
    if not prompts or (len(labels) < 2 and not tables):
        raise FsarError(
            f"{where} has {'only one class' if labels else 'no class'}, and it takes two to choose between. "
            "Give each class a folder of its own, as in wave/first.mp4 and clap/first.mp4. To find one "
            f"action, call the second class {NONE}, and fill it with clips of anything else."
        )
    recordings = dict.fromkeys(clip.source.path for clips in parts[len(supports) :] for clip in clips)
    return SupportListing(parts=parts, prompts=prompts, complete=list(recordings))


def list_table(table: Path, column: Sequence[str]) -> Listing:
    """In a table of fsar's own segments, skip the `--column` flags that are for the user's other tables."""
    headings = re.findall(r"\w+", read_text(table).partition("\n")[0])
    if [each for each in headings if each != "written_by"] == list(COLUMNS):
        column = [each for each in column if each.partition("=")[2] in headings]
    return list_videos("csv", table, ListingOptions(as_split="test", column=tuple(column)))


def _require_one_label(parts: Sequence[Sequence[Video]], supports: Sequence[Support]) -> None:
    """Refuse a clip that two supports label differently, as two rounds of corrections may."""
    earlier: dict[Source, tuple[str, str]] = {}
    for clips, support in zip(parts, supports, strict=True):
        where = "a dict" if isinstance(support, Mapping) else str(support)
        for clip in clips:
            label, other = earlier.get(clip.source, (clip.label, where))
            if label != clip.label:
                start = f" at {clip.source.start:g} s" if clip.source.start else ""
                raise FsarError(
                    f"{clip.source.path}{start} is {label!r} in {other} and {clip.label!r} in {where}. "
                    "Keep one."
                )
        earlier |= {clip.source: (clip.label, where) for clip in clips}


def _is_none(label: str) -> bool:
    return class_key(label) in (NONE, "noneofthese")


def _list(
    support: Support, fps: float | None, column: Sequence[str], number: int
) -> tuple[Sequence[Video], Mapping[str, str]]:
    if isinstance(support, Mapping):
        given = {str(name): sources_of(x, fps, f"{name}, array {number},") for name, x in support.items()}
        _require_clips("The support set", [name for name, sources in given.items() if not sources])
        return [Video(x.path, name, "test", x) for name, sources in given.items() for x in sources], {}
    if not isinstance(support, str | os.PathLike):
        raise UsageError(
            f"A support set is a {type(support).__name__}. Give a folder, a CSV table, or a dict of each "
            "class's clips."
        )
    refuse_url(support)
    root = Path(support).expanduser().resolve()
    if not root.is_file():
        listing = list_videos("folder", root, ListingOptions(as_split="test"))
        used = {Path(clip.source.path).relative_to(root).parts[0] for clip in listing.videos}
        folders = (each.name for each in root.iterdir() if each.is_dir() and not is_system_file(each.name))
        _require_clips(str(support), sorted(set(folders) - used))
        return listing.videos, {}
    if extension(root.name) in _NOT_TABLES:
        raise FsarError(
            f"The support set {support} is neither a folder nor a CSV table. Name a folder with a subfolder "
            "for each class, as in wave/first.mp4, or a table with the columns video,start,end,label."
        )
    listing = list_table(root, column)
    if listing.examples_missing:
        raise FsarError(
            f"{support} names a video that does not exist: {listing.examples_missing[0]}. A relative path "
            "starts from the table's folder. Correct it, or remove the row."
        )
    return listing.videos, listing.prompts


def _require_clips(where: str, empty: Sequence[str]) -> None:
    if empty:
        raise FsarError(
            f"{where} has no clip of the class {empty[0]!r}. Put videos or folders of frames in it, or "
            "remove it."
        )
