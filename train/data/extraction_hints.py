"""The `fsar extract` command that adds the layers that a head needs."""

import shlex
import string
from collections.abc import Collection
from typing import Any

from fsar.errors import CacheError
from fsar.stores.cache import Cache
from fsar.stores.schema import KINDS

LayerRequirements = dict[str, dict[str, Any]]
"""For each kind of layer that is read, the values that its settings must have."""

_PAPER: LayerRequirements = {
    "motion": {"sampling": "semantic", "clustering": "kmeans", "seeding": "largest", "points": 256},
    "clip": {"model": "ViT-B/16"},
}


class MissingLayerError(CacheError):
    """A cache lacks a layer. The arguments are the problem and the command that adds the layer."""

    def __str__(self) -> str:
        return "{} Add it with: {}".format(*self.args)


def comparable_name(value: object) -> str:
    """A setting or a name without case and punctuation, so that `vit-b-16` is `ViT-B/16`."""
    return str(value).casefold().translate(str.maketrans("", "", string.punctuation + string.whitespace))


def command_to_make(dataset: str, data: str, cache: str, wanted: LayerRequirements) -> str:
    """Return the command that makes a new cache: the `paper` preset, and variants for other settings."""
    source = [dataset, "--data", data, "--cache", cache]
    return shlex.join(["fsar", "extract", *source, *_flags(wanted, _PAPER)])


def command_to_add(cache: Cache, wanted: LayerRequirements, taken: Collection[str]) -> str:
    """Return the cache's own command, changed to add the wanted layers as a variant that is not `taken`."""
    defaults = {kind: cache.layers[kind].settings for kind in _PAPER if kind in cache.layers}
    flags = _flags(wanted, defaults, taken)
    outdated = ["--clip-weights", "--clip-tokens"] if "--clip" in flags else []
    outdated += ["--tracks-from"] if any(f"--{key}" in flags for key in _PAPER["motion"]) else []
    return cache.extract_command(*flags, without=outdated)


def _flags(wanted: LayerRequirements, defaults: LayerRequirements, taken: Collection[str] = ()) -> list[str]:
    asked = {
        "--clip" if key == "model" else f"--{key}": str(value)
        for kind, values in wanted.items()
        for key, value in values.items()
        if comparable_name(defaults.get("clip" if kind == "tokens" else kind, {}).get(key))
        != comparable_name(value)
    }
    variant = "-".join(map(comparable_name, asked.values())).encode("ascii", "ignore").decode()[:36]
    while variant in taken:
        variant += "2"
    asked |= {"--clip-tokens": "1"} if "tokens" in wanted else {}
    asked |= {"--video-model": "facebook/vjepa2-vitl-fpc64-256"} if "video" in wanted else {}
    asked |= {"--dense": ""} if "dense" in wanted and defaults is not _PAPER else {}
    asked |= {"--encoder": "FILE.py:Class"} if wanted.keys() - set(KINDS) else {}
    asked |= {"--variant": variant} if variant else {}
    return [word for pair in asked.items() for word in pair if word]
