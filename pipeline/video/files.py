"""Recognise videos, images and system files by their names."""

import re
from decimal import Decimal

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
NUMBER = re.compile(r"(?:\d\d[-_:.]){2,}\d+|\d+(?:\.\d+)?")
"""A number in a file name. A decimal counts as one number, and so does a time code such as `10-59-30`."""


def extension(name: str) -> str:
    """Return a file's extension in lower case and without the dot, or "" if it has none."""
    _, dot, ending = name.rpartition(".")
    return ending.lower() if dot else ""


def is_system_file(name: str) -> bool:
    """Whether a file or folder is hidden, or was left by an operating system or a file server."""
    return name.startswith(".") or name.lower() in _SYSTEM_FILES


def series_of(stem: str) -> str:
    """Return what the names of a numbered series have in common: `img_7` and `IMG_12` both give `img_0`."""
    return NUMBER.sub("0", stem.lower())


def in_natural_order(names: list[str]) -> list[str]:
    """Sort file names, with 2 before 10, and 0.25 before 0.5."""
    # A name such as `take1.10` shows that a counter follows the point, because a decimal would be `1.1`.
    decimals = not any(re.search(r"\d\.\d+0(?!\d)", name) for name in names)
    number = re.compile(r"(\d+(?:\.\d+)?)" if decimals else r"(\d+)")

    def key(name: str) -> tuple[list[str | Decimal], str]:
        parts = number.split(name.rpartition(".")[0].lower())
        return [Decimal(part) if index % 2 else part for index, part in enumerate(parts)], name

    return sorted(names, key=key)
