"""Write a file that the user named. An existing file is replaced only if it is an unchanged output of fsar.

The caller puts `MARK` into a comment near the start or the end of the content. `write_output` fills in the
mark's checksum, so a file that was edited afterwards is treated as the user's own.
"""

import hashlib
import os
import re
import shutil
import zlib
from pathlib import Path

from fsar.errors import FsarError, UsageError
from fsar.files import replacing

_PREFIX, _DIGITS = "Written by fsar with checksum ", 16
MARK = _PREFIX + "0" * _DIGITS
_FILLED_MARK = re.compile(f"{_PREFIX}[0-9a-f]{{{_DIGITS}}}".encode())
_SEARCHED_BYTES = 2**16


def write_output(target: Path, content: bytes) -> None:
    """Write `content`, which must contain `MARK`, atomically. A symbolic link is followed."""
    require_replaceable(target)
    marked = with_checksum(content)
    with replacing(target.resolve()) as draft:
        draft.touch()
        if target.exists():
            shutil.copymode(target, draft)
        draft.write_bytes(marked)


def with_checksum(content: bytes) -> bytes:
    mark = (_PREFIX + hashlib.sha256(content).hexdigest()[:_DIGITS]).encode()
    return _swap_mark(content, MARK.encode(), mark)


def is_unchanged(content: bytes) -> bool:
    """Whether the content has a mark with the right checksum."""
    found = _find_mark(content[:_SEARCHED_BYTES], content[-_SEARCHED_BYTES:])
    return found is not None and with_checksum(_swap_mark(content, found, MARK.encode())) == content


def require_replaceable(target: Path) -> None:
    """Refuse a file that `write_output` would refuse. Call it before long work."""
    if not is_replaceable(target):
        raise UsageError(
            f"{target} exists, and fsar replaces only a file that it wrote and that is unchanged since. "
            "Choose another name, or move or delete that file."
        )


def require_writable(target: Path) -> None:
    """Refuse a file whose folder cannot be written to. Call it before long work."""
    folder = next(each for each in target.resolve().parents if each.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise FsarError(f"Cannot write {target}: {folder} is not a writable folder. Choose another place.")


def is_replaceable(path: Path) -> bool:
    if not (path.is_file() and path.stat().st_size):
        return path.is_file() or not path.exists()
    with path.open("rb") as file:
        start = file.read(_SEARCHED_BYTES)
        file.seek(max(path.stat().st_size - _SEARCHED_BYTES, 0))
        found = _find_mark(start, file.read())
    return found is not None and is_unchanged(path.read_bytes())


def _find_mark(start: bytes, end: bytes) -> bytes | None:
    found = _FILLED_MARK.search(start) or _FILLED_MARK.search(end)
    return found[0] if found else None


def _swap_mark(content: bytes, old: bytes, new: bytes) -> bytes:
    start = content.index(old)
    end = start + len(old)
    if content.startswith(b"\x89PNG"):  # a text chunk ends in a CRC of its own
        chunk = content[content.rfind(b"tEXt", 0, start) : start]
        new, end = new + zlib.crc32(chunk + new).to_bytes(4), end + 4
    return content[:start] + new + content[end:]
