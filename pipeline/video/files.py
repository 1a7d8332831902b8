"""Recognise videos, images and system files by their names."""

import re

VIDEO_EXTENSIONS = frozenset(
    {"3g2", "3gp", "asf", "avi", "divx", "dv", "f4v", "flv", "gif", "h264", "h265", "hevc", "m2t", "m2ts"}
    | {"m2v", "m4v", "mjpeg", "mkv", "mod", "mov", "mp4", "mpeg", "mpg", "mts", "mxf", "ogv", "qt", "rm"}
    | {"rmvb", "ts", "vob", "webm", "wmv", "y4m"}
)
IMAGE_EXTENSIONS = frozenset({"bmp", "jpeg", "jpg", "pgm", "png", "ppm", "tif", "tiff", "webp"})

_SYSTEM_FILES = frozenset(
    {"__macosx", "@eadir", "#recycle", "@recycle", "$recycle.bin", "system volume information", "lost+found"}
    | {"thumbs.db", "desktop.ini"}
)
_DIGITS = re.compile(r"([0-9]+)")


def extension(name: str) -> str:
    """Return a file's extension in lower case and without the dot, or "" if it has none."""
    _, dot, ending = name.rpartition(".")
    return ending.lower() if dot else ""


def is_system_file(name: str) -> bool:
    """Whether a file or folder is hidden, or was left by an operating system or a file server."""
    return name.startswith(".") or name.lower() in _SYSTEM_FILES


def natural_order(name: str) -> tuple[list[str | int], str]:
    """A sort key that puts 2 before 10."""
    parts = _DIGITS.split(name.lower())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], name
