"""Requests to one S3 bucket through s3fs, by exact key: no globbing, and no listing is remembered."""

import asyncio
import atexit
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

from fsar.errors import CacheError

try:
    import aiohttp
    import botocore.exceptions as boto  # type: ignore[import-untyped]
    import fsspec.asyn
    import s3fs
except ImportError as error:
    raise CacheError("A cache on S3 needs s3fs. Install it with `pip install 'fsar[s3]'`.") from error

CONNECTIONS = 16
_OPTIONS = {
    "use_listings_cache": False,
    "skip_instance_cache": True,
    "config_kwargs": {"max_pool_connections": CONNECTIONS + 4},  # the lock's heartbeat never queues
}
_ATTEMPTS = 3
_BROKEN_OFF = (aiohttp.ClientError, boto.BotoCoreError, asyncio.TimeoutError)


class ConditionFailed(Exception):
    """The object is not the one that If-Match or If-None-Match asked for."""


@dataclass(frozen=True)
class Fetched:
    body: bytes
    etag: str
    size: int
    """Of the whole object, of which `body` may be a range."""


class Client:
    """Raises FileNotFoundError for a missing key, ConditionFailed, and CacheError for all else."""

    def __init__(self, bucket: str) -> None:
        self.bucket = bucket

    def call(self, method: str, **arguments: Any) -> dict[str, Any]:
        with self.explaining():
            return dict(filesystem().call_s3(method, Bucket=self.bucket, **arguments))

    def fetch(self, key: str, **arguments: str) -> Fetched:
        with self.explaining():
            fetched: Fetched = fsspec.asyn.sync(filesystem().loop, self._fetch, key, arguments)
            return fetched

    def pages(self, prefix: str, **arguments: str) -> Iterator[dict[str, Any]]:
        while True:
            page = self.call("list_objects_v2", Prefix=prefix, **arguments)
            yield page
            if not page.get("IsTruncated"):
                return
            arguments["ContinuationToken"] = page["NextContinuationToken"]

    def objects(self, prefix: str) -> dict[str, dict[str, Any]]:
        """The `ETag` and `Size` of each key that starts with `prefix`."""
        return {each["Key"]: each for page in self.pages(prefix) for each in page.get("Contents", ())}

    @contextmanager
    def explaining(self) -> Iterator[None]:
        where = f"s3://{self.bucket}"
        try:
            yield
        except (boto.NoCredentialsError, boto.PartialCredentialsError, boto.ProfileNotFound) as error:
            raise CacheError(
                f"There are no credentials for {where} ({error}). Set AWS_ACCESS_KEY_ID and "
                "AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, on every machine that uses the cache."
            ) from error
        except boto.ParamValidationError as error:
            raise CacheError(f"{where} is no bucket's name. Write s3://BUCKET/FOLDER.") from error
        except (OSError, *_BROKEN_OFF) as error:
            code = _code(error)
            if code == "NoSuchKey":
                raise
            if code in ("PreconditionFailed", "ConditionalRequestConflict"):
                raise ConditionFailed from error
            if code == "NoSuchBucket":
                raise CacheError(f"There is no bucket {where}. Check its name, or make it first.") from error
            advice = (
                "Check the credentials, and that they may list, read, write and delete there."
                if isinstance(error, PermissionError)
                else "Check the connection and AWS_ENDPOINT_URL, then run the same command again."
            )
            reason = " ".join(str(error).split()).rstrip(".") or type(error).__name__
            raise CacheError(f"A request to {where} failed: {reason}. {advice}") from error

    async def _fetch(self, key: str, arguments: dict[str, str], attempts: int = _ATTEMPTS) -> Fetched:
        try:
            reply = await filesystem()._call_s3("get_object", Bucket=self.bucket, Key=key, **arguments)
        except OSError as error:
            if _code(error) == "InvalidRange":  # as any range of an empty object is
                return Fetched(b"", "", 0)
            raise
        try:
            body = await reply["Body"].read()
        except _BROKEN_OFF:  # botocore tries a request again, but not a body that breaks off
            if attempts == 1:
                raise
            return await self._fetch(key, arguments, attempts - 1)
        finally:
            reply["Body"].close()
        return Fetched(body, reply["ETag"], int(reply.get("ContentRange", f"/{len(body)}").split("/")[1]))


@cache
def filesystem() -> Any:
    return s3fs.S3FileSystem(**_OPTIONS)


@cache
def zarr_filesystem() -> Any:
    """Zarr needs one that lives on its own event loop, and leaves closing it to us."""
    from zarr.core.sync import sync

    opened = s3fs.S3FileSystem(asynchronous=True, **_OPTIONS)
    session = sync(opened.set_session())
    atexit.register(lambda: sync(session.close()))
    return opened


def _code(error: BaseException) -> str | None:
    cause = error.__cause__
    return str(cause.response["Error"].get("Code")) if isinstance(cause, boto.ClientError) else None
