"""Send requests to one S3 bucket through botocore, and turn failures into messages that say what to do."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

from fsar.errors import CacheError

try:
    import botocore.config
    import botocore.session
    from botocore import exceptions
except ImportError as error:
    raise CacheError("A cache on S3 needs botocore. Install it with `pip install 'fsar[s3]'`.") from error

CONNECTIONS = 16
ATTEMPTS = 3


class ConditionFailed(Exception):
    """The object is not the one that If-Match or If-None-Match asked for."""


@dataclass(frozen=True)
class Fetched:
    body: bytes
    etag: str
    size: int
    """The size of the whole object, of which `body` may be a range."""


@dataclass(frozen=True)
class S3Client:
    """Raises FileNotFoundError for a missing key, ConditionFailed for a failed condition, else CacheError."""

    bucket: str

    def call(self, method: str, **arguments: Any) -> dict[str, Any]:
        with self._translating_errors() as s3:
            return dict(getattr(s3, method)(Bucket=self.bucket, **arguments))

    def fetch(self, key: str, **arguments: str) -> Fetched:
        with self._translating_errors() as s3:
            # botocore retries a failed request, but not a response that breaks off.
            for _ in range(ATTEMPTS - 1):
                with suppress(exceptions.ResponseStreamingError, exceptions.IncompleteReadError):
                    return _fetch(s3, Bucket=self.bucket, Key=key, **arguments)
            return _fetch(s3, Bucket=self.bucket, Key=key, **arguments)

    def put_if(self, key: str, body: bytes, etag: str | None) -> str | None:
        """Write only if the object has this ETag, or if `etag` is None and the object does not exist.

        Return the new ETag, or None if the condition failed.
        """
        condition = {"IfMatch": etag} if etag else {"IfNoneMatch": "*"}
        try:
            return str(self.call("put_object", Key=key, Body=body, **condition)["ETag"])
        except (ConditionFailed, FileNotFoundError):
            return None

    def pages(self, prefix: str, **arguments: str) -> Iterator[dict[str, Any]]:
        with self._translating_errors() as s3:
            yield from s3.get_paginator("list_objects_v2").paginate(
                Bucket=self.bucket, Prefix=prefix, **arguments
            )

    def objects(self, prefix: str) -> dict[str, dict[str, Any]]:
        """The `ETag` and `Size` of each key that starts with `prefix`."""
        return {each["Key"]: each for page in self.pages(prefix) for each in page.get("Contents", ())}

    @contextmanager
    def _translating_errors(self) -> Iterator[Any]:
        where = f"s3://{self.bucket}"
        try:
            yield _connect(os.getpid())
        except (exceptions.BotoCoreError, exceptions.ClientError) as error:
            reason, code = " ".join(str(error).split()).rstrip("."), _code(error)
            if code in ("NoSuchKey", "404"):
                raise FileNotFoundError(reason) from error
            if code in ("PreconditionFailed", "ConditionalRequestConflict"):
                raise ConditionFailed from error
            raise CacheError(f"A request to {where} failed: {reason}. {_advice(error)}") from error


def _advice(error: Exception) -> str:
    match error:
        case (
            exceptions.NoCredentialsError()
            | exceptions.PartialCredentialsError()
            | exceptions.ProfileNotFound()
        ):
            return "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, on every machine."
        case exceptions.ParamValidationError() if "Unknown parameter" in str(error):
            return "This botocore is too old. Upgrade it with `pip install 'fsar[s3]'`."
        case exceptions.ParamValidationError():
            return "Write s3://BUCKET/FOLDER."
        case exceptions.ClientError() if _code(error) == "NoSuchBucket":
            return "Check the bucket's name, or make it first."
        case exceptions.ClientError() if error.response["ResponseMetadata"]["HTTPStatusCode"] < 500:
            return "Check the credentials, and that they may list, read, write and delete there."
    return "Check the connection and AWS_ENDPOINT_URL, then run the same command again."


@cache
def _connect(_process: int) -> Any:
    """Make one client for each process. Threads may share its connections, but a forked process may not."""
    # Spare connections and short timeouts let the lease be renewed before it expires.
    config = botocore.config.Config(max_pool_connections=CONNECTIONS + 4, connect_timeout=5, read_timeout=15)
    try:
        return botocore.session.get_session().create_client("s3", config=config)
    except ValueError as error:
        raise CacheError(f"S3 cannot be reached ({error}). Check AWS_ENDPOINT_URL.") from error


def _fetch(s3: Any, **arguments: str) -> Fetched:
    try:
        reply = s3.get_object(**arguments)
    except exceptions.ClientError as error:
        if _code(error) == "InvalidRange":  # S3 answers this for every range of an empty object.
            return Fetched(b"", "", 0)
        raise
    body = reply["Body"].read()
    return Fetched(body, reply["ETag"], int(reply.get("ContentRange", f"/{len(body)}").split("/")[1]))


def _code(error: Exception) -> str | None:
    return error.response["Error"].get("Code") if isinstance(error, exceptions.ClientError) else None
