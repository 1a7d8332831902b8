"""What each layer of the cache holds under given settings, and what it records of them."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from fsar.errors import FsarError, UsageError
from fsar.pipeline.checkpoints import Checkpoint, find_clip, find_dino, weights_digest
from fsar.pipeline.settings import FeatureSettings
from fsar.pipeline.trackers import find_weights
from fsar.stores.schema import FRAMES, GRID, ArraySpec, LayerName

PROMPTS = (
    "a photo of {}",
    "a video of a person doing {}",
    "a person is {}",
    "a photo of a person {}",
    "a video frame of a person {}",
    "a low resolution video of someone {}",
    "a person trying to {}",
    "a person performing {}",
)
"""The first is the papers'. `fused` averages them all, since a name may be a noun or a verb."""


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """Settings, with the facts of the data set that also shape its features."""

    settings: FeatureSettings
    fps: float = 10.0
    flippable: bool = False

    @cached_property
    def dino(self) -> Checkpoint:
        return find_dino(self.settings.dino)

    @cached_property
    def clip(self) -> Checkpoint:
        return find_clip(self.settings.clip, self.settings.clip_weights)

    def layers(self) -> list[LayerName]:
        kinds = ["appearance", "motion", "clip", *(["tokens"] if self.settings.clip_tokens else [])]
        return [
            LayerName(kind, view=view) for view in range((self.settings.views or 0) + 1) for kind in kinds
        ]

    def arrays(self, kind: str) -> dict[str, ArraySpec]:
        """One video's arrays in a layer. Nothing is downloaded for this."""
        settings = self.settings
        if kind == "appearance":
            patches = {
                "patches": ArraySpec((FRAMES, GRID, GRID, self.dino.config["hidden_size"]), settings.storage)
            }
            scale = {"scale": ArraySpec((FRAMES, GRID, GRID, 1), "float16")}
            return patches | scale if settings.storage == "int8" else patches
        if kind == "motion":
            return {
                "tracks": ArraySpec((FRAMES, settings.points, 2), "float32"),
                "visible": ArraySpec((FRAMES, settings.points), "bool"),
                "cluster": ArraySpec((settings.points,), "int16"),
            }
        if kind == "clip":
            return {"frames": ArraySpec((FRAMES, self.clip.config["embed_dim"]), "float16")}
        return {"tokens": ArraySpec((FRAMES, *self._token_shape()), "float16")}

    def _token_shape(self) -> tuple[int, ...]:
        tower = self.clip.config["vision_cfg"]
        resnet = isinstance(tower["layers"], list)
        most = 1 if resnet else tower["layers"]
        if self.settings.clip_tokens > most:
            raise UsageError(f"--clip-tokens can be at most {most} for {self.clip.name}.")
        if resnet:
            return (16 * tower["width"], 14, 14)
        return ((224 // tower["patch_size"]) ** 2 + 1, tower["width"])

    def record(self, layer: LayerName) -> dict[str, Any]:
        """Every setting that affects a layer's values. This finds the weights, or says why it cannot."""
        settings = self.settings
        if layer.kind == "motion":
            own = self._motion
        elif layer.kind == "appearance":
            own = self._backbone(self.dino) | {"storage": settings.storage}
        elif layer.kind == "clip":
            own = self._backbone(self.clip) | {"prompts": list(PROMPTS)}
        else:
            own = self._backbone(self.clip) | {"blocks": settings.clip_tokens, "config": self.clip.config}
        view = {"view": layer.view, "flips": self.flippable} if layer.view else {}
        return own | {"decoder": settings.decoder, "fps": self.fps} | view

    def _backbone(self, checkpoint: Checkpoint) -> dict[str, Any]:
        file = {"file": checkpoint.files[-1]} if checkpoint.flag == "--clip-weights" else {}
        return {
            "model": checkpoint.name,
            **file,
            "weights": checkpoint.digest,
            "precision": self.settings.precision,
        }

    @cached_property
    def _motion(self) -> dict[str, Any]:
        settings = self.settings
        points = {"points": settings.points, "sampling": settings.sampling}
        if settings.tracks_from:
            if not settings.tracks_from.is_dir():
                raise FsarError(f"There is no folder {settings.tracks_from}. Check --tracks-from.")
            return {"tracker": "published", "folder": str(settings.tracks_from), **points}
        record: dict[str, Any] = {"tracker": settings.tracker}
        if weights := find_weights(settings.tracker, settings.tracker_weights):
            record |= {"file": str(weights)} if settings.tracker_weights else {}
            record |= {"weights": weights_digest(weights), "precision": settings.tracker_precision}
        if settings.clusters_patches:
            points |= {name: getattr(settings, name) for name in ("clusters", "clustering", "seeding")}
            points["patch_weights"] = self.dino.digest
        return record | points


def settings_of(layers: Mapping[str, Mapping[str, Any]], base: FeatureSettings) -> FeatureSettings:
    """The settings that make the recorded `layers` (by kind) again; `base` gives what they leave open."""
    found: dict[str, Any] = {}
    if appearance := layers.get("appearance"):
        found |= {"dino": appearance["model"], "storage": appearance.get("storage")}
    if clip := layers.get("clip") or layers.get("tokens"):
        found |= {"clip": clip["model"], "clip_weights": clip.get("file")}
        found["clip_tokens"] = layers.get("tokens", {}).get("blocks")
    if motion := layers.get("motion"):
        found |= {
            name: motion.get(name) for name in ("points", "sampling", "clusters", "clustering", "seeding")
        }
        if motion["tracker"] == "published":
            found["tracks_from"] = Path(motion["folder"])
        else:
            found |= {"tracker": motion["tracker"], "tracker_weights": motion.get("file")}
            found["tracker_precision"] = motion.get("precision")
    found["decoder"] = next((layer.get("decoder") for layer in layers.values()), None)
    return FeatureSettings(**vars(base) | {key: value for key, value in found.items() if value is not None})
