"""Where a cache lives, as the few operations on named objects that a folder and S3 both have."""

import fcntl
import json
import os
import shutil
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from io import FileIO, RawIOBase
from pathlib import Path
from typing import Any, TypeVar

from fsar.errors import CacheError, UsageError
from fsar.files import replacing

LOCK = "lock/zarr.json"

_SECONDS_FOR_LAST_WRITES = 30.0

_T = TypeVar("_T")


def group_document(attributes: Mapping[str, Any]) -> bytes:
    """The `zarr.json` of a group. Writing it as one object is what makes a change atomic on S3."""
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
        """An object to seek in. Raises FileNotFoundError."""

    @abstractmethod
    def put(self, key: str, value: bytes) -> None:
        """Replace an object, wholly or not at all, and durably."""

    @abstractmethod
    def copy(self, source: str, target: str) -> None: ...

    @abstractmethod
    def delete(self, key: str) -> None:
        """Remove an object, or all below a prefix, if there is any."""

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
        """Be the only writer, or raise `busy()`. A holder that dies leaves nothing to clear."""

    def each(self, action: Callable[[str], _T], keys: Iterable[str]) -> list[_T]:
        """Act on many objects, several at once where each costs a round trip."""
        return [action(key) for key in keys]

    def discard_copy(self, key: str) -> bool:
        """Drop the local copy that `open` gave, if it gave one, so that the next is fetched anew."""
        return False

    def attributes(self, key: str) -> dict[str, Any] | None:
        """The attributes in a `zarr.json`, or None where there is none."""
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
        """Stop a writer that has outlived its lock, such as a worker whose driver was killed."""
        if (self.attributes(LOCK) or {}).get("holder") != holder:
            raise CacheError(f"Another job has taken over {self}, so this one stops. Let that one finish.")

    @abstractmethod
    def writing(self, holder: str) -> AbstractContextManager[None]:
        """Around a worker's writes: they begin only under its driver's lock, and never undo a later job's."""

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
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise self.busy() from None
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
        """A worker that outlived the last holder may be in the middle of a shard. It can begin no other."""
        deadline = time.monotonic() + _SECONDS_FOR_LAST_WRITES
        with suppress(FileNotFoundError), (self.root / "zarr.json").open("r+b") as root:
            while time.monotonic() < deadline:
                with suppress(BlockingIOError):
                    return fcntl.flock(root, fcntl.LOCK_EX | fcntl.LOCK_NB)
                time.sleep(0.05)
            raise self.busy()


def locate(cache: str | Path, *, keep_copy: bool = False) -> Location:
    """The location at a path or address. With `keep_copy`, what is read from S3 stays on the local disk."""
    scheme, separator, _ = str(cache).partition("://")
    if not separator:
        return Folder(Path(cache))
    if scheme != "s3":
        raise UsageError(f"A cache is a folder or an s3:// address, and {cache} is neither.")
    from fsar.stores.s3 import Bucket

    return Bucket(str(cache), keep_copy=keep_copy)
