"""Check every committed byte of a cache, and mark damaged values for the next extraction."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import zarr
from zarr.buffer.cpu import Buffer

from fsar.errors import CacheError
from fsar.stores.cache import Cache, open_cache
from fsar.stores.chunks import DamagedChunk, all_finite, read_constant, read_shard
from fsar.stores.location import Location, locate
from fsar.stores.manifest import INDEX, Layer, Manifest, read_index
from fsar.stores.scan import scan
from fsar.stores.schema import FORMAT, SHARD_ROWS, chunk_key, row_bytes
from fsar.stores.shards import metadata_documents
from fsar.stores.writer import ROOT_DOCUMENT, open_writer

_ROOT = "zarr.json"
_NOT_FINITE = "it holds values that are not finite"


@dataclass(frozen=True, kw_only=True)
class Damage:
    """Damage to one video's chunk (`row` and `id` are set), to a `constant`, or else to Zarr's metadata."""

    key: str
    """The object, relative to the cache."""
    reason: str
    layer: str | None = None
    """The layer's path."""
    row: int | None = None
    id: str | None = None
    constant: str | None = None


@dataclass(frozen=True, kw_only=True)
class VerifyReport:
    cache: str
    videos: int
    bytes: int
    damage: list[Damage]
    repaired: bool
    """Whether the metadata was rewritten and the damaged values were marked for the next extraction."""
    next_commands: list[str]
    """The `fsar extract` commands that restore the damaged values."""
    complete: bool


def verify(cache: str | Path, *, repair: bool = False) -> VerifyReport:
    """Check a cache. Without `repair` nothing is written, so an extraction may run at the same time."""
    location = locate(cache)
    damage = list(_check_root(location))
    manifest = read_index(location) if damage else open_cache(cache, keep_copy=False).manifest
    if not repair:
        return _report(location, manifest, damage + _check(location, manifest), repaired=False)
    if damage:
        location.put(_ROOT, ROOT_DOCUMENT)
    with open_writer(location) as writer:
        damage += _check(location, writer.manifest)
        if damage:
            layers = {layer.path: layer for layer in writer.manifest.every_layer()}
            for each in damage:
                if each.layer and each.row is not None:
                    layers[each.layer].forget([each.row])
                elif each.layer and each.constant:
                    del layers[each.layer].constants[each.constant]
            writer.save()  # This also rewrites all metadata.
        return _report(location, writer.manifest, damage, repaired=bool(damage))


def _report(location: Location, manifest: Manifest, damage: list[Damage], *, repaired: bool) -> VerifyReport:
    cache, layers = Cache(location, manifest), manifest.every_layer()
    lost = {each.layer for each in damage if each.id or each.constant}
    variants = {layer.name.variant or "" for layer in layers if layer.path in lost}
    return VerifyReport(
        cache=location.url,
        videos=len(manifest.held()),
        bytes=sum(len(layer.written) * row_bytes(layer.arrays) for layer in layers),
        damage=damage,
        repaired=repaired,
        next_commands=[
            f"the `fsar extract` command with --variant {variant}" if variant else cache.extract_command()
            for variant in sorted(variants)
        ],
        complete=cache.complete,
    )


def _check(location: Location, manifest: Manifest) -> list[Damage]:
    layers = manifest.every_layer()

    def check_shard(rows: list[int]) -> list[Damage]:
        return [each for layer in layers for each in _check_rows(location, manifest, layer, rows)]

    return [
        *(each for layer in layers for each in _check_metadata(location, layer, len(manifest.rows))),
        *(each for layer in layers for each in _check_constants(location, layer)),
        *(each for found in scan("Verifying", manifest.held(), check_shard) for each in found),
    ]


def _check_root(location: Location) -> Iterator[Damage]:
    """Report a root `zarr.json` that is of neither this format nor a later one, if an index is beside it."""
    found = location.get(_ROOT)
    if _parse_metadata(found) == _parse_metadata(ROOT_DOCUMENT):
        return
    try:
        root = location.attributes(_ROOT) or {}
    except CacheError:
        root = {}
    later = root.get("kind") == "fsar-cache" and root.get("format", FORMAT) != FORMAT
    if not later and location.get(INDEX) is not None:
        yield Damage(key=_ROOT, reason=_metadata_fault(found))


def _check_metadata(location: Location, layer: Layer, rows: int) -> Iterator[Damage]:
    for key, expected in metadata_documents(layer, rows).items():
        found = location.get(key)
        if _parse_metadata(found) != _parse_metadata(expected):
            yield Damage(key=key, reason=_metadata_fault(found), layer=layer.path)


def _metadata_fault(found: bytes | None) -> str:
    return "the Zarr metadata is " + ("missing" if found is None else "not what the index says")


def _parse_metadata(document: bytes | None) -> object:
    """Parse a `zarr.json` into a form that is the same for all Zarr versions, or None if it is invalid."""
    try:
        value = json.loads(document or "")
        if value["node_type"] == "group":
            return value["zarr_format"], value["attributes"]
        store = zarr.storage.MemoryStore({"zarr.json": Buffer.from_bytes(document or b"")}, read_only=True)
        return zarr.open_array(store, mode="r").metadata.to_dict() | {"attributes": {}}
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError):
        return None


def _check_constants(location: Location, layer: Layer) -> Iterator[Damage]:
    for name, spec in layer.constants.items():
        try:
            reason = None if all_finite(read_constant(location, layer.path, name, spec)) else _NOT_FINITE
        except DamagedChunk as error:
            reason = error.reason
        if reason:
            key = chunk_key(layer.path, name, 0, len(spec.shape))
            yield Damage(key=key, reason=reason, layer=layer.path, constant=name)


def _check_rows(location: Location, manifest: Manifest, layer: Layer, shard: list[int]) -> Iterator[Damage]:
    rows = [row for row in shard if row in layer.written]
    for array, spec in layer.arrays.items() if rows else ():
        key = chunk_key(layer.path, array, rows[0] // SHARD_ROWS, len(spec.shape) + 1)
        values, unread = read_shard(location, layer.path, array, spec, rows)
        for row, value in zip(rows, values, strict=True):
            if row in unread or not all_finite(value):
                reason = unread[row].reason if row in unread else _NOT_FINITE
                yield Damage(key=key, reason=reason, layer=layer.path, row=row, id=manifest.rows[row].id)
