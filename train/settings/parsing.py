"""Settings as users write them, in a file or as `key=value`, turned into checked dataclasses."""

import dataclasses
import difflib
import json
import math
import tomllib
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, TypeVar, Union, get_args, get_origin

import yaml
from pydantic import TypeAdapter, ValidationError

from fsar.errors import UsageError
from fsar.settings import type_hints

T = TypeVar("T")

_PARSERS: dict[str, Callable[[str], Any]] = {
    ".toml": tomllib.loads,
    ".json": json.loads,
    ".yaml": yaml.safe_load,
    ".yml": yaml.safe_load,
}


def read_config(path: str | Path) -> dict[str, Any]:
    """The table in a TOML file, or in a YAML or JSON file with that extension."""
    path = Path(path)
    try:
        values = _PARSERS.get(path.suffix.lower(), _PARSERS[".toml"])(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError, yaml.YAMLError) as error:
        raise UsageError(f"Cannot read the settings in {path}: {' '.join(str(error).split())}.") from error
    if not isinstance(values, dict | None):
        raise UsageError(f"{path} must hold a table of settings, such as `steps = 100`.")
    return settings_in_file(values or {}, path)


def settings_in_file(values: Mapping[Any, Any], file: str | Path) -> dict[str, Any]:
    """Normalise the keys, and resolve a `method = "FILE.py:Class"` relative to the file."""
    values = with_plain_keys(values)
    where, _, name = str(values.get("method")).rpartition(":")
    if where.endswith(".py"):
        values["method"] = f"{Path(file).parent / Path(where).expanduser()}:{name}"
    return values


def merge(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Later layers win. Their keys also come last, so that a later `lr` wins over an earlier `rate`."""
    merged: dict[str, Any] = {}
    for layer in layers:
        merged = {key: value for key, value in merged.items() if key not in layer} | dict(layer)
    return merged


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """The values of `--set key=value` options, still as text."""
    values = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise UsageError(f"--set takes key=value, such as --set lr=1e-4, not {assignment!r}.")
        values[key] = value.strip().strip("\"'")
    return with_plain_keys(values)


def with_plain_keys(values: Mapping[Any, Any]) -> dict[str, Any]:
    """`weight-decay` means `weight_decay`."""
    return {str(key).strip().replace("-", "_"): value for key, value in values.items()}


def check_name(name: object, known: Iterable[str], what: str) -> None:
    """Refuse an unknown name, and suggest the most similar known one."""
    known = sorted(known)
    if name not in known:
        nearest = difflib.get_close_matches(str(name).lower(), known, n=1, cutoff=0.5)
        hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
        raise UsageError(f"{name!r} is not {what}.{hint} Choose from: {', '.join(known)}.")


def field_names(kind: Any) -> list[str]:
    return [field.name for field in dataclasses.fields(kind)]


def build(kind: type[T], values: Mapping[str, Any]) -> T:
    """Make the dataclass `kind` from those of `values` that are its fields, converted to their types."""
    hints = type_hints(kind)
    return kind(**{key: convert(key, values[key], hints[key]) for key in field_names(kind) if key in values})


def convert(key: str, value: Any, hint: Any) -> Any:
    """`value` as the type `hint`. Text may be `none`, or a list such as `1,2` or `[1, 2]`."""
    plain = get_args(hint)[0] if get_origin(hint) is Annotated else hint
    choices = get_args(plain) if get_origin(plain) in (Union, UnionType) else (plain,)
    given = value
    if value is None or (isinstance(value, str) and value.lower() in ("none", "null")):
        value = None if NoneType in choices else value
    elif any(get_origin(choice) in (tuple, list) for choice in choices):
        if isinstance(value, str):
            value = [item.strip(" \"'") for item in value.strip("[]()").split(",") if item.strip()]
        elif not isinstance(value, list | tuple):
            value = [value]
    try:
        if isinstance(value, bool) and bool not in choices:
            raise UsageError(f"The setting {key} is not a switch, so it cannot be {given!r}.")
        result = TypeAdapter(hint).validate_python(value)
    except ValidationError as error:
        reason = error.errors()[0]["msg"].replace("Input should", "it should")
        raise UsageError(f"The setting {key} cannot be {given!r}: {reason}.") from error
    items = result if isinstance(result, list | tuple) else [result]
    if any(isinstance(item, float) and not math.isfinite(item) for item in items):
        raise UsageError(f"The setting {key} cannot be {given!r}: it should be a finite number.")
    return result
