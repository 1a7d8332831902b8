"""The names and constants of the cache format, which docs/cache-format.md describes."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

FORMAT = 1
SHARD_ROWS = 16

KINDS = ("appearance", "motion", "clip", "tokens", "dense", "video")
"""The built-in kinds of layer. A user's encoder may add others."""
CONSTANT_OF = {"clip": "text", "tokens": "tail"}
"""The one array of a kind of layer that has no row for each video."""

INCIDENTAL = frozenset(
    {
        "decoder",
        "fps",
        "precision",
        "patch_precision",
        "tracker_version",
        "storage",
        "model",
        "file",
        "folder",
        "config",
        "prompts",
    }
)
"""Settings on which a run and a cache may differ. `weights` tells models apart, whatever their names."""
IMPLIED: dict[str, Any] = {"frames": 8, "crop": "papers", "tracker_version": 1}
"""The value of a setting that a layer does not record."""
OPTIONAL = frozenset({"grid", "preprocessing", "patch_precision"})
"""Settings that are unknown where a layer does not record them, and are then not compared."""

_KIND = r"(?!(?:index|journal|lock|staged)\b)[a-z][a-z0-9_]{0,39}"
VARIANT = r"[a-z0-9][a-z0-9_-]{0,39}"
_LAYER = re.compile(rf"({_KIND})(?:\.({VARIANT}))?(?:@([1-9][0-9]*))?")


@dataclass(frozen=True)
class LayerName:
    """`KIND[.VARIANT][@VIEW]`. View 0 is the video itself; the others are of training videos only."""

    kind: str
    variant: str | None = None
    view: int = 0

    @classmethod
    def parse(cls, name: str) -> "LayerName":
        match = _LAYER.fullmatch(name)
        if match is None:
            raise ValueError(f"{name!r} is not the name of a layer")
        return cls(match[1], match[2], int(match[3] or 0))

    def __str__(self) -> str:
        return (
            self.kind + (f".{self.variant}" if self.variant else "") + (f"@{self.view}" if self.view else "")
        )


@dataclass(frozen=True)
class ArraySpec:
    """The shape and type of one chunk: one video's values, or a whole constant."""

    shape: tuple[int, ...]
    dtype: str
    checksum: int | None = field(default=None, compare=False, repr=False)
    """The CRC-32C of a constant's values, where the index has one. It tells a constant from another."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", tuple(int(size) for size in self.shape))
        if np.dtype(self.dtype).kind not in "biuf":
            raise ValueError(f"{self.dtype} is not a type of number")

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize


def row_bytes(arrays: Mapping[str, ArraySpec]) -> int:
    return sum(spec.nbytes for spec in arrays.values())


def chunk_key(path: str, array: str, index: int, ndim: int) -> str:
    """Where Zarr keeps the object at `index` along the first of an array's `ndim` axes."""
    return f"{path}/{array}/c.{index}" + ".0" * (ndim - 1)


def features(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings of a layer that decide what its values mean."""
    return {key: value for key, value in settings.items() if key not in INCIDENTAL}


def is_kind(name: object) -> bool:
    return isinstance(name, str) and re.fullmatch(_KIND, name) is not None


def is_array_name(name: object) -> bool:
    return isinstance(name, str) and re.fullmatch(r"\w+", name) is not None


def patch_source(appearance: Mapping[str, Any]) -> object:
    """What a motion layer records of the encoder whose patches its points were chosen from."""
    return appearance.get("weights") or appearance.get("code")


def essential(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Normalise a layer's settings, so that implied and optional values do not affect a comparison."""
    return {k: v for k, v in settings.items() if k not in OPTIONAL and (k not in IMPLIED or v != IMPLIED[k])}


def layer_differences(have: Mapping[str, Any], want: Mapping[str, Any]) -> str:
    """As `differences`, for the settings of two layers."""
    unknown = OPTIONAL - (have.keys() & want.keys())
    return differences(
        *({k: v for k, v in {**IMPLIED, **each}.items() if k not in unknown} for each in (have, want))
    )


def value_differences(have: Mapping[str, Any], want: Mapping[str, Any]) -> str:
    """Describe the settings that stop rows from sharing a layer. Weight paths and prompts are ignored."""
    ignored = dict.fromkeys(("model", "file", "prompts"))
    return layer_differences({**have, **ignored}, {**want, **ignored})


def same_settings(have: Mapping[str, Any], want: Mapping[str, Any]) -> bool:
    return not value_differences(have, want)


def differences(have: Mapping[str, Any], want: Mapping[str, Any]) -> str:
    """Each setting that differs, as `points is 64, not 256`; empty where none does."""
    return "; ".join(
        f"{key} is {have.get(key, 'unset')}, not {want.get(key, 'unset')}"
        for key in {**have, **want}
        if have.get(key) != want.get(key)
    )
