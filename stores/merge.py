"""Join the index of another cache of the same data set to a cache's own, by video id and class name."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from fsar.stores.manifest import Layer, Manifest
from fsar.stores.schema import IMPLIED, KINDS, LayerName, differences, patch_source, value_differences


def conflicts(ours: Manifest, theirs: Manifest) -> Iterator[str]:
    """Each reason why the two cannot be one cache, in the words "in the cache X, not Y"."""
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
    places, held, offered = _places(ours), ours.held(), theirs.held()
    for index, row in enumerate(theirs.rows):
        if (place := places.get(row.id)) is not None:
            own = ours.rows[place]
            have, want = ours.classes[own.label].name, theirs.classes[row.label].name
            if have != want:
                yield f"video {row.id} is of class {have}, not {want}"
            if place in held and index in offered and own.digest != row.digest:
                yield f"video {row.id} was extracted from a file with other content"


def merge_rows(ours: Manifest, theirs: Manifest) -> list[int]:
    """Add the classes and videos that `ours` lacks. Gives our row for each of theirs."""
    ours.dataset = theirs.dataset
    ours.official = theirs.official | ours.official
    ours.command = ours.command or theirs.command
    known = {each.name for each in ours.classes}
    ours.classes += [each for each in theirs.classes if each.name not in known]
    labels = {each.name: label for label, each in enumerate(ours.classes)}
    places, held, offered = _places(ours), ours.held(), theirs.held()
    for index, row in enumerate(theirs.rows):
        moved = replace(row, label=labels[theirs.classes[row.label].name])
        place = places.setdefault(row.id, len(ours.rows))
        if place == len(ours.rows):
            ours.rows.append(moved)
        elif place not in held and index in offered:  # the stamp and digest must be those of the values
            ours.rows[place] = replace(moved, split=ours.rows[place].split, retired=ours.rows[place].retired)
    return [places[row.id] for row in theirs.rows]


def _layer_conflicts(ours: Manifest, theirs: Manifest) -> Iterator[str]:
    kept = {name: layer for name, layer in ours.layers.items() if layer.written}
    for name, layer in theirs.layers.items():
        if name in kept and (found := value_differences(kept[name].settings, layer.settings)):
            yield f"in layer {name}, {found}"
        elif (
            name in kept
            and not layer.name.view
            and kept[name].settings.get("prompts") != layer.settings.get("prompts")
        ):
            yield f"layer {name} has other prompts"
        elif name in kept and kept[name].arrays != layer.arrays:
            yield f"in layer {name}, {differences(kept[name].arrays, layer.arrays)}"
        elif layer.name == LayerName(layer.name.kind):
            yield from _misfits(kept, name, layer)


def _misfits(kept: dict[str, Layer], name: str, new: Layer) -> Iterator[str]:
    """A video's default layers are of the same frames, and its points were chosen on its patches."""
    want = _shared(name, new)
    for kind in KINDS:
        have = _shared(kind, kept[kind]) if kind in kept else {}
        if found := differences(want | have, have | want):
            yield f"layer {kind} does not go with the file's {name}: {found}"


def _shared(kind: str, layer: Layer) -> dict[str, Any]:
    shared = {
        key: (IMPLIED | layer.settings).get(key) for key in ("frames", "fps", "decoder", "patch_weights")
    }
    shared |= {"patch_weights": patch_source(layer.settings)} if kind == "appearance" else {}
    return {key: value for key, value in shared.items() if value is not None}


def _places(manifest: Manifest) -> dict[str, int]:
    return {row.id: index for index, row in enumerate(manifest.rows)}


def _splits(manifest: Manifest) -> dict[str, str]:
    return {manifest.classes[row.label].name: row.split for row in manifest.rows if not row.retired}
