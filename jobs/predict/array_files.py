"""Arrays that are kept between calls in the user's cache folder.

Each file is named after a hash of everything that affects its content, and is written atomically. So no file
becomes outdated, and concurrent calls need no lock.
"""

import hashlib
import io
import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import google_crc32c
import numpy as np
import pooch
from numpy.typing import NDArray

from fsar.code_hash import own_code_hash
from fsar.progress import say_not_kept
from fsar.stores.location import Folder

DAYS_KEPT = 30


class ArrayFiles:
    """A subfolder of the user's cache folder. `contents` says in messages what it holds."""

    def __init__(self, subfolder: str, contents: str, *, writable: bool = True) -> None:
        self._folder, self._contents = Folder(Path(pooch.os_cache("fsar"), subfolder)), contents
        self.root, self._writable = self._folder.root, writable

    def touch(self, name: str) -> bool:
        """Set a file's modification time to now, to record its use. Return whether it can be read."""
        with suppress(OSError):
            os.utime(self.root / name)
        return os.access(self.root / name, os.R_OK)

    def get(self, name: str) -> dict[str, NDArray[Any]] | None:
        """Read a file's arrays. Return None if it is missing or fails its checksum."""
        self.touch(name)
        with suppress(OSError):
            content = (self.root / name).read_bytes()
            if content == _with_checksum(content[:-4]):
                return dict(np.lib.npyio.NpzFile(io.BytesIO(content[:-4])))
        return None

    def put(self, name: str, arrays: dict[str, NDArray[Any]]) -> None:
        if not self._writable:
            return
        np.savez(buffer := io.BytesIO(), allow_pickle=False, **arrays)
        try:
            self._folder.put(name, _with_checksum(buffer.getvalue()))
        except OSError as error:
            self._writable = False
            say_not_kept(self._contents, self._folder, error)


def file_name(*facts: object) -> str:
    """Hash `facts` and the code that computes features and embeddings, since an upgrade may change them."""
    code = own_code_hash("pipeline", "train/heads", "train/parts", "jobs/predict", "jobs/detect")
    text = json.dumps([code, *facts], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:32] + ".npz"


def _with_checksum(content: bytes) -> bytes:
    """Append a CRC-32C. The zip format's own checksums can miss a damaged header."""
    return content + int(google_crc32c.value(content)).to_bytes(4)
