"""Describe each layer of the cache for given settings: its arrays, and the settings that it records."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fsar.code_hash import code_hash
from fsar.errors import FsarError, UsageError
from fsar.pipeline.encoders import ENCODERS
from fsar.pipeline.settings import FeatureSettings
from fsar.pipeline.trackers import TRACKERS, Tracker
from fsar.plugins import find_class, require_methods
from fsar.stores.schema import IMPLIED, ArraySpec, LayerName, is_array_name, is_kind, patch_source

if TYPE_CHECKING:
    from fsar.pipeline.encoders.base import Encoder


@dataclass(frozen=True, kw_only=True)
class FeatureSpec:
    """The feature settings, and the properties of the data set that also affect the features."""

    settings: FeatureSettings
    fps: float = 10.0
    flippable: bool = False
    encoder_types: tuple[type["Encoder"], ...] = ()
    tracker_type: type[Tracker] = Tracker  # type: ignore[type-abstract]
    """Both types follow from the settings. They are fields so that users' classes are sent to Ray workers."""

    def __post_init__(self) -> None:
        if not self.encoder_types:
            object.__setattr__(self, "encoder_types", _encoder_types(self.settings))
            tracker = find_class(self.settings.tracker, TRACKERS, self.tracker_type, "--tracker")
            require_methods(tracker, Tracker, ["track"])
            object.__setattr__(self, "tracker_type", tracker)

    @cached_property
    def encoders(self) -> dict[str, "Encoder"]:
        """The encoder that fills each kind of layer. None of them is loaded."""
        made = [each(self.settings) for each in self.encoder_types]
        encoders = {kind: each for each in made for kind in each.kinds()}
        if self.settings.clip_tokens and "tokens" not in encoders:
            raise UsageError("--clip-tokens needs the CLIP encoder, and another has taken its place.")
        return encoders

    @property
    def tracker_options(self) -> dict[str, Any]:
        """What the tracker is built with, besides its weights, device and precision."""
        return {"version": self.settings.tracker_version or 2} if self.settings.tracker == "flow" else {}

    def layers(self) -> list[LayerName]:
        kinds = dict.fromkeys(["appearance", "motion", *self.encoders])
        return [
            LayerName(kind, view=view) for view in range((self.settings.views or 0) + 1) for kind in kinds
        ]

    def arrays(self, kind: str) -> dict[str, ArraySpec]:
        """Return the shape and type of one video's arrays in a layer. No weights are downloaded for this."""
        frames, points = self.settings.frames, self.settings.points
        if kind == "motion":
            return {
                "tracks": ArraySpec((frames, points, 2), "float32"),
                "visible": ArraySpec((frames, points), "bool"),
                "cluster": ArraySpec((points,), "int16"),
                "seed_frame": ArraySpec((points,), "int16"),
            }
        encoder = self.encoders[kind]
        shapes = encoder.layer_shapes(kind)
        if not shapes or not all(is_array_name(name) and min(shapes[name], default=0) > 0 for name in shapes):
            raise UsageError(
                f"{type(encoder).__name__}.shapes() gave {shapes}. Give each array a name of letters, digits "
                "and _, and a shape with at least one axis."
            )
        if kind == "appearance" and [*shapes, len(shapes.get("patches", ()))] != ["patches", 4]:
            raise UsageError(
                "An `appearance` encoder gives one array: patches (frames, rows, columns, width)."
            )
        if kind == "appearance" and self.settings.storage == "int8":
            shape = shapes["patches"]
            return {"patches": ArraySpec(shape, "int8"), "scale": ArraySpec((*shape[:-1], 1), "float16")}
        return {name: ArraySpec(shape, "float16") for name, shape in shapes.items()}

    def record(self, layer: LayerName) -> dict[str, Any]:
        """Return every setting that affects a layer's values. Raise an error if the weights are missing."""
        settings = self.settings
        if layer.kind == "motion":
            own = self._motion_record
        else:
            encoder = self.encoders[layer.kind]
            own = _user_class_record("encoder", type(encoder)) | encoder.layer_record(layer.kind)
            own |= {} if encoder.all_frames else {"precision": settings.precision}
            own |= {"storage": settings.storage} if layer.kind == "appearance" else {}
        view = {"view": layer.view, "flips": self.flippable} if layer.view else {}
        frames = None if layer.kind == "dense" else settings.frames  # it has every tracked frame
        record = own | {"frames": frames, "decoder": settings.decoder, "fps": self.fps} | view
        try:
            return dict(json.loads(json.dumps(record, allow_nan=False)))  # as the index will give it back
        except (TypeError, ValueError) as error:
            raise UsageError(
                f"The record of the {layer.kind} encoder must be plain JSON ({error})."
            ) from error

    @cached_property
    def _motion_record(self) -> dict[str, Any]:
        from fsar.pipeline.encoders.checkpoint import weights_digest

        settings = self.settings
        points = {"points": settings.points, "sampling": settings.sampling}
        if settings.tracks_from:
            if not settings.tracks_from.is_dir():
                raise FsarError(f"There is no folder {settings.tracks_from}. Check --tracks-from.")
            return {"tracker": "published", "folder": str(settings.tracks_from), **points}
        record: dict[str, Any] = {"tracker": settings.tracker} | _user_class_record(
            "tracker", self.tracker_type
        )
        record |= {f"tracker_{key}": value for key, value in self.tracker_options.items()}
        if weights := self.tracker_type.find_weights(settings.tracker_weights):
            record |= {"file": str(weights)} if settings.tracker_weights else {}
            record |= {"weights": weights_digest(weights), "precision": settings.tracker_precision}
        if settings.clusters_patches:
            patches = self.record(LayerName("appearance"))
            points |= {name: getattr(settings, name) for name in ("clusters", "clustering", "seeding")}
            points |= {"patch_weights": patch_source(patches), "patch_precision": settings.precision}
        return record | points


