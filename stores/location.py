"""The storage of a cache: the few operations on named objects that both a folder and S3 support."""

import fcntl
import json
import os
import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from io import FileIO, RawIOBase
from pathlib import Path
from typing import Any, TypeVar

from fsar.errors import CacheError, UsageError
from fsar.files import replacing, try_lock

LOCK = "lock/zarr.json"

_SECONDS_FOR_LAST_WRITES = 30.0

_T = TypeVar("_T")


def group_document(attributes: Mapping[str, Any]) -> bytes:
    """Return the `zarr.json` of a group. It is written as one object, so a change is atomic on S3 too."""
    return json.dumps({"zarr_format": 3, "node_type": "group", "attributes": attributes}).encode()


class Location(ABC):
    url: str
    """An absolute path or an `s3://` address."""

    def __str__(self) -> str:
        return self.url

    @abstractmethod
    def get(self, key: str) -> bytes | None: ...

    @abstractmethod
    def open(self, key: str) -> RawIOBase:
        """Open an object as a seekable file. Raise FileNotFoundError if it does not exist."""

    @abstractmethod
    def put(self, key: str, value: bytes) -> None:
        """Write or replace an object, atomically and durably."""

    @abstractmethod
    def copy(self, source: str, target: str) -> None: ...

    @abstractmethod
    def delete(self, key: str) -> None:
        """Remove an object, or all objects below a prefix. It is no error if there are none."""

    @abstractmethod
    def children(self, prefix: str) -> list[str]:
        """The names one level below a prefix."""

    @abstractmethod
    def keys(self, prefix: str) -> list[str]:
        """Every object below a prefix, relative to it."""

    @abstractmethod
    def free_bytes(self) -> float: ...

    @abstractmethod
    def lock(self, holder: str) -> AbstractContextManager[None]:
        """Take the writer's lock, or raise `busy()`. The lock is released by itself if its holder dies."""

    def each(self, action: Callable[[str], _T], keys: Iterable[str]) -> list[_T]:
        """Apply `action` to each key. A remote location runs several at once."""
        return [action(key) for key in keys]

    def discard_copy(self, key: str) -> bool:
        """Delete an object's local copy, so that `open` fetches it again. Return whether copies are kept."""
        return False

    def attributes(self, key: str) -> dict[str, Any] | None:
        """Return the attributes in a `zarr.json`, or None if the object does not exist."""
        document = self.get(key)
        if document is None:
            return None
        try:
            return dict(json.loads(document)["attributes"])
        except (ValueError, KeyError, TypeError) as error:
            raise CacheError(
                f"{self}/{key} is damaged. Restore it from a copy, or extract into a new cache."
            ) from error

    def require_holder(self, holder: str) -> None:
        """Raise if `holder` no longer has the lock. This stops a worker whose driver was killed."""
        if (self.attributes(LOCK) or {}).get("holder") != holder:
            raise CacheError(f"Another job has taken over {self}, so this one stops. Let that one finish.")

    @abstractmethod
    def writing(self, holder: str) -> AbstractContextManager[None]:
        """Guard a worker's writes.

        They begin only while its driver holds the lock, and they never replace what a later job wrote.
        """

    def busy(self) -> CacheError:
        return CacheError(f"Another job is writing to {self}. Wait for it to end, then run this again.")


class Folder(Location):
    def __init__(self, path: Path) -> None:
        self.root = path.expanduser().resolve()
        self.url = str(self.root)

    def get(self, key: str) -> bytes | None:
        try:
            return (self.root / key).read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return None

    def open(self, key: str) -> FileIO:
        return FileIO(f"{self.url}/{key}")

    def put(self, key: str, value: bytes) -> None:
        with replacing(self.root / key) as draft:
            draft.write_bytes(value)

    def copy(self, source: str, target: str) -> None:
        with replacing(self.root / target) as draft:
            shutil.copyfile(self.root / source, draft)

    def delete(self, key: str) -> None:
        path = self.root / key
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)

    def children(self, prefix: str) -> list[str]:
        try:
            return sorted(entry.name for entry in (self.root / prefix).iterdir())
        except FileNotFoundError:
            return []

    def keys(self, prefix: str) -> list[str]:
        top = str(self.root / prefix)
        return [f"{folder}/{name}"[len(top) + 1 :] for folder, _, names in os.walk(top) for name in names]

    def free_bytes(self) -> float:
        return shutil.disk_usage(next(p for p in (self.root, *self.root.parents) if p.exists())).free

    @contextmanager
    def lock(self, holder: str) -> Iterator[None]:
        path = self.root / LOCK
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab", buffering=0) as file:
            if not try_lock(file):
                raise self.busy()
            file.truncate(0)
            file.write(group_document({"holder": holder}))
            os.fsync(file.fileno())
            self._await_last_writes()
            yield

    @contextmanager
    def writing(self, holder: str) -> Iterator[None]:
        with (self.root / "zarr.json").open("rb") as root:
            fcntl.flock(root, fcntl.LOCK_SH)
            self.require_holder(holder)
            yield

    def _await_last_writes(self) -> None:
        """Wait for the workers of the previous job to finish the shard that they are writing."""
        with suppress(FileNotFoundError), (self.root / "zarr.json").open("r+b") as root:
            if not try_lock(root, _SECONDS_FOR_LAST_WRITES):
                raise self.busy()


def locate(cache: str | Path, *, keep_copy: bool = False) -> Location:
    """Return the location for a path or an address. With `keep_copy`, data read from S3 is cached on disk."""
    scheme, separator, _ = str(cache).partition("://")
    if not separator:
        return Folder(Path(cache))
    if scheme != "s3":
        raise UsageError(f"A cache is a folder or an s3:// address, and {cache} is neither.")
    from fsar.stores.s3 import Bucket

    return Bucket(str(cache), keep_copy=keep_copy)
