"""Replace a file whole or not at all."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

PARTIAL = ".partial"
"""The ending of a file that is still being written, ours and Zarr's alike."""


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Give a draft to write. If the block ends well, the draft takes the place of `target`, durably."""
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(uuid.uuid4().hex + PARTIAL)
    try:
        yield draft
        flush(draft)
        draft.replace(target)
        flush(target.parent)
    finally:
        draft.unlink(missing_ok=True)


def flush(path: Path) -> None:
    """Make a file, or a folder's list of files, survive a loss of power."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
