"""The only process that may change a cache's index. It adds layers, commits shards and ends a `--redo`."""

import errno
import re
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from rich.filesize import decimal

from fsar.errors import CacheError
from fsar.files import NO_ROOM, PARTIAL
from fsar.stores.json_checksum import add_checksum
from fsar.stores.location import Location, group_document
from fsar.stores.manifest import INDEX, JOURNAL, STAGING, Commit, Layer, Manifest, read_manifest
from fsar.stores.schema import FORMAT, ArraySpec
from fsar.stores.shards import write_metadata

ROOT_DOCUMENT = group_document({"kind": "fsar-cache", "format": FORMAT})
_UNWRITABLE = (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOTDIR)
_DRAFT = re.compile(rf"[0-9a-f]{{32}}{re.escape(PARTIAL)}$")
"""The name of a file that a writer has not finished. A user's own `.partial` files must not be deleted."""


@contextmanager
def open_writer(location: Location) -> Iterator["CacheWriter"]:
    """Lock a cache, create it if it does not exist, and clean up after a writer that died."""
    try:
        _require_cache(location)
        holder = uuid.uuid4().hex
        with location.lock(holder):
            writer = CacheWriter(location, read_manifest(location) or Manifest(), holder)
            writer.clean_up()
            yield writer
    except OSError as error:
        if error.errno in _UNWRITABLE and _is_about_cache(location, error):
            raise CacheError(
                f"A cache cannot be written at {location} ({error.strerror}: {error.filename}). Name a "
                "folder that you may write to."
            ) from error
        if error.errno not in NO_ROOM:
            raise
        raise CacheError(
            f"There is no room to write to {location} ({error.strerror}). What is done is kept: make room on "
            "that disk, then run the same command again."
        ) from error


def _is_about_cache(location: Location, error: OSError) -> bool:
    """Return whether the error is about a file in the cache, or about one of the cache's parent folders."""
    cache, file = Path(location.url), Path(str(error.filename))
    return file.is_relative_to(cache) or file in cache.parents


def _require_cache(location: Location) -> None:
    if location.get("zarr.json") is None and not _has_other_files(location):
        location.put("zarr.json", ROOT_DOCUMENT)
    if (location.attributes("zarr.json") or {}).get("kind") != "fsar-cache":
        raise CacheError(
            f"{location} holds other files and is not an fsar cache. Name a new or empty folder."
        )


def _has_other_files(location: Location) -> bool:
    return any(
        not name.startswith(".") and not _DRAFT.search(name) and name != "lost+found"
        for name in location.children("")
    )


class CacheWriter:
    """Changes to `manifest` take effect at `save`; a `commit` takes effect at once."""

    def __init__(self, location: Location, manifest: Manifest, holder: str) -> None:
        self.location = location
        self.manifest = manifest
        self.holder = holder

    def require_room(self, needed: int, advice: str) -> None:
        if needed > (free := self.location.free_bytes()):
            raise CacheError(
                f"{self.location} needs {decimal(needed)} more, and its disk has {decimal(int(free))} free. "
                f"Make room, {advice}."
            )

    def add_layer(
        self, name: str, settings: Mapping[str, Any], arrays: Mapping[str, ArraySpec], *, staged: bool = False
    ) -> Layer:
        """Add an empty layer. If `staged`, or if `name` holds values, it is used only after `promote`."""
        manifest = self.manifest
        replaces = staged or (name in manifest.layers and bool(manifest.layers[name].written))
        if name in manifest.unknown:
            raise CacheError(
                f"{self.location} has a layer {name} that another version of fsar wrote. Give your encoder "
                "another `kind`, or remove that layer with `fsar drop`."
            )
        discarded = [manifest.staged.pop(name, None), None if replaces else manifest.layers.pop(name, None)]
        if any(discarded):
            self.save()  # Remove the layers from the index before their files are deleted.
        layer = Layer(
            path=f"{STAGING}/{name}" if replaces else name, settings=dict(settings), arrays=dict(arrays)
        )
        self.location.delete(layer.path)
        (manifest.staged if replaces else manifest.layers)[name] = layer
        return layer

    def save(self) -> None:
        """Write the index, which replaces the journal, and resize every array to the number of rows."""
        self.location.require_holder(self.holder)
        self.manifest.generation += 1
        self.location.put(INDEX, add_checksum(group_document(self.manifest.to_json()), depth=2))
        self.location.delete(JOURNAL)
        for layer in self.manifest.every_layer():
            write_metadata(self.location, layer, len(self.manifest.rows))

    def commit(self, commit: Commit) -> None:
        self.location.require_holder(self.holder)
        key = f"{JOURNAL}/{self.manifest.generation}/{uuid.uuid4().hex}.json"
        self.location.put(key, add_checksum(commit.dumps().encode(), depth=1))
        self.manifest.apply(commit)

    def promote(self, names: list[str]) -> None:
        """Replace the old layers with the finished staged ones, in one atomic step."""
        for name in names:
            self.manifest.layers[name] = replace(self.manifest.staged.pop(name), redone=True)
        self.save()
        self._move_promoted()

    def drop(self, names: Sequence[str]) -> list[str]:
        """Delete layers, with their views and any unfinished `--redo`. Return the names of all these."""
        tables = self.manifest.layers, self.manifest.staged, self.manifest.unknown
        present = list(dict.fromkeys(name for table in tables for name in table))
        if absent := [name for name in names if name not in present]:
            raise CacheError(
                f"{self.location} has no layer {absent[0]}, so nothing was dropped. Its layers are "
                f"{', '.join(present) or 'none'}."
            )
        gone = [name for name in present if name in names or name.partition("@")[0] in names]
        paths = [table.pop(name).path for table in tables for name in gone if name in table]
        self.save()  # Remove the layers from the index before their files are deleted.
        for path in paths:
            self.location.delete(path)
        return gone

    def clean_up(self) -> None:
        self._move_promoted()
        for key in self.location.keys(""):
            if _DRAFT.search(key):
                self.location.delete(key)

    def _move_promoted(self) -> None:
        """Copy promoted layers to their final paths. Until then, readers use the staged copy."""
        promoted = {name: layer for name, layer in self.manifest.layers.items() if layer.path != name}
        for name, layer in promoted.items():
            # Delete this first, so that readers of the old layer notice the change.
            self.location.delete(f"{name}/zarr.json")
            self.location.delete(name)
            self._copy(layer.path, name)
            layer.path = name
            # Write this last, when the layer is complete.
            self.location.put(f"{name}/zarr.json", group_document(layer.settings))
        if promoted:
            self.save()
        for name in self.location.children(STAGING):
            if name not in self.manifest.staged:
                self.location.delete(f"{STAGING}/{name}")
        if not self.manifest.staged:
            self.location.delete(STAGING)

    def _copy(self, source: str, target: str) -> None:
        location = self.location
        keys = [key for key in location.keys(source) if key != "zarr.json"]
        location.each(lambda key: location.copy(f"{source}/{key}", f"{target}/{key}"), keys)
