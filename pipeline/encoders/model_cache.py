"""Start the presets' models without transformers, open_clip and torchvision, whose import takes seconds.

These models are pinned, so what the libraries say of them does not change. At its first use, a model's
settings are saved in the user's cache folder, and on a CPU also its image tower, as weights and a trace,
or in int8 as an ONNX file.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache, cached_property, partial, wraps
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
import pooch
import safetensors.torch
import torch
from torch import Tensor, nn

from fsar.code_hash import is_built_in, own_code_hash
from fsar.files import PARTIAL, replacing, replacing_with, try_lock
from fsar.pipeline.encoders import int8
from fsar.pipeline.encoders.base import CPU_BATCH_SIZE, Encoder
from fsar.pipeline.encoders.checkpoint import Checkpoint
from fsar.pipeline.encoders.tracing import Trace, UntraceableError, run_trace, trace, weights_of
from fsar.pipeline.settings import FeatureSettings
from fsar.progress import say_not_kept
from fsar.stores.chunks import checksum
from fsar.stores.json_checksum import add_checksum, verify_checksum

Tower = Callable[[Tensor], Tensor]

_LOCK_SECONDS = 600.0

_T = TypeVar("_T")


class _File(NamedTuple):
    path: Path
    traces: list[Trace]
    """One for each number of frames in a batch. An ONNX file needs none."""


class ModelCache:
    """One model's files in the user's cache folder. A missing, damaged or outdated one is made again."""

    def __init__(self, encoder: Encoder, checkpoint: Checkpoint | None) -> None:
        """Only a built-in encoder's pinned `checkpoint` is cached. Any other model may change at any time."""
        self._kind, self._settings = type(encoder), encoder.settings
        if self._settings.precision == "int8":
            int8.require_int8()
        self._folder, self._revision = None, checkpoint and checkpoint.revision
        if checkpoint and checkpoint.is_pinned and is_built_in(self._kind):
            self._folder = Path(pooch.os_cache("fsar"), "models", checkpoint.name.replace("/", "--"))

    def value(self, name: str, compute: Callable[[], _T]) -> _T:
        """Return the value that is cached under `name`, or else compute it and cache it as JSON."""
        if (found := self._read(name)) is None:
            found = json.loads(json.dumps(compute()))
            with suppress(OSError):  # `_make_file` tells the user
                self._write(name, found)
        return cast(_T, found)

    def tower(
        self, build: Callable[[], nn.Module], size: Sequence[int], device: torch.device, dtype: torch.dtype
    ) -> Tower:
        """Return the image tower for frames of `size`. `build` is the encoder's `image_tower`."""
        if self._settings.precision == "int8":
            return self._int8_tower(size)
        name = f"tower-{str(dtype).removeprefix('torch.')}.safetensors"
        if device.type == "cpu" and (found := self._file(name)):
            return _traced(found.traces, safetensors.torch.load_file(found.path))
        tower = build().to(device, dtype).eval().requires_grad_(False)
        if device.type == "cpu":
            with suppress(UntraceableError):
                self._make_file(name, partial(_save_traced, tower, size, dtype))
        return tower

    def _int8_tower(self, size: Sequence[int]) -> Tower:
        convert = partial(int8.convert, partial(_tower_of, self._kind, self._settings), size)
        if found := self._file(name := "tower-int8.onnx") or self._make_file(name, convert):
            return int8.open_tower(found.path)
        with TemporaryDirectory() as folder:
            convert(file := Path(folder, name))
            return int8.open_tower(file)

    def _file(self, name: str) -> _File | None:
        if self._folder and (entry := self._read(name)):
            with suppress(OSError, ValueError):
                if entry["checksum"] == _checksum(path := self._folder / name):
                    return _File(path, entry["traces"])
        return None

    def _make_file(self, name: str, write: Callable[[Path], list[Trace] | None]) -> _File | None:
        """Of several processes that need a file, one writes it, and the others wait for that."""
        if self._folder is None:
            return None
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            with (self._folder / "lock").open("ab") as lock:
                is_locked = try_lock(lock, _LOCK_SECONDS)
                if (found := self._file(name)) or not is_locked:
                    return found
                with replacing_with(self._folder / name, self._folder / f"tower{PARTIAL}") as draft:
                    traces = write(draft) or []
                self._write(name, {"traces": traces, "checksum": _checksum(self._folder / name)})
                return _File(self._folder / name, traces)
        except OSError as error:
            say_not_kept("A model", self._folder, error)
            return None

    def _read(self, name: str) -> Any:
        with suppress(OSError, ValueError):
            if self._folder:
                document = json.loads(verify_checksum((self._folder / f"{name}.json").read_bytes()))
                return document["value"] if document["of"] == [self._revision, *_code_versions()] else None
        return None

    def _write(self, name: str, value: Any) -> None:
        if self._folder:
            document = json.dumps({"of": [self._revision, *_code_versions()], "value": value})
            with replacing(self._folder / f"{name}.json") as draft:
                draft.write_bytes(add_checksum(document.encode(), 1))


def disk_cached_property(compute: Callable[[Any], _T]) -> "cached_property[_T]":
    """A `cached_property` that the encoder's `cache` also holds between calls. Its value must be JSON."""

    @wraps(compute)
    def read(encoder: Any) -> _T:
        model_cache: ModelCache = encoder.cache
        return model_cache.value(compute.__name__.strip("_"), lambda: compute(encoder))

    return cached_property(read)


def _tower_of(kind: Any, settings: FeatureSettings) -> nn.Module:
    tower: nn.Module = kind(settings).image_tower()
    return tower


def _save_traced(tower: nn.Module, size: Sequence[int], dtype: torch.dtype, file: Path) -> list[Trace]:
    """Save the weights, and return a trace for each number of frames that `map_frames` puts in a batch."""
    frames = torch.randn(CPU_BATCH_SIZE, 3, *size, generator=torch.Generator().manual_seed(0), dtype=dtype)
    traces = [trace(tower, frames[: count + 1]) for count in range(CPU_BATCH_SIZE)]
    file.write_bytes(safetensors.torch.save({name: x.contiguous() for name, x in weights_of(tower).items()}))
    return traces


def _traced(traces: list[Trace], weights: Mapping[str, Tensor]) -> Tower:
    return lambda frames: run_trace(traces[len(frames) - 1], weights, frames)


def _checksum(file: Path) -> int:
    return checksum(np.memmap(file, mode="r"))


@cache
def _code_versions() -> list[str]:
    return [
        own_code_hash("pipeline/encoders"),
        *map(version, ("torch", "transformers", "open_clip_torch", "timm")),
    ]
