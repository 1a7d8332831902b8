"""A cache at an `s3://` address. Credentials and the endpoint are configured as for the AWS tools."""

import hashlib
import math
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from io import RawIOBase
from pathlib import Path
from typing import TypeVar

import pooch

from fsar.errors import CacheError, UsageError
from fsar.stores.location import LOCK, Location
from fsar.stores.s3_client import ATTEMPTS, CONNECTIONS, ConditionFailed, S3Client
from fsar.stores.s3_lease import Lease
from fsar.stores.s3_reading import LocalCopies, RangedFile

_T = TypeVar("_T")
_DELETED_AT_ONCE = 1000
_WRITING_FOR: ContextVar[str | None] = ContextVar("holder", default=None)


class Bucket(Location):
    """A location on S3. With `keep_copy`, the shards that are opened are kept in the user's cache folder."""

    def __init__(self, url: str, *, keep_copy: bool = False) -> None:
        parts = [part for part in url.removeprefix("s3://").split("/") if part]
        if not parts or {".", ".."} & set(parts) or "\\" in url or "?versionId=" in url:
            raise UsageError(f"{url} cannot be the address of a cache. Write s3://BUCKET/FOLDER.")
        self.url = "s3://" + "/".join(parts)
        self._client = S3Client(parts[0])
        self._prefix = "".join(f"{part}/" for part in parts[1:])
        name = f"{parts[-1][:40]}-{hashlib.sha256(self.url.encode()).hexdigest()[:12]}"
        folder = Path(pooch.os_cache("fsar"), "s3", name)
        self._copies = LocalCopies(self._client, self._prefix, folder) if keep_copy else None
        self._lease: Lease | None = None

    def get(self, key: str) -> bytes | None:
        self._refresh()  # Afterwards, no shard is served that is older than an index read here.
        try:
            return self._client.fetch(self._prefix + key).body
        except FileNotFoundError:
            return None

    def open(self, key: str) -> RawIOBase:
        return self._copies.open(key) if self._copies else RangedFile(self._client, self._prefix + key)

    def discard_copy(self, key: str) -> bool:
        if self._copies:
            self._copies.discard(key)
        return self._copies is not None

    def put(self, key: str, value: bytes) -> None:
        if holder := _WRITING_FOR.get():
            self._put_for(holder, self._prefix + key, value)
        else:
            self._client.call("put_object", Key=self._prefix + key, Body=value)
        self._refresh()

    def copy(self, source: str, target: str) -> None:
        original = {"Bucket": self._client.bucket, "Key": self._prefix + source}
        self._client.call("copy_object", Key=self._prefix + target, CopySource=original)
        self._refresh()

    def delete(self, key: str) -> None:
        top = self._prefix + key
        objects = [{"Key": each} for each in self._client.objects(top) if f"{each}/".startswith(f"{top}/")]
        for start in range(0, len(objects), _DELETED_AT_ONCE):
            batch = {"Objects": objects[start : start + _DELETED_AT_ONCE], "Quiet": True}
            for refused in self._client.call("delete_objects", Delete=batch).get("Errors", ()):
                raise CacheError(
                    f"s3://{self._client.bucket}/{refused['Key']} could not be deleted "
                    f"({refused.get('Message')}). Allow deleting there, then run the same command again."
                )
        self._refresh()

    def children(self, prefix: str) -> list[str]:
        top = self._below(prefix)
        found = {
            (each.get("Key") or each["Prefix"]).removeprefix(top).rstrip("/")
            for page in self._client.pages(top, Delimiter="/")
            for each in (*page.get("Contents", ()), *page.get("CommonPrefixes", ()))
        }
        # "Create folder" in the AWS console leaves an object with the folder's own name.
        return sorted(found - {""})

    def keys(self, prefix: str) -> list[str]:
        top = self._below(prefix)
        return [key.removeprefix(top) for key in self._client.objects(top) if not key.endswith("/")]

    def free_bytes(self) -> float:
        return math.inf

    def each(self, action: Callable[[str], _T], keys: Iterable[str]) -> list[_T]:
        with ThreadPoolExecutor(CONNECTIONS, "s3") as threads:
            return list(threads.map(action, keys))

    @contextmanager
    def writing(self, holder: str) -> Iterator[None]:
        token = _WRITING_FOR.set(holder)
        try:
            yield
        finally:
            _WRITING_FOR.reset(token)

    @contextmanager
    def lock(self, holder: str) -> Iterator[None]:
        lease = Lease(self._client, self._prefix + LOCK, holder)
        if not lease.take():
            raise self.busy()
        self._lease = lease
        try:
            with lease.kept():
                yield
        finally:
            self._lease = None

    def require_holder(self, holder: str) -> None:
        """Also renew the lease if this process holds it, so that no job takes over before the next write."""
        if not (self._lease and self._lease.holder == holder and self._lease.renew()):
            super().require_holder(holder)

    def _put_for(self, holder: str, key: str, value: bytes) -> None:
        """Write so that, however late the request arrives, it cannot replace what a later job wrote.

        The ETag is read before the lock is checked. Any later job's write comes after both and changes the
        ETag, so the server refuses this one.
        """
        for _ in range(ATTEMPTS):
            try:
                before = self._client.call("head_object", Key=key)["ETag"]
            except FileNotFoundError:
                before = None
            super().require_holder(holder)
            after = self._client.put_if(key, value, before)
            if after and (after != before or self._put_as_multipart(key, value, after)):
                return
        raise self.busy()

    def _put_as_multipart(self, key: str, value: bytes, etag: str) -> bool:
        """Write the same bytes again as a multipart upload, which gives the object a different ETag."""
        call = self._client.call
        upload = {"Key": key, "UploadId": call("create_multipart_upload", Key=key)["UploadId"]}
        part = {"PartNumber": 1, "ETag": call("upload_part", **upload, PartNumber=1, Body=value)["ETag"]}
        try:
            call("complete_multipart_upload", **upload, MultipartUpload={"Parts": [part]}, IfMatch=etag)
        except (ConditionFailed, FileNotFoundError):
            call("abort_multipart_upload", **upload)
            return False
        return True

    def _below(self, prefix: str) -> str:
        return f"{self._prefix}{prefix}/" if prefix else self._prefix

    def _refresh(self) -> None:
        if self._copies:
            self._copies.refresh()
