"""Everything that a user can choose about the features, and the presets."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal

from fsar.errors import UsageError
from fsar.settings import CheckedSettings, Range, choices_of, type_hints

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


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


@dataclass(frozen=True, kw_only=True)
class FeatureSettings(CheckedSettings):
    """The defaults are the `paper` preset. `fsar extract --help` describes each setting."""

    frames: Annotated[int, Range(4, 64)] = 8
    dino: str = "facebook/dinov2-base"
    clip: str = "ViT-B/16"
    clip_weights: Path | None = None
    clip_tokens: Annotated[int, Range(0, 48)] = 0
    clip_crop: Literal["papers", "model"] | None = None
    """None uses the cache's crop. A new cache uses `papers` for OpenAI's CLIP and `model` for the others."""
    prompt: tuple[str, ...] | None = None
    """Templates for the class names. None uses the cache's templates, or else `DEFAULT_PROMPTS`."""
    dense: bool | None = None
    """Whether dense motion is cached. None caches it, unless the cache was made without it."""
    video_model: str | None = None
    encoder: tuple[str, ...] = ()
    """Further encoders, each by its registered name or as FILE.py:Class."""
    tracker: str = "cotracker"
    tracker_weights: Path | None = None
    tracker_precision: Literal["float32", "bfloat16"] = "float32"
    tracker_version: Literal[1, 2] | None = None
    """The version of the flow tracker. None uses the cache's version, or else the newest."""
    tracks_from: Path | None = None
    points: Annotated[int, Range(1, 1024)] = 256
    clusters: Annotated[int, Range(1, 256)] = 16
    sampling: Annotated[str, Literal["semantic", "grid"]] = "semantic"
    clustering: Literal["kmeans", "bipartite"] = "kmeans"
    seeding: Literal["largest", "first"] = "largest"
    decoder: Literal["pyav", "decord"] = "pyav"
    storage: Literal["float16", "int8"] = "float16"
    precision: Annotated[str | None, Literal["float32", "bfloat16", "int8"]] = None
    """The precision of the encoders. None uses the cache's, or else the one that suits the hardware."""
    views: Annotated[int | None, Range(0, 32)] = None
    """The number of augmented views of each training video. None uses as many as the cache has."""

    name_in_errors = staticmethod(flag)

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("dino", "clip", "video_model", "tracker"):
            if isinstance(value := getattr(self, name), Path):
                object.__setattr__(self, name, str(value))
        for name in ("prompt", "encoder"):
            value = getattr(self, name)
            object.__setattr__(self, name, (value,) if isinstance(value, str) else value and tuple(value))
        for template in self.prompt or ():
            if "{}" not in template:
                raise UsageError(f"--prompt is {template!r}. Put {{}} where the name of the class goes.")
        for name in ("clip_tokens", "video_model", "encoder") if self.precision == "int8" else ():
            if getattr(self, name):
                raise UsageError(f"{flag(name)} does not work with --precision int8. Leave one of them out.")
        if self.tracks_from and self.sampling == "grid":
            raise UsageError(
                "Published tracks do not use grid points: leave out --sampling or --tracks-from."
            )
        for name in ("clip_weights", "tracker_weights", "tracks_from"):
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, Path(value).expanduser().absolute())

    @classmethod
    def preset(cls, name: str, **changes: Any) -> "FeatureSettings":
        """Return a preset, overridden by the values in `changes` that are not None."""
        if name not in PRESETS:
            raise UsageError(f"--preset is {name!r}; choose from {', '.join(PRESETS)}.")
        return replace(
            PRESETS[name], **{key: value for key, value in changes.items() if value not in (None, ())}
        )

    @property
    def clusters_patches(self) -> bool:
        """Whether the points are chosen from DINOv2's patches."""
        return self.sampling == "semantic" and self.tracks_from is None


CHOICES = {name: choices_of(hint) for name, hint in type_hints(FeatureSettings).items()}
PRESETS = {
    "paper": FeatureSettings(),
    "accurate": FeatureSettings(
        dino="facebook/dinov2-small", clip="timm/ViT-B-16-SigLIP2", tracker="flow", points=64, clusters=8
    ),
    "lite": FeatureSettings(
        dino="facebook/dinov2-small", clip="ViT-B/32", tracker="flow", points=64, clusters=8
    ),
}
