"""Read the text and JSON files that describe data sets."""

import json
from pathlib import Path
from typing import Any

from charset_normalizer import from_bytes

from fsar.errors import FsarError


def read_text(path: Path) -> str:
    """Read UTF-8 or UTF-16 text. Code pages are refused, because they cannot be told apart by their bytes."""
    match = from_bytes(_read(path), cp_isolation=["utf_8", "utf_16"], threshold=1.0).best()
    if match is None:
        raise FsarError(
            f"{path} is not text in UTF-8 or UTF-16, and another encoding cannot be recognised safely. "
            'Save it as UTF-8 (in Excel, as "CSV UTF-8").'
        )
    return str(match)


def read_json(path: Path) -> Any:
    try:
        return json.loads(_read(path))
    except ValueError as error:
        raise FsarError(f"{path} is not valid JSON ({error}). Download it again.") from error


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise FsarError(
            f"{path} cannot be read: {error.strerror}. Check its path and permissions."
        ) from error
