"""Start the presets' models without transformers, open_clip and torchvision, whose import takes seconds.

These models are pinned, so what the libraries say of them does not change. At its first use, a model's
settings are kept in the user's cache folder, and on a CPU also its image tower, as weights and a trace,
or in int8 as an ONNX file.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache, cached_property, partial, wraps
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar, cast

import numpy as np
import pooch
import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor, nn

from fsar.code_hash import is_built_in
from fsar.files import replacing
from fsar.pipeline.encoders import int8
from fsar.pipeline.encoders.base import CPU_BATCH_SIZE, Encoder
from fsar.pipeline.encoders.checkpoint import Checkpoint
from fsar.pipeline.encoders.tracing import Trace, UntraceableError, run_trace, trace, weights_of
from fsar.pipeline.settings import FeatureSettings
from fsar.stores.chunks import checksum
from fsar.stores.json_checksum import add_checksum, verify_checksum

Tower = Callable[[Tensor], Tensor]

_T = TypeVar("_T")


class KeptModel:
    """The kept files of a model. A file that is missing, damaged or outdated is made again."""

    def __init__(self, encoder: Encoder, checkpoint: Checkpoint | None) -> None:
        """Only a built-in encoder's pinned `checkpoint` is kept. Any other model may change at any time."""
        self._kind, self._settings = type(encoder), encoder.settings
        self._in_int8 = encoder.settings.precision == "int8" and is_built_in(self._kind)
        if self._in_int8:
            int8.require_int8()
        self._folder, self._revision = None, checkpoint and checkpoint.revision
        if checkpoint and is_built_in(type(encoder)) and checkpoint.revision and not checkpoint.is_local:
            self._folder = Path(pooch.os_cache("fsar"), "models", checkpoint.name.replace("/", "--"))

    def value(self, name: str, compute: Callable[[], _T]) -> _T:
        """Return the value that is kept under `name`, or else compute it and keep it as JSON."""
        if (found := self._read(name)) is None:
            self._write(name, found := json.loads(json.dumps(compute())))
        return cast(_T, found)

    def tower(
        self, build: Callable[[], nn.Module], size: Sequence[int], device: torch.device, dtype: torch.dtype
    ) -> Tower:
        """Return the image tower for frames of `size`. `build` is the encoder's `image_tower`."""
        if self._in_int8:
            return self._int8_tower(size)
        name = f"tower-{str(dtype).removeprefix('torch.')}.safetensors"
        if device.type == "cpu" and (found := self._file(name)):
            return _traced(found[1], safetensors.torch.load_file(found[0]))
        tower = build().to(device, dtype).eval().requires_grad_(False)
        if device.type == "cpu":
            self._keep_file(name, partial(_save_traced, tower, size, dtype))
        return tower

    def _int8_tower(self, size: Sequence[int]) -> Tower:
        name, convert = (
            "tower-int8.onnx",
            partial(int8.convert, partial(_tower_of, self._kind, self._settings), size),
        )
        if not (found := self._file(name)):
            self._keep_file(name, convert)
        if found := found or self._file(name):
            return int8.open_tower(found[0])
        with TemporaryDirectory() as folder:
            convert(file := Path(folder, name))
            return int8.open_tower(file)

    def _file(self, name: str) -> tuple[Path, Any] | None:
        """A kept file, and what its writer returned."""
        with suppress(OSError, ValueError):
            if (
                self._folder
                and (kept := self._read(name))
                and kept["checksum"] == _checksum(self._folder / name)
            ):
                return self._folder / name, kept["notes"]
        return None

    def _keep_file(self, name: str, write: Callable[[Path], object]) -> None:
        if self._folder:
            with suppress(OSError, SafetensorError, UntraceableError):
                with replacing(self._folder / name) as draft:
                    draft.touch()  # so that no time is spent on a folder that cannot be written
                    kept = {"notes": write(draft), "checksum": _checksum(draft)}
                self._write(name, kept)

    def _read(self, name: str) -> Any:
        with suppress(OSError, ValueError):
            if self._folder:
                kept = json.loads(verify_checksum((self._folder / f"{name}.json").read_bytes()))
                return kept["value"] if kept["of"] == [self._revision, *_versions()] else None
        return None

    def _write(self, name: str, value: Any) -> None:
        """If the folder cannot be written, the libraries serve every call, with the same results."""
        if self._folder:
            document = json.dumps({"of": [self._revision, *_versions()], "value": value}).encode()
            with suppress(OSError), replacing(self._folder / f"{name}.json") as draft:
                draft.write_bytes(add_checksum(document, 1))


def kept_property(compute: Callable[[Any], _T]) -> "cached_property[_T]":
    """A `cached_property` that the encoder's `kept` also keeps between calls. Its value must be JSON."""

    @wraps(compute)
    def read(encoder: Any) -> _T:
        kept: KeptModel = encoder.kept
        return kept.value(compute.__name__.strip("_"), lambda: compute(encoder))

    return cached_property(read)


def _tower_of(kind: Any, settings: FeatureSettings) -> nn.Module:
    tower: nn.Module = kind(settings).image_tower()
    return tower


def _save_traced(tower: nn.Module, size: Sequence[int], dtype: torch.dtype, file: Path) -> list[Trace]:
    """Save the weights, and return a trace for each number of frames that `map_frames` puts in a batch."""
    frames = torch.randn(CPU_BATCH_SIZE, 3, *size, generator=torch.Generator().manual_seed(0), dtype=dtype)
    traces = [trace(tower, frames[: count + 1]) for count in range(CPU_BATCH_SIZE)]
    safetensors.torch.save_file({name: x.contiguous() for name, x in weights_of(tower).items()}, file)
    return traces


def _traced(traces: list[Trace], weights: Mapping[str, Tensor]) -> Tower:
    return lambda frames: run_trace(traces[len(frames) - 1], weights, frames)


def _checksum(file: Path) -> int:
    return checksum(np.memmap(file, mode="r"))


@cache
def _versions() -> list[str]:
    return [version(name) for name in ("fsar", "torch", "transformers", "open_clip_torch", "timm")]
