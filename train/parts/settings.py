"""The base class of every head's settings."""

from dataclasses import dataclass

from fsar.settings import CheckedSettings


@dataclass(frozen=True, kw_only=True)
class HeadSettings(CheckedSettings):
    """Flat fields that JSON can hold. A head with nothing to set uses this class itself."""
