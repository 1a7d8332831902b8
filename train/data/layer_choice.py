"""Which of a cache's layers a head reads, and how to add those that are missing."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from fsar.errors import CacheError, UsageError
from fsar.settings import CheckedSettings, Range
from fsar.stores import schema
from fsar.stores.cache import Cache
from fsar.train.data.extraction_hints import (
    LayerRequirements,
    MissingLayerError,
    command_to_add,
    comparable_name,
)
from fsar.train.heads.base import Head

_KIND_OF = {
    "patches": "appearance",
    "tracks": "motion",
    "visible": "motion",
    "cluster": "motion",
    "seed_frame": "motion",
    "frames": "clip",
    "text": "clip",
    "flow": "dense",
    "tokens": "tokens",
    "tail": "tokens",
}

_POINT_SETTINGS = ("sampling", "clustering", "seeding", "points")

Layers = dict[str, str]
"""The name of a layer for each kind that is read."""


def kind_of(array: str) -> str:
    """The kind of layer that holds an array. Other arrays than the built-in ones are named KIND/ARRAY."""
    if array not in _KIND_OF and "/" not in array:
        raise UsageError(
            f"{array!r} is not an array of the cache. Choose from {', '.join(_KIND_OF)}, or name an array of "
            "another layer as KIND/ARRAY, such as video/tokens."
        )
    return _KIND_OF.get(array) or array.partition("/")[0]


def stored_name(array: str) -> str:
    """Return an array's name within its layer, without the KIND/ prefix."""
    return array.rpartition("/")[2]


@dataclass(frozen=True, kw_only=True)
class LayerChoice(CheckedSettings):
    """Chooses a variant by its extraction settings. None means the value in the default layer."""

    variant: str | None = None
    sampling: Literal["semantic", "grid"] | None = None
    clustering: Literal["kmeans", "bipartite"] | None = None
    seeding: Literal["largest", "first"] | None = None
    tracked_points: Annotated[int | None, Range(1)] = None
    """The `--points` of the extraction."""
    clip: str | None = None


def wanted_layers(head: type[Head], settings: Any, choice: LayerChoice) -> LayerRequirements:
    """Return the settings that the head and the user require of each kind of layer that the head reads."""
    sampling = choice.sampling or ("semantic" if choice.clustering or choice.seeding else None)
    motion = {"sampling": sampling, "clustering": choice.clustering, "seeding": choice.seeding}
    chosen: LayerRequirements = {
        "appearance": {},
        "motion": motion | {"points": choice.tracked_points},
        "clip": {"model": choice.clip},
        "tokens": {"model": choice.clip},
    }
    read = dict.fromkeys(map(kind_of, head.reads(settings)))
    wanted = {
        kind: {key: value for key, value in chosen.get(kind, {}).items() if value is not None}
        for kind in chosen | read
        if kind in read
    }
    for kind, values in head.requires(settings).items():
        for key, value in values.items():
            if wanted[kind].setdefault(key, value) != value:
                raise UsageError(f"This method needs {key} {value}, so it cannot be {wanted[kind][key]}.")
    return wanted


