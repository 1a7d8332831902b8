"""The `fsar extract` command that adds the layers that a head needs."""

import os
import re
import shlex
from collections.abc import Mapping
from typing import Any

from fsar.errors import CacheError
from fsar.stores.cache import Cache

Wanted = dict[str, dict[str, Any]]
"""For each kind of layer that is read, the values that its settings must have."""

_FLAGS = {
    "appearance": {"model": "--dino", "storage": "--storage", "decoder": "--decoder"},
    "clip": {"model": "--clip", "file": "--clip-weights"},
    "tokens": {"model": "--clip", "blocks": "--clip-tokens"},
    "motion": {"file": "--tracker-weights", "precision": "--tracker-precision"}
    | {key: f"--{key}" for key in ("tracker", "points", "clusters", "sampling", "clustering", "seeding")},
}
_USUAL = {
    "--storage": "float16",
    "--decoder": "pyav",
    "--tracker-precision": "float32",
    "--sampling": "semantic",
    "--clustering": "kmeans",
    "--seeding": "largest",
}


class MissingLayerError(CacheError):
    """A cache lacks a layer. The arguments are the problem and the command that mends it."""

    def __str__(self) -> str:
        return "{} Add it with: {}".format(*self.args)


def plain(value: object) -> str:
    """A setting without case and punctuation, so that `vit-b-16` is `ViT-B/16`."""
    return re.sub("[^a-z0-9]", "", str(value).lower())


def command_to_make(dataset: str, cache: str, wanted: Wanted) -> str:
    """Extract with the `paper` preset, with the wanted layers as variants where they differ from it."""
    paper = _USUAL | {"--clip": "ViT-B/16", "--points": "256"}
    asked = {flag: value for flag, value in _asked(wanted).items() if paper.get(flag) != value}
    return _command([dataset, "--data", f"data/{dataset}", "--cache", cache], {}, asked)


def command_to_add(cache: Cache, wanted: Wanted) -> str:
    """Extract with the settings of the cache's default layers, but for what is wanted."""
    kinds = ("appearance", "clip", "motion")
    have = _flags({kind: cache.layers[kind].settings for kind in kinds if kind in cache.layers})
    asked = _asked(wanted)
    if have.get("--tracker") == "published":
        del have["--tracker"]
        folder = have.pop("--tracker-weights")
        have |= {} if wanted.get("motion") else {"--tracks-from": folder}
    asked = {flag: value for flag, value in asked.items() if plain(have.get(flag)) != plain(value)}
    if "--clip" in asked:
        have.pop("--clip-weights", None)
    elif "tokens" in wanted and "tokens" in cache.layers and "--clip" in have:
        asked["--clip"] = have["--clip"]  # those tokens are another CLIP's, so these need a variant
    paths = [row.path for row in cache.manifest.rows if not row.retired]
    partial = cache.failed or len(paths) < sum(cache.manifest.official.values())
    data = "FILE.csv" if cache.dataset == "csv" or not paths else os.path.commonpath(paths)
    source = [cache.dataset, "--data", data, "--cache", str(cache.location)]
    return _command(source + ["--allow-missing"] * bool(partial), have, asked)


def _flags(layers: Mapping[str, Mapping[str, Any]]) -> dict[str, str]:
    return {
        flag: str(settings[key])
        for kind, settings in layers.items()
        for key, flag in _FLAGS[kind].items()
        if key in settings
    }


def _asked(wanted: Wanted) -> dict[str, str]:
    return _flags(wanted) | ({"--clip-tokens": "1"} if "tokens" in wanted else {})


def _command(source: list[str], have: dict[str, str], asked: dict[str, str]) -> str:
    variant = "-".join(plain(value) for flag, value in asked.items() if flag != "--clip-tokens")[:40]
    flags = {flag: value for flag, value in (have | asked).items() if _USUAL.get(flag) != value}
    flags |= {"--variant": variant} if variant else {}
    return shlex.join(["fsar", "extract", *source, *(word for pair in flags.items() for word in pair)])