def _encoder_types(settings: FeatureSettings) -> tuple[type["Encoder"], ...]:
    """Return one encoder class for each kind. An `--encoder` replaces an earlier one of the same kind."""
    from fsar.pipeline.encoders.base import Encoder

    defaults = [
        each for name in ENCODERS if (each := find_class(name, ENCODERS, Encoder, "")).is_default(settings)
    ]
    named = [find_class(name, ENCODERS, Encoder, "--encoder") for name in settings.encoder]
    for each in named:
        kind = getattr(each, "kind", "")
        require_methods(each, Encoder, ["prepare", "encode", *(["constant"] if kind == "clip" else [])])
        if not is_kind(kind) or kind in ("motion", "tokens"):
            raise UsageError(
                f"Give {each.__name__} a `kind`, the name of its layer in small letters, such as 'depth'. "
                "It cannot be motion, tokens, index, journal, lock or staged."
            )
    return tuple({each.kind: each for each in (*defaults, *named)}.values())


def _user_class_record(role: str, cls: type) -> dict[str, str]:
    """Record the hash of a user's class. Its name is only for messages, and is never imported."""
    return {role: cls.__name__, "code": code} if (code := code_hash(cls)) else {}


def settings_of(layers: Mapping[str, Mapping[str, Any]], base: FeatureSettings) -> FeatureSettings:
    """Return the settings that reproduce the recorded `layers`, which are keyed by kind.

    `base` gives the settings that they do not record, and a user's own encoders and tracker.
    """
    layers = {kind: {**IMPLIED, **layer} for kind, layer in layers.items()}
    built_in = {kind: layer for kind, layer in layers.items() if "encoder" not in layer}
    found: dict[str, Any] = {"storage": layers.get("appearance", {}).get("storage")}
    found |= {"dino": built_in.get("appearance", {}).get("model")}
    found |= {"video_model": built_in.get("video", {}).get("model")}
    if clip := built_in.get("clip") or built_in.get("tokens"):
        found |= {"clip": clip["model"], "clip_weights": clip.get("file"), "clip_crop": clip["crop"]}
        found |= {"prompt": clip.get("prompts"), "clip_tokens": layers.get("tokens", {}).get("blocks")}
    if motion := layers.get("motion"):
        found |= {
            name: motion.get(name) for name in ("points", "sampling", "clusters", "clustering", "seeding")
        }
        if motion["tracker"] == "published":
            found["tracks_from"] = Path(motion["folder"])
        else:
            found |= {"tracker_weights": motion.get("file"), "tracker_precision": motion.get("precision")}
            found["tracker_version"] = motion["tracker_version"] if motion["tracker"] == "flow" else None
            found["tracker"] = motion["tracker"] if motion["tracker"] in TRACKERS else None
    for layer in layers.values():
        found |= {"decoder": layer.get("decoder"), "frames": layer["frames"] or found.get("frames")}
    return FeatureSettings(**vars(base) | {key: value for key, value in found.items() if value is not None})
