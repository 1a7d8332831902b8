"""The writer's lock on S3: a lease that its holder renews with conditional writes.

The clocks of different machines are never compared. Another job watches the lock object. If the object
changes, its holder is alive. If it stays the same for the length of the lease, its holder is dead.
"""

import json
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from fsar.errors import CacheError
from fsar.progress import say
from fsar.stores.location import group_document
from fsar.stores.s3_client import S3Client

SECONDS = 30.0
_HEARTBEATS = 10
"""How many times a lease is renewed within its length."""
_WRONG_ETAG = f'"{"0" * 32}"'


class Lease:
    def __init__(self, client: S3Client, key: str, holder: str) -> None:
        self.holder = holder
        self._client, self._key = client, key
        self._etag: str | None = None
        self._writing = threading.Lock()

    def take(self) -> bool:
        """Take the lease, and test the server's conditional writes. Return False if another job has it."""
        self._etag, seen = self._read_lock()
        # A lock without `seconds` is the lock of a folder, which was copied here with the cache.
        if seen.get("holder") and (seconds := seen.get("seconds")):
            say(f"The cache is locked. Waiting up to {seconds:g} s to see whether that job still runs.")
            etag, end, over = self._etag, time.monotonic() + seconds, False
            while etag == self._etag and not over:
                time.sleep(min(seconds / _HEARTBEATS, 1))
                over = time.monotonic() > end
                etag, seen = self._read_lock()
            if etag != self._etag and seen.get("holder"):
                return False
            self._etag = etag
        if not self.renew():
            return False
        for header, wrong in {"If-None-Match": None, "If-Match": _WRONG_ETAG}.items():
            if self._put(self.holder, wrong):
                self._put(None, self._etag)
                raise CacheError(
                    f"The server of s3://{self._client.bucket} ignores conditional writes ({header}), so two "
                    "jobs could damage a cache there. Upgrade it, or write to a folder and copy that there."
                )
        return True

    def renew(self) -> bool:
        """Extend the lease by its full length from now. Return False if another job has taken it."""
        return self._write(self.holder)

    @contextmanager
    def kept(self) -> Iterator[None]:
        """Renew the lease in a background thread, and release it when the block ends."""
        ended = threading.Event()

        def beat() -> None:
            while not ended.wait(SECONDS / _HEARTBEATS):
                with suppress(CacheError):  # the connection may come back
                    if not self.renew():
                        return

        heartbeat = threading.Thread(target=beat, name="lease", daemon=True)
        heartbeat.start()
        try:
            yield
        finally:
            ended.set()
            heartbeat.join()
            with suppress(CacheError):  # If this fails, the lease expires by itself.
                self._write(None)

    def _write(self, holder: str | None) -> bool:
        with self._writing:
            if self._put(holder, self._etag):
                return True
            etag, seen = (
                self._read_lock()
            )  # An earlier write may have succeeded although its response was lost.
            return seen.get("holder") == self.holder and self._put(holder, etag)

    def _put(self, holder: str | None, over: str | None) -> bool:
        body = group_document({"holder": holder, "seconds": SECONDS, "beat": uuid.uuid4().hex})
        etag = self._client.put_if(self._key, body, over)
        self._etag = etag or self._etag
        return etag is not None

    def _read_lock(self) -> tuple[str | None, dict[str, Any]]:
        try:
            found = self._client.fetch(self._key)
        except FileNotFoundError:
            return None, {}
        try:
            return found.etag, dict(json.loads(found.body)["attributes"])
        except (ValueError, KeyError, TypeError):
            # A corrupt lock is free, because its last holder could not renew it either.
            return found.etag, {}
