"""Create arrays and write shards. Readers see what is written here only after it is committed.

Zarr encodes each object in memory, and `Location` stores it. Zarr is never given a path, in which it would
read `::` and the like as the syntax of a URL.
"""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import zarr
from numpy.typing import NDArray
from zarr.buffer.cpu import Buffer
from zarr.codecs import Crc32cCodec

from fsar.stores.chunks import DamagedChunk, checksum, read_shard_bytes
from fsar.stores.location import Location, group_document
from fsar.stores.manifest import Layer, row_ranges
from fsar.stores.schema import SHARD_ROWS, ArraySpec, chunk_key


def write_metadata(location: Location, layer: Layer, rows: int) -> None:
    """Write a layer's Zarr metadata for `rows` rows. Shards that exist stay as they are."""
    for key, document in metadata_documents(layer, rows).items():
        location.put(key, document)


def metadata_documents(layer: Layer, rows: int) -> dict[str, bytes]:
    """Return each `zarr.json` of a layer by its key. The group's own document comes last."""
    arrays = {name: _InMemoryArray(spec, rows) for name, spec in layer.arrays.items()}
    arrays |= {name: _InMemoryArray(spec) for name, spec in layer.constants.items()}
    group = {f"{layer.path}/zarr.json": group_document(layer.settings)}
    return {f"{layer.path}/{name}/zarr.json": each.metadata() for name, each in arrays.items()} | group


def write_shard(
    location: Location, path: str, array: str, values: Mapping[int, NDArray[Any]], *, keep_others: bool
) -> None:
    """Write rows of one shard. The object is replaced whole, so a crash never harms its other rows."""
    spec, shard = _stored_spec(location, f"{path}/{array}/zarr.json"), min(values) // SHARD_ROWS
    key, first = chunk_key(path, array, shard, len(spec.shape) + 1), shard * SHARD_ROWS
    encoder = _InMemoryArray(spec, SHARD_ROWS, read_shard_bytes(location, key) if keep_others else None)
    for start, stop in row_ranges(values):
        encoder.array[start - first : stop - first] = np.stack([values[row] for row in range(start, stop)])
    location.put(key, encoder.data())


def write_constant(location: Location, path: str, name: str, value: NDArray[Any]) -> ArraySpec:
    spec = ArraySpec(value.shape, str(value.dtype), checksum(np.ascontiguousarray(value)))
    encoder = _InMemoryArray(spec)
    encoder.array[...] = value
    location.put(f"{path}/{name}/zarr.json", encoder.metadata())
    location.put(chunk_key(path, name, 0, value.ndim), encoder.data())
    return spec


def _stored_spec(location: Location, key: str) -> ArraySpec:
    try:
        metadata = json.loads(location.get(key) or "")
        return ArraySpec(metadata["shape"][1:], metadata["data_type"])
    except (ValueError, LookupError, TypeError) as error:
        raise DamagedChunk(location, key, "the Zarr metadata is missing or unreadable") from error


class _InMemoryArray:
    """A Zarr array in memory, of `rows` rows or a constant. `data` is its first shard or its only chunk."""

    def __init__(self, spec: ArraySpec, rows: int | None = None, data: bytes | None = None) -> None:
        shape = spec.shape
        self._objects: dict[str, Any] = {}
        self.array = zarr.create_array(
            zarr.storage.MemoryStore(self._objects),
            shape=shape if rows is None else (rows, *shape),
            chunks=shape if rows is None else (1, *shape),
            shards=None if rows is None else (SHARD_ROWS, *shape),
            dtype=spec.dtype,
            # No compression: features barely shrink, and are read far faster without it.
            compressors=Crc32cCodec(),
            chunk_key_encoding={"name": "default", "separator": "."},
            # Zarr would leave out a chunk of zeros, which we could not tell from a lost one.
            config={"write_empty_chunks": True},
        )
        self._key = "c" + ".0" * self.array.ndim
        if data is not None:
            self._objects[self._key] = Buffer.from_bytes(data)

    def metadata(self) -> bytes:
        return bytes(self._objects["zarr.json"].to_bytes())

    def data(self) -> bytes:
        return bytes(self._objects[self._key].to_bytes())
