"""Read and validate an exported HDF5 file. docs/cache-tools.md describes its format.

`index` is the cache's index as JSON. `LAYER/ARRAY` holds the rows that `LAYER/rows` lists, and
`checksums/PATH` the CRC-32C of each row of a data set, or of a whole constant or index.
"""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from fsar.errors import CacheError
from fsar.stores.chunks import checksum
from fsar.stores.listing import SPLITS
from fsar.stores.manifest import Layer, Manifest
from fsar.stores.schema import CONSTANT_OF, FORMAT, ArraySpec

KIND = b"fsar-export"
INDEX = "index"
ROWS = "rows"
CHECKSUMS = "checksums"
MAX_ROW_BYTES = 2**26
"""The limit for one video in one array. It is 20 times the size of the `paper` preset's patches."""
_MAX_AXES = 6
_FAULTS = (OSError, RuntimeError, ValueError, LookupError, TypeError, AttributeError, OverflowError)


@contextmanager
def open_export(path: Path) -> Iterator["ExportFile"]:
    if not path.is_file():
        raise CacheError(f"There is no file {path}. Check the path; `fsar export` makes such a file.")
    path.open("rb").close()  # h5py would report a file that we may not read as damaged
    if not h5py.is_hdf5(path):
        raise _not_an_export(path)
    with _reading(path):
        file = h5py.File(path, "r", locking=False)
    with file:
        with _reading(path):
            export = ExportFile(path, file)
        yield export


class ExportFile:
    """An open export. Its structure is checked on opening, and values on reading. Threads may share it."""

    def __init__(self, path: Path, file: Any) -> None:
        self.path, self._file, self._size = path, file, path.stat().st_size
        if "kind" not in file.attrs or not np.array_equal(file.attrs["kind"], KIND):
            raise _not_an_export(path)
        if (found := int(file.attrs["format"])) != FORMAT:
            raise CacheError(
                f"{path} has format {found}, and this fsar reads format {FORMAT}. Upgrade fsar to import it."
            )
        index = self._whole(INDEX, ArraySpec((self._dataset(INDEX).size,), "uint8"))
        self.manifest = Manifest.from_json(json.loads(index.tobytes()))
        _check_index(self.manifest)
        self._rows: dict[str, NDArray[Any]] = {}
        self._arrays: dict[str, tuple[Any, NDArray[Any]]] = {}
        for name, layer in self.manifest.layers.items():
            count = len(layer.written)
            self._rows[name] = self._shaped(f"{name}/{ROWS}", (count,), "int64")[...]
            if self._rows[name].tolist() != sorted(layer.written):
                raise ValueError(f"{name}/{ROWS} is not what the index says")
            for array, spec in layer.arrays.items():
                self._arrays[f"{name}/{array}"] = (
                    self._shaped(f"{name}/{array}", (count, *spec.shape), spec.dtype),
                    self._shaped(f"{CHECKSUMS}/{name}/{array}", (count,), "uint32")[...],
                )
            for constant, spec in layer.constants.items():
                self._shaped(f"{name}/{constant}", spec.shape, spec.dtype)

    def read(self, layer: str, array: str, rows: Sequence[int]) -> list[NDArray[Any]]:
        dataset, sums = self._arrays[f"{layer}/{array}"]
        positions = np.searchsorted(self._rows[layer], rows).tolist()
        with _reading(self.path):
            values = [dataset[position] for position in positions]
            for row, position, value in zip(rows, positions, values, strict=True):
                if checksum(value) != sums[position]:
                    raise ValueError(f"{layer}/{array} of {self.manifest.rows[row].id} fails its checksum")
        return values

    def constant(self, layer: str, name: str) -> NDArray[Any]:
        with _reading(self.path):
            return self._whole(f"{layer}/{name}", self.manifest.layers[layer].constants[name])

    def _whole(self, name: str, spec: ArraySpec) -> NDArray[Any]:
        value: NDArray[Any] = self._shaped(name, spec.shape, spec.dtype)[...]
        if checksum(value) != self._shaped(f"{CHECKSUMS}/{name}", (), "uint32")[()]:
            raise ValueError(f"{name} fails its checksum")
        return value

    def _shaped(self, name: str, shape: tuple[int, ...], dtype: str) -> Any:
        dataset = self._dataset(name)
        if dataset.shape != shape or dataset.dtype != dtype:
            raise ValueError(f"{name} is {dataset.dtype} {dataset.shape}, not {dtype} {shape}")
        return dataset

    def _dataset(self, name: str) -> Any:
        """Return a dataset that is stored uncompressed in this file, and so is no larger than the file."""
        node = self._file
        for part in name.split("/"):
            link = node.get(part, getlink=True)
            if not isinstance(link, h5py.HardLink):
                raise ValueError(f"{name} is " + ("missing" if link is None else "a link to somewhere else"))
            node = node[part]
        if not isinstance(node, h5py.Dataset):
            raise ValueError(f"{name} is not an array")
        if node.is_virtual or node.external:
            raise ValueError(f"{name} is a link to somewhere else")
        if node.chunks:
            raise ValueError(f"{name} has been chunked or compressed")
        if node.nbytes != node.id.get_storage_size() or node.nbytes > self._size:
            raise ValueError(f"{name} has the shape {node.shape}, which the file does not hold")
        return node


def _check_index(manifest: Manifest) -> None:
    rows, classes = manifest.rows, manifest.classes
    texts = [manifest.dataset, *(text for each in classes for text in (each.name, each.prompt))]
    texts += (
        text for row in rows for text in (row.id, row.path, row.stamp, row.digest, row.group, row.file_digest)
    )
    if not all(isinstance(text, str) for text in texts) or not all(
        row.split in SPLITS and isinstance(row.label, int) for row in rows
    ):
        raise ValueError("its index holds values of the wrong type")
    if len({row.id for row in rows}) < len(rows) or len({each.name for each in classes}) < len(classes):
        raise ValueError("its index holds a video or a class twice")
    for name, layer in manifest.layers.items():
        _check_layer(name, layer, len(classes))


def _check_layer(name: str, layer: Layer, classes: int) -> None:
    if not layer.arrays or layer.constants.keys() - {CONSTANT_OF.get(layer.name.kind)}:
        raise ValueError(f"layer {name} has other arrays than such a layer has")
    for array, spec in (layer.arrays | layer.constants).items():
        if (
            not 0 < len(spec.shape) <= _MAX_AXES
            or min(spec.shape) < 1
            or (array in layer.arrays and spec.nbytes > MAX_ROW_BYTES)
            or (array == "text" and spec.shape[0] != classes)
        ):
            raise ValueError(f"{name}/{array} has the impossible shape {spec.shape}")


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except _FAULTS as error:
        reason = "it is cut short" if "truncated file" in str(error) else " ".join(str(error).split())
        raise CacheError(
            f"{path} is damaged, or not as `fsar export` wrote it: {reason}. Copy or export it again."
        ) from error


def _not_an_export(path: Path) -> CacheError:
    return CacheError(f"{path} is not a file that `fsar export` wrote. Check the path.")
