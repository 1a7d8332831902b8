"""Write a file safely: one writer at a time, and readers see the whole old file or the whole new one."""

import errno
import fcntl
import os
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

PARTIAL = ".partial"
"""The suffix of a file that is still being written."""
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
LOCK_SECONDS = 3.0
"""A killed job's lock outlives it for a moment, if a process that it was starting still shares its files."""


def try_lock(file: IO[bytes], seconds: float = LOCK_SECONDS) -> bool:
    """Lock a file until it is closed. Return False if another holder keeps it for `seconds`."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if time.monotonic() > deadline:
                return False
            time.sleep(0.05)
        else:
            return True


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Yield a temporary path to write. If the block succeeds, it is flushed and renamed to `target`."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with replacing_with(target, target.with_name(uuid.uuid4().hex + PARTIAL)) as draft:
        yield draft


@contextmanager
def replacing_with(target: Path, draft: Path) -> Iterator[Path]:
    """Like `replacing`, but the caller chooses the temporary path, `draft`."""
    with naming_in_errors(target, draft):
        try:
            yield draft
            flush(draft)
            draft.replace(target)
        except BaseException:
            draft.unlink(missing_ok=True)
            raise
        flush(target.parent)


@contextmanager
def naming_in_errors(target: Path, draft: Path | None = None) -> Iterator[None]:
    """Make an `OSError` name `target`, where it would name the temporary file or no file at all."""
    try:
        yield
    except OSError as error:
        if error.errno and error.filename in (None, str(draft)):
            error.filename = str(target)
        raise


def flush(path: Path) -> None:
    """Make a file, or a folder's list of files, survive a loss of power."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
