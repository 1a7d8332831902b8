"""Everything that a user can choose about the features, and the presets."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from fsar.errors import UsageError

MAX_POINTS = 1024
MAX_VIEWS = 32
DEFAULT_PROMPTS = (
    "a photo of {}",
    "a video of a person doing {}",
    "a person is {}",
    "a photo of a person {}",
    "a video frame of a person {}",
    "a low resolution video of someone {}",
    "a person trying to {}",
    "a person performing {}",
)
"""The papers' heads use the first. `fused` averages them all, since a name may be a noun or a verb."""

CHOICES = {
    "clip_crop": ("papers", "model"),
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

    frames: int = 8
    dino: str = "facebook/dinov2-base"
    clip: str = "ViT-B/16"
    clip_weights: Path | None = None
    clip_tokens: int = 0
    clip_crop: str | None = None
    """None: as the cache has it for this model, or else the papers' for OpenAI's CLIP and the model's own."""
    prompt: tuple[str, ...] | None = None
    """Templates for the class names. None: as the cache has them, or else `DEFAULT_PROMPTS`."""
    video_model: str | None = None
    encoder: tuple[str, ...] = ()
    """Further encoders, each by its registered name or as FILE.py:Class."""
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
    """Of the encoders. None: as the cache has it, or for a new cache as suits the hardware."""
    views: int | None = None
    """None: as many as the cache has."""

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            if (value := getattr(self, name)) not in (*choices, None):
                raise UsageError(f"{flag(name)} is {value!r}; choose from {', '.join(choices)}.")
        for name in ("prompt", "encoder"):
            value = getattr(self, name)
            object.__setattr__(self, name, (value,) if isinstance(value, str) else value and tuple(value))
        for template in self.prompt or ():
            if "{}" not in template:
                raise UsageError(f"--prompt is {template!r}. Put {{}} where the name of the class goes.")
        limits = {
            "frames": (4, 64),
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
        return replace(
            PRESETS[name], **{key: value for key, value in changes.items() if value not in (None, ())}
        )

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
