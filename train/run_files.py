"""What the files of a run hold. Content of another shape raises ValueError, KeyError or TypeError."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import safetensors.torch
import torch
from pydantic import BaseModel, TypeAdapter, ValidationError
from torch import Tensor

from fsar.train.evaluation.results import Score

Curve = list[tuple[int, float]]
"""Pairs of a step and a value."""


@dataclass(frozen=True, kw_only=True)
class Record:
    """The content of `run.json`. It is written once, before training starts."""

    version: str
    settings: dict[str, Any]
    """Flat, as `resolve` takes them."""
    plan: dict[str, Any]
    """What was worked out from the data: steps, ways, queries, views, training and validation classes."""
    dataset: str
    cache: str
    data: str
    """A hash of the training and validation videos."""
    layers: dict[str, dict[str, Any]]
    """The settings of each layer that the head reads, by kind."""
    shapes: dict[str, list[int]]
    code: str | None = None
    """A hash of the code of a user's head."""
    origin: str | None = None
    """Where that head was, as `FILE.py:Class`. It is shown to the user, and never imported."""


class _Plan(BaseModel, strict=True):
    steps: int
    ways: int
    queries: int
    views: int
    train_classes: list[str]
    val_classes: list[str]
    notes: list[str]


class _Metrics(BaseModel):
    curves: dict[str, Curve] = {}


class _Results(BaseModel):
    data: str | None = None
    scores: list[Score] = []


class _Notes(BaseModel, strict=True):
    step: int


def parse_record(value: Mapping[str, Any]) -> Record:
    record = TypeAdapter(Record).validate_python(value)
    _Plan.model_validate(record.plan)
    if not isinstance(record.settings["method"], str) or not record.layers:
        raise ValueError("it lacks the method or the layers")
    return record


def parse_curves(value: Mapping[str, Any]) -> dict[str, Curve]:
    curves = {name: points for name, points in _Metrics.model_validate(value).curves.items() if points}
    for together in (("train/loss", "train/accuracy"), ("val/loss", "val/accuracy", "val/ci95")):
        if len({len(curves.get(name, ())) for name in together}) > 1:
            raise ValueError(f"the curves {', '.join(together)} differ in length")
    return curves


def parse_scores(value: Mapping[str, Any]) -> list[Score]:
    scores = _Results.model_validate(value).scores
    for score in scores:
        if {len(score.confusion), *map(len, score.confusion)} != {len(score.classes)} or not score.by_class:
            raise ValueError("a confusion matrix does not fit its classes")
    return scores


def parse_notes(metadata: Mapping[str, str]) -> dict[str, Any]:
    """The notes in the metadata of a safetensors file."""
    notes: dict[str, Any] = json.loads(metadata["fsar"])
    _Notes.model_validate(notes)
    return notes


def pack_tensors(tensors: Mapping[str, Tensor], notes: Mapping[str, Any]) -> bytes:
    """A safetensors file, whose notes gain a checksum of the tensors and of themselves."""
    copies = {key: value.to("cpu", copy=True).contiguous() for key, value in tensors.items()}
    return safetensors.torch.save(copies, {"fsar": json.dumps({**notes, "sha256": _checksum(copies, notes)})})


def unpack_tensors(content: bytes) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The tensors and the notes, verified by their checksum if they have one."""
    tensors = safetensors.torch.load(content)
    header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
    notes = parse_notes(header["__metadata__"])
    if "sha256" in notes and notes["sha256"] != _checksum(tensors, notes):
        raise ValueError("it fails its checksum")
    return tensors, notes


def all_zero(tensors: Mapping[str, Tensor]) -> bool:
    values = [each for each in tensors.values() if each.numel() and each.is_floating_point()]
    return bool(values) and not any(each.any() for each in values)


def describe(reason: object) -> str:
    """A few words for what went wrong while a file was parsed."""
    if isinstance(reason, ValidationError):
        first = reason.errors()[0]
        reason = f"{'/'.join(map(str, first['loc']))}: {first['msg'].lower()}"
    return " ".join(str(f"it lacks {reason}" if isinstance(reason, KeyError) else reason).split())[:200]


def _checksum(tensors: Mapping[str, Tensor], notes: Mapping[str, Any]) -> str:
    covered = {key: value for key, value in notes.items() if key != "sha256"}
    digest = hashlib.sha256(json.dumps(covered, sort_keys=True).encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        if tensor.numel():
            digest.update(tensor.detach().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()
