"""What the settings of every head have in common."""

import math
from dataclasses import dataclass, fields
from typing import Literal, get_args, get_origin

from fsar.errors import UsageError


@dataclass(frozen=True, kw_only=True)
class HeadSettings:
    """Flat, JSON-able fields, checked when made. A method with nothing to set uses this class itself."""

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if get_origin(field.type) is tuple and isinstance(value, list):
                object.__setattr__(self, field.name, tuple(value))
            elif get_origin(field.type) is Literal:
                choices = get_args(field.type)
                self.expect(field.name, value in choices, "one of " + ", ".join(choices))

    def expect(self, name: str, holds: bool, wanted: str) -> None:
        """Refuse the setting `name` unless its condition holds."""
        if not holds:
            raise UsageError(f"The setting `{name}` is {getattr(self, name)!r}, but must be {wanted}.")

    def at_least(self, least: float, *names: str) -> None:
        """Refuse those of the settings that are given and are below `least`, or not finite."""
        for name in names:
            value = getattr(self, name)
            self.expect(name, value is None or least <= value < math.inf, f"a number of at least {least}")