def choose_layers(cache: Cache, wanted: LayerRequirements, variant: str | None = None) -> Layers:
    """For each kind, the layer that has what is wanted and is otherwise most like the default one.

    Unless its variant is named, its other point settings must equal those of the default layer. Otherwise
    an ablation would change two things at once.
    """
    layers: Layers = {}
    for kind, names in _candidates(cache, wanted, variant).items():
        values = wanted[kind]
        if kind == "tokens" and "clip" in layers:  # the tuned blocks must match the text embeddings' model
            values = values | {"weights": cache.layer(layers["clip"]).settings["weights"]}
        elif kind == "tokens" and not values and "clip" in cache.layers and names != [f"{kind}.{variant}"]:
            values = {"weights": cache.layer("clip").settings["weights"]}
        fitting = [name for name in names if _matches(cache.layer(name).settings, values)]
        defaults = cache.features(kind) if kind in cache.layers else {}
        differing = {
            name: difference
            for name in fitting
            if name != f"{kind}.{variant}"
            and (difference := _other_differences(cache.features(name), defaults, values))
        }
        if not (fitting := [name for name in fitting if name not in differing]):
            described = "".join(f", {key} {value}" for key, value in wanted[kind].items())
            problem = f"{cache.location} has no {kind} layer{described.replace(',', ' with', 1)}"
            taken = [name.partition(".")[2] for name in differing]
            for name, difference in zip(taken, differing.values(), strict=True):
                problem += f", other than --variant {name}, whose {difference}"
            raise MissingLayerError(f"{problem}.", command_to_add(cache, wanted, taken))
        layers[kind] = min(fitting, key=lambda name: _distance(cache.features(name), defaults))
    frames = {name: (schema.IMPLIED | cache.layer(name).settings)["frames"] for name in layers.values()}
    if len(set(frames.values()) - {None}) > 1:
        counts = ", ".join(f"{name} has {count}" for name, count in frames.items() if count)
        raise CacheError(
            f"These layers of {cache.location} have different numbers of frames: {counts}. Name a --variant "
            "that was extracted with one --frames."
        )
    cache.require(layers.values())
    return layers


def match_layers(
    cache: Cache, recorded: Mapping[str, Mapping[str, Any]], run: object, variant: str | None = None
) -> Layers:
    """For each kind that a run read, the layer of `cache` with the same features, whatever its name."""
    layers: Layers = {}
    for kind, names in _candidates(cache, recorded, variant).items():
        settings, want = recorded[kind], schema.features(recorded[kind])
        nearest = min(  # several may have the same features, such as int8 and float16 patches
            names,
            key=lambda n: (_distance(cache.features(n), want), _distance(cache.layer(n).settings, settings)),
            default=None,
        )
        if nearest is None or schema.layer_differences(cache.features(nearest), want):
            why = f"it has no {kind} layer" + (", which --dense adds" if kind == "dense" else "")
            if nearest is not None:
                have, named = cache.layer(nearest).settings, ("model",)
                shown = [{k: s[k] for k in named if k in s} | schema.features(s) for s in (have, settings)]
                why = f"in its layer {nearest}, {schema.layer_differences(*shown)}"
            raise CacheError(
                f"The cache {cache.location} holds other features than those that the run {run} was trained "
                f"on: {why}. Extract with the run's settings (`--variant NAME` adds them beside these), or "
                "train a new run on this cache."
            )
        layers[kind] = nearest
    cache.require(layers.values())
    return layers


def _candidates(cache: Cache, kinds: Collection[str], variant: str | None) -> dict[str, list[str]]:
    """For each kind, list the layer of that variant, or all layers of the kind if it has no such variant."""
    named = {kind: [name] for kind in kinds if variant and (name := f"{kind}.{variant}") in cache.layers}
    if variant and not named:
        raise CacheError(
            f"{cache.location} has no variant {variant!r} of {' or '.join(kinds)}; its layers are "
            f"{', '.join(cache.layers)}. Name one of those, or add it with `fsar extract --variant`."
        )
    return {kind: named.get(kind) or cache.variants(kind) for kind in kinds}


def _matches(settings: Mapping[str, Any], values: Mapping[str, Any]) -> bool:
    return all(
        key in settings and comparable_name(settings[key]) == comparable_name(value)
        for key, value in values.items()
    )


def _other_differences(have: Mapping[str, Any], defaults: Mapping[str, Any], asked: Collection[str]) -> str:
    """Describe how a layer's point settings differ from the default layer's, except in those `asked` for."""
    keys = [key for key in _POINT_SETTINGS if key in have and key in defaults and key not in asked]
    return schema.differences(*({key: each[key] for key in keys} for each in (have, defaults)))


def _distance(a: Mapping[str, Any], b: Mapping[str, Any]) -> int:
    """How many settings differ. Another number of frames counts for more than all else."""
    a, b = schema.essential(a), schema.essential(b)
    return sum((100 if key == "frames" else 1) for key in {*a, *b} if a.get(key) != b.get(key))
