"""Trokens (Kumar et al., ICCV 2025): semantic-aware relational trajectory tokens."""

from typing import Any

from fsar.train.heads.tats import Tats
from fsar.train.parts.trajectory import TrajectorySettings


class Trokens(Tats):
    """TATs with the intra- and inter-motion modules (Eq. 2), on points of any sampling."""

    Settings = TrajectorySettings

    @classmethod
    def reads(cls, settings: TrajectorySettings) -> tuple[str, ...]:
        return ("patches", "tracks", "visible") if settings.inter else ("patches", "tracks")

    @classmethod
    def requires(cls, settings: TrajectorySettings) -> dict[str, dict[str, Any]]:
        return {}
