"""Tell whether a video has changed since it was extracted."""

import hashlib
from functools import lru_cache
from pathlib import Path

from PIL import Image

from fsar.stores.listing import Source


def stamp(source: Source) -> str:
    """Hash a video's path, size and modification time, without reading it. Return "" if it is unreadable."""
    try:
        stats = {name: file.stat() for name, file in _files(source.path).items()}
    except OSError:
        return ""
    sizes_and_times = [(*name, each.st_size, each.st_mtime_ns) for name, each in stats.items()]
    return hashlib.sha256(
        repr((source.path, sizes_and_times, source.start, source.end)).encode()
    ).hexdigest()[:16]


def digest(source: Source) -> str:
    """Hash a video's content, so that a copied or moved data set is not extracted again."""
    try:
        return _digest(source, stamp(Source(source.path)))
    except OSError:
        return ""


def size(path: str) -> int:
    """Return the size in bytes of a file or of a folder's frames, or 0 if it is unreadable."""
    try:
        return sum(file.stat().st_size for file in _footage(path))
    except OSError:
        return 0


def footage_digest(path: str) -> str:
    """Hash a whole file, or a folder's frames without their names. Return "" if it is unreadable."""
    try:
        content = _content(path, stamp(Source(path)))
    except OSError:
        return ""
    return hashlib.sha256(repr([content.get(file) for file in _footage(path)]).encode()).hexdigest()[:24]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@lru_cache(maxsize=2**18)  # An extraction calls this when it lists the videos, and again when it plans.
def _digest(source: Source, whole_stamp: str) -> str:
    digests, files = _content(source.path, whole_stamp), _files(source.path).items()
    content = tuple(part for name, file in files if file in digests for part in (*name, digests[file]))
    return hashlib.sha256(repr((content, source.start, source.end)).encode()).hexdigest()[:24]


@lru_cache(maxsize=256)  # many rows may be cut from one long file
def _content(path: str, _stamp: str) -> dict[Path, str]:
    return {file: file_digest(file) for file in _files(path).values() if file.is_file()}


def _footage(path: str) -> list[Path]:
    """Return the video file, or a folder's images without the other files that lie beside them."""
    files = _files(path).items()
    return [file for name, file in files if not name or file.suffix.lower() in Image.registered_extensions()]


def _files(path: str) -> dict[tuple[str, ...], Path]:
    """Return a video's files by their names below `path`. In a folder, the names decide the frames' order."""
    if not Path(path).is_dir():
        return {(): Path(path)}
    return {(file.name,): file for file in sorted(Path(path).iterdir()) if not file.name.startswith(".")}
