"""Merge the indexes of two caches of the same data set, matching videos by id and classes by name."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from fsar.stores.manifest import Layer, Manifest
from fsar.stores.schema import IMPLIED, KINDS, LayerName, differences, patch_source, value_differences


def conflicts(ours: Manifest, theirs: Manifest) -> Iterator[str]:
    """Yield each reason why the two cannot be merged, worded to follow "In the cache"."""
    if ours.dataset not in ("", theirs.dataset):
        yield f"the data set is {ours.dataset}, not {theirs.dataset}"
    yield from _layer_conflicts(ours, theirs)
    prompts = {each.name: each.prompt for each in ours.classes}
    for each in theirs.classes:
        if prompts.get(each.name, each.prompt) != each.prompt:
            yield f"the prompt of class {each.name} is {prompts[each.name]!r}, not {each.prompt!r}"
    splits = _splits(ours)
    for name, split in _splits(theirs).items():
        if splits.get(name, split) != split:
            yield f"class {name} is in the split {splits[name]}, not {split}"
    index_of_id, held, offered = _index_of_id(ours), ours.held(), theirs.held()
    for index, row in enumerate(theirs.rows):
        if (target := index_of_id.get(row.id)) is not None:
            own = ours.rows[target]
            have, want = ours.classes[own.label].name, theirs.classes[row.label].name
            if have != want:
                yield f"video {row.id} is of class {have}, not {want}"
            if target in held and index in offered and own.digest != row.digest:
                yield f"video {row.id} was extracted from a file with other content"


def merge_rows(ours: Manifest, theirs: Manifest) -> list[int]:
    """Add the classes and videos that `ours` lacks. Return the row in `ours` for each row of `theirs`."""
    ours.dataset = theirs.dataset
    ours.official = theirs.official | ours.official
    ours.command = ours.command or theirs.command
    known = {each.name for each in ours.classes}
    ours.classes += [each for each in theirs.classes if each.name not in known]
    labels = {each.name: label for label, each in enumerate(ours.classes)}
    index_of_id, held, offered = _index_of_id(ours), ours.held(), theirs.held()
    for index, row in enumerate(theirs.rows):
        moved = replace(row, label=labels[theirs.classes[row.label].name])
        target = index_of_id.setdefault(row.id, len(ours.rows))
        if target == len(ours.rows):
            ours.rows.append(moved)
        # The stamp and the digest must describe the imported values.
        elif target not in held and index in offered:
            ours.rows[target] = replace(
                moved, split=ours.rows[target].split, retired=ours.rows[target].retired
            )
    return [index_of_id[row.id] for row in theirs.rows]


def _layer_conflicts(ours: Manifest, theirs: Manifest) -> Iterator[str]:
    kept = {name: layer for name, layer in ours.layers.items() if layer.written}
    for name, layer in theirs.layers.items():
        if (own := kept.get(name)) and (found := value_differences(own.settings, layer.settings)):
            yield f"in layer {name}, {found}"
        elif own and not layer.name.view and own.settings.get("prompts") != layer.settings.get("prompts"):
            yield f"layer {name} has other prompts"
        elif own and not own.arrays.items() <= layer.arrays.items():
            yield f"in layer {name}, {differences(own.arrays, layer.arrays)}"
        elif layer.name == LayerName(layer.name.kind):
            yield from _cross_layer_conflicts(kept, name, layer)


def _cross_layer_conflicts(kept: dict[str, Layer], name: str, new: Layer) -> Iterator[str]:
    """Check that all default layers use the same frames, and that the points came from the cached patches."""
    want = _shared_settings(name, new)
    for kind in KINDS:
        have = _shared_settings(kind, kept[kind]) if kind in kept else {}
        if found := differences(want | have, have | want):
            yield f"layer {kind} does not go with the file's {name}: {found}"


def _shared_settings(kind: str, layer: Layer) -> dict[str, Any]:
    shared = {
        key: (IMPLIED | layer.settings).get(key) for key in ("frames", "fps", "decoder", "patch_weights")
    }
    shared |= {"patch_weights": patch_source(layer.settings)} if kind == "appearance" else {}
    return {key: value for key, value in shared.items() if value is not None}


def _index_of_id(manifest: Manifest) -> dict[str, int]:
    return {row.id: index for index, row in enumerate(manifest.rows)}


def _splits(manifest: Manifest) -> dict[str, str]:
    return {manifest.classes[row.label].name: row.split for row in manifest.rows if not row.retired}
