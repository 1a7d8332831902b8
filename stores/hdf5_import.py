"""Import an exported file into a new or existing cache. Each shard is committed, so an import can resume."""

import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fsar.errors import CacheError
from fsar.stores.cache import Cache
from fsar.stores.chunks import read_constant
from fsar.stores.hdf5 import ExportFile, open_export
from fsar.stores.location import locate
from fsar.stores.manifest import Commit
from fsar.stores.merge import conflicts, merge_rows
from fsar.stores.scan import scan
from fsar.stores.schema import SHARD_ROWS, row_bytes, same_settings
from fsar.stores.shards import write_constant, write_shard
from fsar.stores.writer import CacheWriter, open_writer


@dataclass(frozen=True, kw_only=True)
class Imported:
    cache: str
    videos: int
    """The number of videos in the file. `imported` of them were written by this run."""
    imported: int
    layers: list[str]
    complete: bool


def import_cache(file: Path, cache: str | Path) -> Imported:
    """Add the values that the cache lacks. If the file conflicts with the cache, nothing is changed."""
    location = locate(cache)
    with open_export(file) as export, open_writer(location) as writer:
        ours, theirs = writer.manifest, export.manifest
        if conflict := next(conflicts(ours, theirs), None):
            raise CacheError(
                f"{file} does not fit {location}. In the cache {conflict}. Import it into a new cache."
            )
        _add_layers(writer, export)
        positions = merge_rows(ours, theirs)
        sources = {
            name: {
                positions[row]: row
                for row in layer.written
                if positions[row] not in ours.layers[name].written
            }
            for name, layer in theirs.layers.items()
        }
        needed = sum(len(rows) * row_bytes(ours.layers[name].arrays) for name, rows in sources.items())
        writer.require_room(needed, "or name a cache on another disk")
        for name, layer in theirs.layers.items():
            own = ours.layers[name]
            own.failed |= {
                positions[r]: why for r, why in layer.failed.items() if positions[r] not in own.written
            }
        _write_constants(writer, export)
        imported = _write_rows(writer, export, sources)
        writer.save()
        return Imported(
            cache=location.url,
            videos=sum(not theirs.rows[row].retired for row in theirs.held()),
            imported=sum(not ours.rows[row].retired for row in imported),
            layers=list(theirs.layers),
            complete=Cache(location, ours).complete,
        )


def _add_layers(writer: CacheWriter, export: ExportFile) -> None:
    for name, layer in export.manifest.layers.items():
        own = writer.manifest.layers.get(name)
        if own and own.written:  # `conflicts` has checked that the file's rows fit it
            continue
        if own is None or not same_settings(own.settings, layer.settings) or own.arrays != layer.arrays:
            writer.add_layer(name, layer.settings, layer.arrays)


def _write_constants(writer: CacheWriter, export: ExportFile) -> None:
    """Save the merged index and the constants. A `text` that lacks a class is left to `fsar extract`."""
    ours, theirs = writer.manifest, export.manifest
    values: dict[tuple[str, str], NDArray[Any]] = {}
    for layer in ours.every_layer():
        offered = theirs.layers[layer.path].constants if layer.path in theirs.layers else {}
        if "tail" in offered and "tail" not in layer.constants:
            values[layer.path, "tail"] = export.constant(layer.path, "tail")
        own = layer.constants.get("text")
        if own and own.shape[0] == len(ours.classes):
            continue
        layer.constants.pop("text", None)
        if "text" in offered:
            names = (each.name for each in theirs.classes)
            text = dict(zip(names, export.constant(layer.path, "text"), strict=True))
            if own:  # It covers the first classes, because new classes are appended.
                kept = read_constant(writer.location, layer.path, "text", own)
                text |= zip((each.name for each in ours.classes), kept, strict=False)
            if len(text) == len(ours.classes):
                values[layer.path, "text"] = np.stack([text[each.name] for each in ours.classes])
    writer.save()
    for (path, name), value in values.items():
        with writer.location.writing(writer.holder):
            spec = write_constant(writer.location, path, name, value)
        writer.commit(Commit(constants={path: {name: spec}}))


def _write_rows(writer: CacheWriter, export: ExportFile, sources: dict[str, dict[int, int]]) -> set[int]:
    """Write the missing rows. For each layer, `sources` maps a row of the cache to its row in the file."""
    layers, committing = writer.manifest.layers, threading.Lock()
    started = {name: layers[name].shards() for name in sources}

    def write(shard: list[int]) -> None:
        commit = Commit()
        for name, source in sources.items():
            if rows := [row for row in shard if row in source]:
                keep_others = shard[0] // SHARD_ROWS in started[name]
                for array in layers[name].arrays:
                    values = dict(zip(rows, export.read(name, array, [source[r] for r in rows]), strict=True))
                    with writer.location.writing(writer.holder):
                        write_shard(writer.location, name, array, values, keep_others=keep_others)
                commit.written[name] = rows
        with committing:
            writer.commit(commit)

    lacking = set[int]().union(*sources.values())
    scan("Importing", lacking, write)
    return lacking
