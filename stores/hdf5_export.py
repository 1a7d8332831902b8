"""Write a cache, or some of its splits and layers, to one HDF5 file."""

import json
import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from io import FileIO
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray
from rich.filesize import decimal

from fsar.errors import CacheError, FsarError, UsageError
from fsar.files import PARTIAL, replacing_with, try_lock
from fsar.stores.cache import Cache, open_cache
from fsar.stores.chunks import checksum, read_constant, read_intact_shard
from fsar.stores.hdf5 import CHECKSUMS, INDEX, KIND, ROWS
from fsar.stores.location import Folder
from fsar.stores.manifest import Manifest
from fsar.stores.scan import scan
from fsar.stores.schema import FORMAT, row_bytes


@dataclass(frozen=True, kw_only=True)
class Exported:
    file: str
    videos: int
    layers: list[str]
    bytes: int
    complete: bool
    """False if a layer was unfinished. It is then also unfinished after an import."""


def export_cache(
    cache: str | Path,
    file: Path,
    *,
    splits: Collection[str] = (),
    layers: Collection[str] = (),
    overwrite: bool = False,
) -> Exported:
    """Export a cache to `file`, atomically.

    Empty `splits` or `layers` means all of them. A layer is exported together with its augmented views.
    """
    source = open_cache(cache, keep_copy=False)
    _require_writable(file, overwrite)
    part, rows = _select(source, splits, layers)
    needed = sum(len(layer.written) * row_bytes(layer.arrays) for layer in part.layers.values())
    with _temporary_file(file) as draft:
        if needed > (free := Folder(file.parent).free_bytes()):
            raise FsarError(
                f"{file} will take {decimal(needed)}, and its disk has {decimal(int(free))} free. Make room, "
                "or export one --split or --layer at a time."
            )
        # From version 1.10 on, HDF5 checksums its own structures.
        with h5py.File(draft, "w", libver=("v110", "v110")) as out:
            _write(source, part, rows, out, draft)
        _require_writable(file, overwrite)
    return Exported(
        file=str(file),
        videos=sum(not part.rows[row].retired for row in part.held()),
        layers=list(part.layers),
        bytes=file.stat().st_size,
        complete=all(map(part.finished, part.layers.values())),
    )


def _require_writable(file: Path, overwrite: bool) -> None:
    if file.is_dir() or not file.parent.is_dir():
        raise FsarError(f"{file} cannot be written. Name a local file in a folder that exists.")
    if file.exists() and not (overwrite and file.is_file()):
        raise FsarError(f"{file} exists. Name another file, or pass --overwrite to replace it.")


class _TemporaryFile(FileIO):
    """The temporary file of an export.

    HDF5 would crash on a failed write, so the error is hidden from it and raised by `require_written`.
    """

    def __init__(self, file: Path) -> None:
        # The name is fixed, so that the next export reuses the file that a killed export left.
        self.target, self.path = file, file.with_name(file.name + PARTIAL)
        self._failure: OSError | None = None
        super().__init__(os.open(self.path, os.O_RDWR | os.O_CREAT, 0o666), "r+")

    def write(self, data: Any) -> int:
        left = memoryview(data)
        try:
            while left:
                left = left[super().write(left) :]
        except OSError as error:
            self._failure = error
        return len(data)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self._failure = error
            return 0

    def require_written(self) -> None:
        if self._failure:
            raise FsarError(
                f"{self.target} was not written: {self._failure.strerror}. Make room, or name another disk."
            )


@contextmanager
def _temporary_file(file: Path) -> Iterator[_TemporaryFile]:
    with _TemporaryFile(file) as draft:
        if not try_lock(draft):
            raise FsarError(f"Another job is writing {file}. Wait for it, or name another file.")
        with replacing_with(file, draft.path):
            draft.truncate(0)
            yield draft
            draft.require_written()


def _select(cache: Cache, splits: Collection[str], layers: Collection[str]) -> tuple[Manifest, list[int]]:
    """Return the index of the selected part, with every class, and the cache's rows that it holds."""
    whole = cache.manifest
    if not whole.layers:
        raise CacheError(f"{cache.location} holds nothing yet. Run `fsar extract` on it first.")
    for name in layers:
        if cache.layer(name).name.view:
            raise UsageError(
                f"A view is exported together with its layer: pass --layer {name.partition('@')[0]}."
            )
    if absent := set(splits) - {row.split for row in whole.rows}:
        raise CacheError(f"{cache.location} has no {absent.pop()} videos. `fsar info` shows its splits.")
    rows = [index for index, row in enumerate(whole.rows) if not splits or row.split in splits]
    position = {row: index for index, row in enumerate(rows)}
    chosen = {
        name: replace(
            layer,
            path=name,
            written={position[row] for row in layer.written if row in position},
            failed={position[row]: reason for row, reason in layer.failed.items() if row in position},
        )
        for name, layer in whole.layers.items()
        if not layers or name.partition("@")[0] in layers
    }
    part = replace(
        whole, rows=[whole.rows[row] for row in rows], layers=chosen, staged={}, unknown={}, generation=0
    )
    return part, rows


def _write(cache: Cache, part: Manifest, rows: list[int], out: Any, draft: _TemporaryFile) -> None:
    def write_whole(name: str, value: NDArray[Any]) -> None:
        out[name], out[f"{CHECKSUMS}/{name}"] = value, np.uint32(checksum(value))

    out.attrs.update(kind=np.bytes_(KIND), format=FORMAT)
    write_whole(INDEX, np.frombuffer(json.dumps(part.to_json()).encode(), np.uint8))
    held = {name: np.array([rows[i] for i in sorted(each.written)]) for name, each in part.layers.items()}
    arrays: dict[str, tuple[Any, NDArray[np.uint32]]] = {}
    for name, layer in part.layers.items():
        count = len(layer.written)
        out[f"{name}/{ROWS}"] = np.array(sorted(layer.written), np.int64)
        for constant, spec in layer.constants.items():
            value = read_constant(cache.location, cache.layers[name].path, constant, spec)
            write_whole(f"{name}/{constant}", value)
        for array, spec in layer.arrays.items():
            dataset = out.create_dataset(f"{name}/{array}", (count, *spec.shape), spec.dtype)
            arrays[f"{name}/{array}"] = dataset, np.empty(count, np.uint32)

    def write_shard(shard: list[int]) -> None:
        for name, layer in part.layers.items():
            start, stop = np.searchsorted(held[name], [shard[0], shard[-1] + 1])
            for array, spec in layer.arrays.items() if start < stop else ():
                chosen = held[name][start:stop].tolist()
                values = read_intact_shard(cache.location, cache.layers[name].path, array, spec, chosen)
                dataset, sums = arrays[f"{name}/{array}"]
                dataset[start:stop], sums[start:stop] = values, [checksum(each) for each in values]
        draft.require_written()

    scan("Exporting", (rows[index] for index in part.held()), write_shard)
    for name, (_, sums) in arrays.items():
        out[f"{CHECKSUMS}/{name}"] = sums
    for name in part.layers:
        cache.require_unchanged(name)
