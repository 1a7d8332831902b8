"""The one way in which settings are checked: a dataclass states its limits in its annotations.

It uses no pydantic, whose import would slow down `fsar --help`.
"""

import math
from dataclasses import dataclass, fields, is_dataclass
from typing import Annotated, Any, Literal, get_args, get_origin, get_type_hints

from fsar.errors import UsageError


@dataclass(frozen=True)
class Range:
    """The limits of a number, both included, or of each number in a tuple: `Annotated[int, Range(1)]`."""

    least: float
    most: float = math.inf

    def __contains__(self, value: float) -> bool:
        return self.least <= value <= self.most and value != math.inf

    def __str__(self) -> str:
        return (
            f"at least {self.least:,}" if self.most == math.inf else f"from {self.least:,} to {self.most:,}"
        )


@dataclass(frozen=True, kw_only=True)
class CheckedSettings:
    """Refuses a value outside its field's `Literal` or `Range`. None passes both."""

    def __post_init__(self) -> None:
        for name in (field.name for field in fields(self)):
            hints = [type_hints(each).get(name) for each in type(self).__mro__ if is_dataclass(each)]
            if (value := getattr(self, name)) is None:
                continue
            if get_origin(hints[0]) is tuple and isinstance(value, list):
                object.__setattr__(self, name, tuple(value))
            if choices := choices_of(hints[0]):
                self.expect(name, value in choices, "one of " + ", ".join(map(str, choices)))
            # A subclass that changes only the default keeps the limits of its base.
            if limits := next((a for hint in hints for a in get_args(hint) if isinstance(a, Range)), None):
                numbers = value if isinstance(value, tuple) else (value,)
                self.expect(name, all(number in limits for number in numbers), str(limits))

    def expect(self, name: str, holds: bool, wanted: str) -> None:
        """Refuse the setting `name` unless `holds`. This is for conditions that no annotation can state."""
        if not holds:
            raise UsageError(f"{self.name_in_errors(name)} must be {wanted}, not {getattr(self, name)!r}.")

    @staticmethod
    def name_in_errors(name: str) -> str:
        return f"The setting {name}"


def choices_of(hint: Any) -> tuple[Any, ...]:
    """The values of a `Literal[...]`, which may be optional or the second part of an `Annotated`."""
    if get_origin(hint) is Annotated:
        return choices_of(get_args(hint)[1]) or choices_of(get_args(hint)[0])
    parts = [each for each in get_args(hint) if each is not type(None)]
    if get_origin(hint) is Literal:
        return tuple(parts)
    return choices_of(parts[0]) if len(parts) == 1 and type(None) in get_args(hint) else ()


def type_hints(kind: type) -> dict[str, Any]:
    """A class's annotations. They are kept on the class, since a Ray worker lacks a user's module."""
    if "__hints__" not in vars(kind):
        kind.__hints__ = get_type_hints(kind, include_extras=True)  # type: ignore[attr-defined]
    return dict(vars(kind)["__hints__"])
