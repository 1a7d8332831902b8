"""Compute features without writing a cache, with the same code and models as `fsar extract`."""

from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from copy import copy
from dataclasses import replace
from itertools import islice
from typing import Any, TypeVar

import torch
from numpy.typing import NDArray

from fsar.errors import FsarError, UsageError, VideoError
from fsar.hardware import pick_precision
from fsar.jobs.extract.batch_runner import BatchRunner, VideoFeatures, VideoRequest
from fsar.jobs.predict.weight_paths import Layers
from fsar.pipeline.extractor import Extractor
from fsar.pipeline.feature_spec import FeatureSpec, settings_of
from fsar.pipeline.settings import DEFAULT_PROMPTS, FeatureSettings
from fsar.pipeline.video.decode import require_decoder
from fsar.stores import schema
from fsar.stores.listing import Source
from fsar.stores.schema import LayerName
from fsar.train.data.layer_choice import kind_of, stored_name
from fsar.train.heads.base import Inputs
from fsar.train.runs import Run
from fsar.train.settings.parsing import check_name

_T = TypeVar("_T")


def batched(items: Iterable[_T], size: int) -> Iterator[list[_T]]:
    rest = iter(items)
    while batch := list(islice(rest, size)):
        yield batch


class VideoFeatureExtractor:
    """Computes the given kinds of layer. Each model is loaded when it is first needed, and stays loaded."""

    def __init__(self, spec: FeatureSpec, kinds: Iterable[str], device: torch.device) -> None:
        settings = spec.settings
        require_decoder(settings.decoder)
        precision = settings.precision or pick_precision(device)
        self.spec = replace(spec, settings=replace(settings, precision=precision, storage="float16"))
        for kind in set(kinds := list(kinds)) - {layer.kind for layer in spec.layers()}:
            flag = "--video-model" if kind == "video" else "--encoder"
            raise UsageError(f"The head reads a layer {kind}, which no encoder fills. Name one with {flag}.")
        self.records = {kind: self.spec.record(LayerName(kind)) for kind in sorted(set(kinds))}
        self.extractor = Extractor(self.spec, device)

    @classmethod
    def of_run(cls, run: Run, changes: Mapping[str, Any], device: torch.device) -> "VideoFeatureExtractor":
        """Compute the features that a run was trained on. `changes` may give new paths of the weights."""
        if run.layers.get("motion", {}).get("tracker") == "published":
            raise FsarError(
                f"The run {run.path} was trained on published tracks, and new videos have none. Train a run "
                "on a cache extracted without --tracks-from, or leave the run out."
            )
        return cls.of_layers(run.layers, changes, device, f"The run {run.path}", "trained on")

    @classmethod
    def of_layers(
        cls, layers: Layers, changes: Mapping[str, Any], device: torch.device, owner: object, made: str
    ) -> "VideoFeatureExtractor":
        """Compute the features that `layers` record. Messages say that the `owner` was `made` them."""
        # int8 and float32 are used again. For bfloat16 the hardware chooses, since many CPUs are slow in it.
        used = {layers.get(kind, {}).get("precision") for kind in ("appearance", "clip")}
        kept = "int8" if "int8" in used else "float32" if "float32" in used else None
        base = FeatureSettings.preset("lite", precision=kept)
        spec = FeatureSpec(
            settings=replace(settings_of(layers, base), **changes),
            fps=next(iter(layers.values())).get("fps", FeatureSpec.fps),
        )
        try:
            features = cls(spec, layers, device)
        except FsarError as error:
            raise FsarError(f"{owner} needs the models that it was {made}. {error}") from error
        for kind, record in features.records.items():
            if difference := schema.layer_differences(schema.features(record), schema.features(layers[kind])):
                raise FsarError(
                    f"{owner} was {made} other weights or settings than these: in the {kind} layer, "
                    f"{difference}. Name the weights that it was {made} (--dino, --clip, --clip-weights, "
                    "--video-model, --encoder, --tracker, --tracker-weights), or make it again."
                )
        return features

    def inputs(self, arrays: Iterable[str]) -> Inputs:
        """Return the `Inputs` from which to build an untrained head that reads these arrays."""
        shapes = {}
        for name in (name for name in arrays if name != "text"):
            specs = self.spec.arrays(kind_of(name))
            check_name(stored_name(name), specs, f"an array of the layer {kind_of(name)}")
            shapes[name] = specs[stored_name(name)].shape
        return Inputs(shapes=shapes, layers=self.records, train_classes=0)

    def text(self, prompts: Sequence[str]) -> NDArray[Any]:
        """Return the text embeddings (classes, P, D) of the class names, in P templates each."""
        return self.extractor.constant("text", prompts)

    def text_in_first_prompt(self, names: Sequence[str]) -> NDArray[Any]:
        """Embed many names quickly, in one template, and in bfloat16 if frames are: float16 (names, D)."""
        settings, encoder = self.spec.settings, copy(self.extractor.encoder("clip"))
        encoder.settings = replace(settings, prompt=(settings.prompt or DEFAULT_PROMPTS)[:1])
        with (
            torch.inference_mode(),
            torch.autocast(self.extractor.device.type, torch.bfloat16, settings.precision == "bfloat16"),
        ):
            return encoder.constant("text", names)[:, 0].half().cpu().numpy()

    def extract(self, sources: Iterable[Source], count: int) -> Generator[VideoFeatures | VideoError]:
        """Yield the features or the error of each of `count` sources, in order. Few are kept in memory."""
        layers = tuple(map(LayerName, self.records))
        with closing(BatchRunner(self.extractor, videos=count)) as runner:
            yield from runner.extract(
                VideoRequest(id=source.path, source=source, layers=layers) for source in sources
            )
