"""Read a cache. Only committed rows can be read, and each row's checksum is checked on its first read."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fsar.errors import CacheError
from fsar.stores import schema
from fsar.stores.chunks import read_chunk, read_constant
from fsar.stores.location import Location, locate
from fsar.stores.manifest import Layer, Manifest, read_manifest
from fsar.stores.schema import ArraySpec
from fsar.terminal import fsar_command

Rows = Sequence[int] | NDArray[np.integer[Any]]


def open_cache(cache: str | Path, *, keep_copy: bool = True) -> "Cache":
    """Open the cache in a folder or at an `s3://` address, finished or not."""
    location = locate(cache, keep_copy=keep_copy)
    manifest = read_manifest(location)
    if manifest is None:
        raise CacheError(
            f"There is no fsar cache at {location}. Check the path, or make one with "
            f"`{fsar_command('extract', 'DATASET', '--data', 'DIR', '--cache', cache)}`."
        )
    return Cache(location, manifest)


class Cache:
    """A snapshot of a cache's index, through which its arrays are read. Threads may share one."""

    def __init__(self, location: Location, manifest: Manifest) -> None:
        self.location = location
        self.manifest = manifest
        self.dataset = manifest.dataset
        self.layers = manifest.layers
        self._checked: set[tuple[str, str, int]] = set()

    @cached_property
    def ids(self) -> list[str]:
        """Each row's video id."""
        return [row.id for row in self.manifest.rows]

    @cached_property
    def labels(self) -> NDArray[np.int64]:
        """Each row's class, as an index into `classes` and `clip/text`."""
        return np.array([row.label for row in self.manifest.rows], np.int64)

    @cached_property
    def classes(self) -> list[str]:
        return [each.name for each in self.manifest.classes]

    @property
    def kinds(self) -> set[str]:
        return {layer.name.kind for layer in self.layers.values()}

    @property
    def complete(self) -> bool:
        """Whether every video has been written to every layer, or is listed as failed."""
        return bool(self.layers) and all(map(self.manifest.finished, self.layers.values()))

    @property
    def failed(self) -> dict[str, str]:
        """The reason for each failed video, by id."""
        return {
            self.ids[row]: layer.failed[row]
            for layer in self.layers.values()
            for row in sorted(layer.failed.keys() & self.manifest.wanted(layer))
        }

    def extract_command(self, *more: str, without: Iterable[str] = ()) -> str:
        """Return the command that made this cache, with `more` added and the flags `without` removed."""
        words = list(self.manifest.command or [self.dataset, "--data", "DIR"])
        for flag in {*without, *(word for word in more if word.startswith("--"))} & set(words):
            while flag in words:
                del words[words.index(flag) : words.index(flag) + 2]
        return fsar_command("extract", *words, "--cache", self.location.url, *more)

    def layer(self, name: str) -> Layer:
        if name not in self.layers:
            raise CacheError(
                f"{self.location} has no layer {name}; it has {', '.join(self.layers) or 'none yet'}. "
                "Run `fsar extract` on it to add what is missing."
            )
        return self.layers[name]

    def variants(self, kind: str) -> list[str]:
        """Return the names of the layers of one kind, the default first, without their augmented views."""
        return sorted(
            n for n, layer in self.layers.items() if layer.name.kind == kind and not layer.name.view
        )

    def views(self, name: str) -> list[str]:
        """Return the names of the layers that hold this layer's augmented views, in order."""
        found = (layer.name for layer in self.layers.values())
        return [f"{name}@{v}" for v in sorted(n.view for n in found if str(n) == f"{name}@{n.view}")]

    def features(self, name: str) -> dict[str, Any]:
        """The settings of a layer on which a run and a cache must agree."""
        return schema.features(self.layer(name).settings)

    def require(self, layers: Iterable[str]) -> None:
        """Refuse layers that are absent or unfinished."""
        for name in layers:
            layer = self.layer(name)
            if not self.manifest.finished(layer):
                left, wanted = len(self.manifest.pending(layer)), len(self.manifest.wanted(layer))
                lacking = f"{left} of its {wanted} videos" if left else "its last step"
                variant = f", with --variant {layer.name.variant}" if layer.name.variant else ""
                raise CacheError(
                    f"The cache {self.location} is unfinished: layer {name} lacks {lacking}. Run the "
                    f"`fsar extract` command that made this layer again{variant}; it does only what is left."
                )

    def rows(self, split: str | None, layers: Iterable[str]) -> NDArray[np.int64]:
        """Return the rows of a split that all of `layers` hold, in order. `None` means all splits."""
        held = [self.layer(name).written for name in layers]
        return np.array([i for i in self._listed(split) if all(i in each for each in held)], np.int64)

    def coverage(self, split: str, videos: int) -> float:
        """Return `videos` as a fraction of the official split, or of the listed videos if there is none."""
        return videos / max(self.manifest.official.get(split) or len(self._listed(split)), 1)

    def _listed(self, split: str | None) -> list[int]:
        return [
            i for i, row in enumerate(self.manifest.rows) if not row.retired and split in (None, row.split)
        ]

    def spec(self, layer: str, array: str) -> ArraySpec:
        """The shape and type of one video's values, as `read` gives them."""
        arrays = self.layer(layer).arrays
        if array == "seed_frame" and "tracks" in arrays and array not in arrays:
            raise CacheError(
                f"Layer {layer} of {self.location} lacks the frames in which its points were seeded. To add "
                "them, run its `fsar extract` command again with --redo motion."
            )
        if array not in arrays:
            raise CacheError(f"Layer {layer} has no array {array!r}. Name one of these: {', '.join(arrays)}.")
        stored = arrays[array]
        return ArraySpec(stored.shape, "float16") if self._quantised(layer, array) else stored

    def read(self, layer: str, array: str, rows: Rows, out: NDArray[Any] | None = None) -> NDArray[Any]:
        """Read rows of an array as (len(rows), ...), into `out` if it is given."""
        if self._quantised(layer, array):
            from fsar.stores.int8 import dequantise

            return dequantise(self.stored(layer, array, rows), self.stored(layer, "scale", rows), out)
        return self.stored(layer, array, rows, out)

    def stored(self, layer: str, array: str, rows: Rows, out: NDArray[Any] | None = None) -> NDArray[Any]:
        """Like `read`, but int8 patches are not converted to float16."""
        held = self.layer(layer)
        spec = held.arrays[array]
        if out is None:
            out = np.empty((len(rows), *spec.shape), spec.dtype)
        elif out.shape[1:] != spec.shape or out.dtype != spec.dtype:
            raise ValueError(f"{layer}/{array} is {spec}, which does not fit {out.dtype} {out.shape}")
        with self._while_unchanged(layer):
            for row, target in zip(map(int, rows), out, strict=True):
                if row not in held.written:
                    raise CacheError(
                        f"Layer {layer} of {self.location} does not hold {self.ids[row]}: "
                        f"{held.failed.get(row, 'it is not extracted yet')}. Run `fsar extract` again."
                    )
                chunk = (layer, array, row)
                read_chunk(self.location, held.path, array, row, target, check=chunk not in self._checked)
                self._checked.add(chunk)
        return out

    def constant(self, layer: str, name: str) -> NDArray[Any]:
        """Read a constant: `text` (classes, prompts, D) of a clip layer, or `tail` of a tokens layer."""
        held = self.layer(layer)
        if name not in held.constants:
            self.require([layer])
        with self._while_unchanged(layer):
            return read_constant(self.location, held.path, name, held.constants[name])

    @contextmanager
    def _while_unchanged(self, layer: str) -> Iterator[None]:
        """Check after every read that the layer was not replaced, which would look like damage."""
        try:
            yield
        finally:
            self.require_unchanged(layer)

    def _quantised(self, layer: str, array: str) -> bool:
        return array == "patches" and "scale" in self.layer(layer).arrays

    def require_unchanged(self, name: str) -> None:
        """Raise if a `--redo` has put other features at the path of this layer since the cache was opened."""
        layer = self.layer(name)
        try:
            with self.location.open(f"{layer.path}/zarr.json") as file:
                same = schema.same_settings(json.load(file)["attributes"], layer.settings)
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            same = False
        if not same:
            raise CacheError(
                f"Layer {layer.name} of {self.location} is no longer what its index says. If `fsar extract "
                "--redo` replaced it meanwhile, run this command again; if not, run that extraction again."
            )
