"""Read chunks straight from their shards into the caller's memory.

Zarr would fill a missing chunk with zeros, and copy every byte several times. This refuses the first
and copies once.
"""

from collections.abc import Sequence
from io import FileIO
from typing import Any

import google_crc32c
import numpy as np
from numpy.typing import NDArray

from fsar.errors import CacheError
from fsar.stores.location import Location
from fsar.stores.schema import SHARD_ROWS, ArraySpec, chunk_key

_CHECKSUM = 4
_ABSENT = 2**64 - 1


class DamagedChunk(CacheError):
    def __init__(self, location: Location, key: str, reason: str) -> None:
        super().__init__(
            f"{location}/{key} is damaged: {reason}. Run `fsar verify {location} --repair`, then the same "
            "`fsar extract` command again."
        )
        self.key, self.reason = key, reason


def read_chunk(
    location: Location, path: str, array: str, row: int, out: NDArray[Any], *, check: bool = True
) -> None:
    """Fill the contiguous `out` with one row. `check` compares its checksum too."""
    key = chunk_key(path, array, row // SHARD_ROWS, out.ndim + 1)
    try:
        with location.open(key) as file:
            index = np.empty((SHARD_ROWS, 2), "<u8")
            index_at = file.seek(0, 2) - index.nbytes - _CHECKSUM
            if index_at < 0 or not _read_at(file, index_at, index, check=True):
                raise DamagedChunk(location, key, "the shard is cut short, or its index is corrupt")
            offset, length = index[row % SHARD_ROWS].tolist()
            if offset == _ABSENT or length != out.nbytes + _CHECKSUM:
                raise DamagedChunk(location, key, "the shard lacks this video")
            if not _read_at(file, offset, out, check=check):
                raise DamagedChunk(location, key, "the checksum does not match")
    except FileNotFoundError:
        raise DamagedChunk(location, key, "the shard is missing") from None


def read_rows(
    location: Location, path: str, array: str, spec: ArraySpec, rows: Sequence[int]
) -> NDArray[Any]:
    """Rows of an array as stored, checked."""
    out = np.empty((len(rows), *spec.shape), spec.dtype)
    for row, place in zip(rows, out, strict=True):
        read_chunk(location, path, array, row, place)
    return out


def read_constant(location: Location, path: str, name: str, spec: ArraySpec) -> NDArray[Any]:
    key = chunk_key(path, name, 0, len(spec.shape))
    out = np.empty(spec.shape, spec.dtype)
    try:
        with location.open(key) as file:
            if not _read_at(file, 0, out, check=True):
                raise DamagedChunk(location, key, "the checksum does not match")
    except FileNotFoundError:
        raise DamagedChunk(location, key, "the chunk is missing") from None
    return out


def _read_at(file: FileIO, offset: int, out: NDArray[Any], *, check: bool) -> bool:
    raw = out.reshape(-1, copy=False).view(np.uint8)
    file.seek(offset)
    if file.readinto(raw.data) != raw.size:
        return False
    return not check or file.read(_CHECKSUM) == google_crc32c.value(raw).to_bytes(_CHECKSUM, "little")
