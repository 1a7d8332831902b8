"""Everything that a user can choose about the features, and the presets."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from fsar.errors import UsageError

MAX_POINTS = 1024
MAX_VIEWS = 32

CHOICES = {
    "tracker": ("cotracker", "flow"),
    "tracker_precision": ("float32", "bfloat16"),
    "sampling": ("semantic", "grid"),
    "clustering": ("kmeans", "bipartite"),
    "seeding": ("largest", "first"),
    "decoder": ("pyav", "decord"),
    "precision": ("float32", "bfloat16"),
    "storage": ("float16", "int8"),
}


@dataclass(frozen=True, kw_only=True)
class FeatureSettings:
    """The defaults are the `paper` preset. docs/extraction.md describes each setting."""

    dino: str = "facebook/dinov2-base"
    clip: str = "ViT-B/16"
    clip_weights: Path | None = None
    clip_tokens: int = 0
    tracker: str = "cotracker"
    tracker_weights: Path | None = None
    tracker_precision: str = "float32"
    tracks_from: Path | None = None
    points: int = 256
    clusters: int = 16
    sampling: str = "semantic"
    clustering: str = "kmeans"
    seeding: str = "largest"
    decoder: str = "pyav"
    storage: str = "float16"
    precision: str | None = None
    """Of the two backbones. None: as the cache has it, or for a new cache as suits the hardware."""
    views: int | None = None
    """None: as many as the cache has."""

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            if (value := getattr(self, name)) not in (*choices, None):
                raise UsageError(f"{flag(name)} is {value!r}; choose from {', '.join(choices)}.")
        limits = {
            "points": (1, MAX_POINTS),
            "clusters": (1, 256),
            "views": (0, MAX_VIEWS),
            "clip_tokens": (0, 48),
        }
        for name, (low, high) in limits.items():
            if (value := getattr(self, name)) is not None and not low <= value <= high:
                raise UsageError(f"{flag(name)} is {value}; it must be from {low} to {high}.")
        if self.tracks_from and self.sampling == "grid":
            raise UsageError(
                "Published tracks are of semantic points: leave out --sampling or --tracks-from."
            )
        for name in ("clip_weights", "tracker_weights", "tracks_from"):
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, Path(value).expanduser().absolute())

    @classmethod
    def preset(cls, name: str, **changes: Any) -> "FeatureSettings":
        """A preset with those of `changes` that are not None."""
        if name not in PRESETS:
            raise UsageError(f"--preset is {name!r}; choose from {', '.join(PRESETS)}.")
        return replace(PRESETS[name], **{key: value for key, value in changes.items() if value is not None})

    @property
    def clusters_patches(self) -> bool:
        """Whether the points are chosen from DINOv2's patches."""
        return self.sampling == "semantic" and self.tracks_from is None


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


PRESETS = {
    "paper": FeatureSettings(),
    "lite": FeatureSettings(
        dino="facebook/dinov2-small", clip="ViT-B/32", tracker="flow", points=64, clusters=8
    ),
}
