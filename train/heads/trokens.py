"""Trokens (Kumar et al., ICCV 2025): semantic-aware relational trajectory tokens."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from fsar.train.heads.base import Inputs
from fsar.train.heads.tats import Tats, TatsSettings
from fsar.train.parts.trajectory import TrajectorySettings


@dataclass(frozen=True, kw_only=True)
class TrokensSettings(TrajectorySettings, TatsSettings):
    """The defaults are those of the released model."""

    UNRECORDED: ClassVar[Mapping[str, Any]] = {"version": 1, "point_mask": False}

    appearance: bool = True
    """Without it the patches are not read, and the tokens come from the motion modules alone."""
    point_mask: bool = True
    """Hide a point from both attentions in the frames before the one where it was seeded."""
    motion_init: Literal["authors", "zero"] | None = None
    """See `start_motion_at_zero`. None: `authors`, or `zero` without `appearance`."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.expect("appearance", self.appearance or self.intra or self.inter, "true without a motion module")


class Trokens(Tats):
    """TATs with the intra- and inter-motion modules (Eq. 2), on points of any sampling."""

    Settings = TrokensSettings

    def __init__(self, settings: TrokensSettings, inputs: Inputs) -> None:
        super().__init__(settings, inputs)
        if (settings.motion_init or ("authors" if settings.appearance else "zero")) == "zero":
            self.encoder.start_motion_at_zero()

    @classmethod
    def reads(cls, settings: TrokensSettings) -> tuple[str, ...]:
        needed = {
            "patches": settings.appearance,
            "tracks": True,
            "visible": settings.inter,
            "seed_frame": settings.point_mask,
        }
        return tuple(name for name in needed if needed[name])

    @classmethod
    def requires(cls, settings: TrokensSettings) -> dict[str, dict[str, Any]]:
        return {}
