"""Tell whether a video has changed since it was extracted."""

import hashlib
import os
from functools import lru_cache
from pathlib import Path

from fsar.stores.listing import Source


def stamp(source: Source) -> str:
    """A summary of sizes and times, made without reading the video. Empty where it is unreadable."""
    try:
        stats = [file.stat() for file in _files(source.path)]
    except OSError:
        return ""
    sizes_and_times = [(each.st_size, each.st_mtime_ns) for each in stats]
    return hashlib.sha256(
        repr((source.path, sizes_and_times, source.start, source.end)).encode()
    ).hexdigest()[:16]


def digest(source: Source) -> str:
    """A hash of the content, so that a copied or moved data set is not extracted again."""
    whole = Source(source.path)
    try:
        content = _content(whole.path, stamp(whole))
    except OSError:
        return ""
    return hashlib.sha256(repr((content, source.start, source.end)).encode()).hexdigest()[:24]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@lru_cache(maxsize=256)  # many rows may be cut from one long file
def _content(path: str, _stamp: str) -> tuple[str, ...]:
    return tuple(file_digest(file) for file in _files(path) if file.is_file())


def _files(path: str) -> list[Path]:
    if not Path(path).is_dir():
        return [Path(path)]
    return sorted(Path(entry) for entry in os.scandir(path) if not entry.name.startswith("."))
