"""The writer's lock on S3: a lease that its holder keeps rewriting, by conditional puts.

No clocks are compared. A contender watches the object: if it changes the holder lives, and if it stays as it
is for the lease's length the holder is dead.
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
from fsar.stores.s3_client import Client

SECONDS = 30.0
_BEATS = 10
"""Within the length of a lease."""
_WRONG_ETAG = f'"{"0" * 32}"'


class Lease:
    def __init__(self, client: Client, key: str, holder: str) -> None:
        self.holder = holder
        self._client, self._key = client, key
        self._etag: str | None = None
        self._writing = threading.Lock()

    def take(self) -> bool:
        """False where another holder lives."""
        self._etag, seen = self._look()
        # Without a length it is a folder's lock, which came along when the cache was copied here.
        if seen.get("holder") and (seconds := seen.get("seconds")):
            say(f"The cache is locked. Watching for up to {seconds:g} s whether that job still runs.")
            etag, end, over = self._etag, time.monotonic() + seconds, False
            while etag == self._etag and not over:
                time.sleep(min(seconds / _BEATS, 1))
                over = time.monotonic() > end
                etag, seen = self._look()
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
        """Whether the lease is ours, and so stays ours for its whole length from now."""
        return self._write(self.holder)

    @contextmanager
    def kept(self) -> Iterator[None]:
        ended = threading.Event()

        def beat() -> None:
            while not ended.wait(SECONDS / _BEATS):
                with suppress(CacheError):  # the connection may come back
                    if not self.renew():
                        return

        heart = threading.Thread(target=beat, name="lease", daemon=True)
        heart.start()
        try:
            yield
        finally:
            ended.set()
            heart.join()
            with suppress(CacheError):  # then it runs out
                self._write(None)

    def _write(self, holder: str | None) -> bool:
        with self._writing:
            if self._put(holder, self._etag):
                return True
            etag, seen = self._look()  # an earlier put may have landed, and its answer been lost
            return seen.get("holder") == self.holder and self._put(holder, etag)

    def _put(self, holder: str | None, over: str | None) -> bool:
        body = group_document({"holder": holder, "seconds": SECONDS, "beat": uuid.uuid4().hex})
        etag = self._client.put_if(self._key, body, over)
        self._etag = etag or self._etag
        return etag is not None

    def _look(self) -> tuple[str | None, dict[str, Any]]:
        try:
            found = self._client.fetch(self._key)
        except FileNotFoundError:
            return None, {}
        try:
            return found.etag, dict(json.loads(found.body)["attributes"])
        except (ValueError, KeyError, TypeError):
            return found.etag, {}  # nobody's: its last holder could not renew it either
