"""Create arrays and write shards, through Zarr. What is written here counts only once it is committed."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import zarr
from numpy.typing import NDArray
from zarr.codecs import Crc32cCodec

from fsar.stores.chunks import require_index
from fsar.stores.location import Location, group_document
from fsar.stores.manifest import Layer, runs
from fsar.stores.schema import SHARD_ROWS, ArraySpec, chunk_key


def lay_out(location: Location, layer: Layer, rows: int) -> None:
    """Write a layer's Zarr metadata for `rows` rows. Shards that exist stay as they are."""
    for key, document in documents(layer, rows).items():
        location.put(key, document)


def documents(layer: Layer, rows: int) -> dict[str, bytes]:
    """Each `zarr.json` of a layer by its key, the group's last."""
    arrays = {
        name: _metadata(
            spec.dtype, shape=(rows, *spec.shape), chunks=(1, *spec.shape), shards=(SHARD_ROWS, *spec.shape)
        )
        for name, spec in layer.arrays.items()
    } | {name: _constant_metadata(spec) for name, spec in layer.constants.items()}
    group = {f"{layer.path}/zarr.json": group_document(layer.settings)}
    return {f"{layer.path}/{name}/zarr.json": document for name, document in arrays.items()} | group


def write_shard(
    location: Location, path: str, array: str, values: Mapping[int, NDArray[Any]], *, keep_others: bool
) -> None:
    """Write rows of one shard. The object is replaced whole, so a crash never harms its other rows."""
    with _open(location, f"{path}/{array}") as target:
        key = chunk_key(path, array, min(values) // SHARD_ROWS, target.ndim)
        if keep_others:
            require_index(location, key)
        else:
            location.delete(key)  # Zarr would read it first, and it may be damaged
        for start, stop in runs(values):
            target[start:stop] = np.stack([values[row] for row in range(start, stop)])
    location.sync(key)


def write_constant(location: Location, path: str, name: str, value: NDArray[Any]) -> ArraySpec:
    spec = ArraySpec(value.shape, str(value.dtype))
    location.put(f"{path}/{name}/zarr.json", _constant_metadata(spec))
    with _open(location, f"{path}/{name}") as target:
        target[...] = value
    location.sync(chunk_key(path, name, 0, value.ndim))
    return spec


def _constant_metadata(spec: ArraySpec) -> bytes:
    return _metadata(spec.dtype, shape=spec.shape, chunks=spec.shape)


def _metadata(dtype: str, **geometry: Any) -> bytes:
    """An array's `zarr.json`: uncompressed, since features barely compress and read far faster so."""
    objects: dict[str, Any] = {}
    zarr.create_array(
        zarr.storage.MemoryStore(objects),
        dtype=dtype,
        compressors=Crc32cCodec(),
        chunk_key_encoding={"name": "default", "separator": "."},
        **geometry,
    )
    return bytes(objects["zarr.json"].to_bytes())


@contextmanager
def _open(location: Location, path: str) -> Iterator["zarr.Array[Any]"]:
    with location.zarr_store() as store:
        array = zarr.open_array(store, path=path, mode="r+", zarr_format=3)
        # Zarr would leave out a chunk of zeros, which we could not tell from a lost one.
        yield array.with_config({"write_empty_chunks": True})
