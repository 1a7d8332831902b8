"""Read chunks straight from their shards into the caller's memory.

Zarr would fill a missing chunk with zeros, and would copy every byte several times. This reader raises an
error for a missing chunk, and copies each byte once.
"""

from collections.abc import Callable, Sequence
from io import BytesIO, RawIOBase
from typing import Any

import google_crc32c
import numpy as np
from numpy.typing import NDArray

from fsar.errors import CacheError
from fsar.stores.location import Location
from fsar.stores.schema import SHARD_ROWS, ArraySpec, chunk_key
from fsar.terminal import fsar_command

_CHECKSUM = 4
_ABSENT = 2**64 - 1
_MISSING = "the file is missing"
_CUT = "the shard is cut short, or its index is corrupt"
_MISMATCH = "the checksum does not match"


class DamagedChunk(CacheError):
    def __init__(self, location: Location, key: str, reason: str) -> None:
        super().__init__(
            f"{location}/{key} is damaged: {reason}. Run `{fsar_command('verify', location, '--repair')}`, "
            "then the same `fsar extract` command again."
        )
        self.key, self.reason = key, reason


def read_chunk(
    location: Location, path: str, array: str, row: int, out: NDArray[Any], *, check: bool = True
) -> None:
    """Read one row into the contiguous array `out`. With `check`, its checksum is checked too."""
    key = chunk_key(path, array, row // SHARD_ROWS, out.ndim + 1)
    _read_object(location, key, lambda file: _read_row(file, _read_index(file), row, out, check=check))


def read_row(location: Location, path: str, array: str, spec: ArraySpec, row: int) -> NDArray[Any]:
    """Read one row of an array in its stored type, and check its checksum."""
    out = np.empty(spec.shape, spec.dtype)
    read_chunk(location, path, array, row, out)
    return out


def read_shard_bytes(location: Location, key: str) -> bytes:
    """Read the bytes of a whole shard. Raise if the shard is missing or its index is corrupt."""
    shard = location.get(key)
    if shard is None or _read_index(BytesIO(shard)) is None:
        raise DamagedChunk(location, key, _MISSING if shard is None else _CUT)
    return shard


def read_shard(
    location: Location, path: str, array: str, spec: ArraySpec, rows: Sequence[int]
) -> tuple[NDArray[Any], dict[int, DamagedChunk]]:
    """Read rows of one shard in a single request. Also return an error for each row that is damaged."""
    key = chunk_key(path, array, rows[0] // SHARD_ROWS, len(spec.shape) + 1)
    out = np.empty((len(rows), *spec.shape), spec.dtype)
    shard = location.get(key)
    if shard is None:
        return out, dict.fromkeys(rows, DamagedChunk(location, key, _MISSING))
    file = BytesIO(shard)
    index = _read_index(file)
    faults = {row: _read_row(file, index, row, out[at, ...], check=True) for at, row in enumerate(rows)}
    return out, {row: DamagedChunk(location, key, fault) for row, fault in faults.items() if fault}


def read_intact_shard(
    location: Location, path: str, array: str, spec: ArraySpec, rows: Sequence[int]
) -> NDArray[Any]:
    """Like `read_shard`, but raise if any row is damaged."""
    values, damage = read_shard(location, path, array, spec, rows)
    if damage:
        raise next(iter(damage.values()))
    return values


def read_constant(location: Location, path: str, name: str, spec: ArraySpec) -> NDArray[Any]:
    out = np.empty(spec.shape, spec.dtype)
    key = chunk_key(path, name, 0, len(spec.shape))

    def read(file: RawIOBase) -> str | None:
        if not _read_at(file, 0, out, check=True):
            return _MISMATCH
        return None if spec.checksum in (None, checksum(out)) else "other values have replaced it"

    _read_object(location, key, read)
    return out


def checksum(values: NDArray[Any]) -> int:
    """The CRC-32C of a contiguous array."""
    return int(google_crc32c.value(_raw(values)))


def all_finite(values: NDArray[Any]) -> bool:
    if values.dtype == np.float16:  # Test the exponent's bits, because NumPy is slow on float16.
        return bool((values.view(np.uint16) & 0x7C00).max(initial=0) != 0x7C00)
    return values.dtype.kind != "f" or bool(np.isfinite(values).all())


def _read_object(location: Location, key: str, read: Callable[[RawIOBase], str | None]) -> None:
    """Call `read`, which returns a fault or None. After a fault in a local copy, fetch it again and retry."""
    for last in (False, True):
        try:
            with location.open(key) as file:
                fault = read(file)
        except FileNotFoundError:
            fault = _MISSING
        if fault is None:
            return
        if last or not location.discard_copy(key):
            raise DamagedChunk(location, key, fault)


def _read_index(file: RawIOBase | BytesIO) -> NDArray[np.uint64] | None:
    index = np.empty((SHARD_ROWS, 2), "<u8")
    index_at = file.seek(0, 2) - index.nbytes - _CHECKSUM
    return index if index_at >= 0 and _read_at(file, index_at, index, check=True) else None


def _read_row(
    file: RawIOBase | BytesIO, index: NDArray[np.uint64] | None, row: int, out: NDArray[Any], *, check: bool
) -> str | None:
    if index is None:
        return _CUT
    offset, length = index[row % SHARD_ROWS].tolist()
    if offset == _ABSENT or length != out.nbytes + _CHECKSUM:
        return "the shard lacks this video"
    return None if _read_at(file, offset, out, check=check) else _MISMATCH


def _read_at(file: RawIOBase | BytesIO, offset: int, out: NDArray[Any], *, check: bool) -> bool:
    file.seek(offset)
    if file.readinto(_raw(out).data) != out.nbytes:
        return False
    return not check or file.read(_CHECKSUM) == checksum(out).to_bytes(_CHECKSUM, "little")


def _raw(values: NDArray[Any]) -> NDArray[np.uint8]:
    return values.reshape(-1, copy=False).view(np.uint8)
