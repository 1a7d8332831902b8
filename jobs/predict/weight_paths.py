"""A saved classifier names a model on the user's disk by its hash. Each machine remembers where that is."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import pooch

from fsar.errors import UsageError
from fsar.pipeline.settings import flag
from fsar.stores.location import Folder

Layers = Mapping[str, Mapping[str, Any]]

LOCAL = "local weights"
_SETTINGS = {
    ("appearance", "model"): "dino",
    ("video", "model"): "video_model",
    ("clip", "model"): "clip",
    ("clip", "file"): "clip_weights",
    ("tokens", "model"): "clip",
    ("tokens", "file"): "clip_weights",
    ("motion", "file"): "tracker_weights",
}
"""The setting that gives each path in a layer's record."""


def without_paths(layers: Layers) -> dict[str, dict[str, Any]]:
    found = {kind: dict(layer) for kind, layer in layers.items()}
    for kind, key in _SETTINGS:
        if Path(str(found.get(kind, {}).get(key))).is_absolute():
            found[kind][key] = LOCAL
    return found


def remember_paths(layers: Layers) -> None:
    for kind, key in _SETTINGS:
        if Path(path := str(layers.get(kind, {}).get(key))).is_absolute():
            with suppress(OSError):  # the flag still works
                _folder().put(_key(layers[kind], key), bytes(Path(path)))


def known_paths(layers: Layers, changes: Mapping[str, Any], name: object) -> dict[str, Any]:
    """Return the settings that find the local weights of `layers`: from `changes`, or as remembered."""
    found = dict(changes)
    for (kind, key), setting in _SETTINGS.items():
        layer = layers.get(kind, {})
        if layer.get(key) == LOCAL and "encoder" not in layer and setting not in found:
            path = (_folder().get(_key(layer, key)) or b"").decode(errors="surrogateescape")
            if not (path and Path(path).exists()):
                raise UsageError(
                    f"{name} was fitted with weights from a local disk. Say where they are now with "
                    f"{flag(setting)}."
                )
            found[setting] = path
    return found


def _folder() -> Folder:
    return Folder(Path(pooch.os_cache("fsar"), "weight-paths"))


def _key(layer: Mapping[str, Any], key: str) -> str:
    return f"{key}-{str(layer.get('weights')).encode().hex()[:64]}"
