"""The base classes of the heads' settings."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

from fsar.settings import CheckedSettings, Range
from fsar.train.parts.matching import AUTHORS_EPSILON


@dataclass(frozen=True, kw_only=True)
class HeadSettings(CheckedSettings):
    """Flat fields that JSON can hold. A head with nothing to set uses this class itself."""

    UNRECORDED: ClassVar[Mapping[str, Any]] = {}
    """The values in a run that does not record these settings, because it is older than they are."""


@dataclass(frozen=True, kw_only=True)
class VersionSettings(HeadSettings):
    """For a head whose authors released their code."""

    UNRECORDED: ClassVar[Mapping[str, Any]] = {"version": 1}

    version: Annotated[int, Range(1, 2)] = 2
    """2 equals the authors' code. 1 is the head of fsar 0.1.0, which differs from it in details."""

    @property
    def as_authors(self) -> bool:
        return self.version == 2

    @property
    def cosine_epsilon(self) -> float:
        return AUTHORS_EPSILON if self.as_authors else 0.0
