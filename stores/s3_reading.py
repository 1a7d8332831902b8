"""Two ways to read an object on S3 as a file: by ranges, or from a copy on the local disk."""

import fcntl
import os
from collections.abc import Iterable
from io import FileIO, RawIOBase
from pathlib import Path
from typing import Any
from urllib.parse import quote

from fsar.errors import CacheError
from fsar.progress import say
from fsar.stores.location import Folder
from fsar.stores.s3_client import ConditionFailed, Fetched, S3Client

LEAVE_FREE = 5 * 10**9
"""Local copies always leave this many bytes of the disk free."""
_TAIL = 2**14
"""The bytes read from the end of an object on opening. They hold a shard's index, or a whole small object."""
_AHEAD = 4
"""The extra bytes read after a range. They hold the checksum that follows a chunk."""
_LOCK = "lock"


class RangedFile(RawIOBase):
    """Reads one version of an object by range requests. Reading a chunk of a shard takes two requests."""

    def __init__(self, client: S3Client, key: str, tail: Fetched | None = None) -> None:
        self._client, self._key = client, key
        self._tail = tail or client.fetch(key, Range=f"bytes=-{_TAIL}")
        self._start, self._held = self._tail.size - len(self._tail.body), self._tail.body
        self._at = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._at = offset + (0, self._at, self._tail.size)[whence]
        return self._at

    def readinto(self, buffer: Any) -> int:
        start, stop = self._at, min(self._at + len(buffer), self._tail.size)
        if stop <= start:
            return 0
        if start < self._start or stop > self._start + len(self._held):
            span = f"bytes={start}-{min(stop + _AHEAD, self._tail.size) - 1}"
            try:
                part = self._client.fetch(self._key, Range=span, IfMatch=self._tail.etag)
            except ConditionFailed:
                raise CacheError(
                    f"Another job replaced s3://{self._client.bucket}/{self._key} while it was being read. "
                    "Run this command again."
                ) from None
            self._start, self._held = start, part.body
        memoryview(buffer)[: stop - start] = memoryview(self._held)[start - self._start : stop - self._start]
        self._at = stop
        return stop - start


class LocalCopies:
    """Local copies of a cache's shards, each at `KEY/ETAG` below `folder`. Processes may share them.

    The ETags come from one listing of each array, so reading a local shard needs no request. No data is older
    than the last `refresh`, and a `zarr.json` is never older than a shard that was read before it.
    """

    def __init__(self, client: S3Client, prefix: str, folder: Path) -> None:
        self._client, self._prefix, self._folder = client, prefix, Folder(folder)
        self._warned_disk_full = False
        self.refresh()

    def refresh(self) -> None:
        self._listings: dict[str, dict[str, dict[str, Any]]] = {}
        self._documents: dict[str, Fetched] = {}

    def open(self, key: str) -> RawIOBase:
        remote = self._prefix + key
        if key.endswith("zarr.json"):
            documents = self._documents
            if key not in documents:
                documents[key] = self._client.fetch(remote)
            return RangedFile(self._client, remote, documents[key])
        listed = self._listed(remote)
        try:
            return FileIO(self._folder.root / _name(key, listed["ETag"]))
        except FileNotFoundError:
            try:
                return self._download(key, listed)
            finally:
                self._documents = {}

    def discard(self, key: str) -> None:
        self._remove((self._folder.root / key).glob("*"))
        self.refresh()

    def _listed(self, remote: str) -> dict[str, Any]:
        array, listings = remote.rpartition("/")[0], self._listings
        if array not in listings:
            listings[array] = self._client.objects(f"{array}/")
            self._documents = {}
        if remote not in listings[array]:
            raise FileNotFoundError(remote)
        return listings[array][remote]

    def _download(self, key: str, listed: dict[str, Any]) -> RawIOBase:
        root = self._folder.root
        if self._folder.free_bytes() < listed["Size"] + LEAVE_FREE:
            if not self._warned_disk_full:
                self._warned_disk_full = True
                say(
                    f"The disk of {root} is nearly full, so the rest of the cache is read from S3 each time. "
                    "Make room, or set XDG_CACHE_HOME to a folder on a larger disk."
                )
            return RangedFile(self._client, self._prefix + key)
        (root / key).mkdir(parents=True, exist_ok=True)
        with (root / key / _LOCK).open("ab") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (root / _name(key, listed["ETag"])).exists():  # Another reader may have just fetched it.
                fetched = self._client.fetch(self._prefix + key)
                self._remove((root / key).iterdir())  # older versions, and files that a killed reader left
                self._folder.put(_name(key, fetched.etag), fetched.body)
                listed["ETag"] = fetched.etag
            return FileIO(root / _name(key, listed["ETag"]))

    @staticmethod
    def _remove(files: Iterable[Path]) -> None:
        for file in list(files):
            if file.name != _LOCK:
                file.unlink(missing_ok=True)


def _name(key: str, etag: str) -> str:
    return f"{key}/etag-" + quote(etag.strip('"'), safe="")
