"""Decoded clips in, the cache's arrays out. Each model is loaded once, when it is first needed."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fsar.errors import FsarError, VideoError
from fsar.hardware import pick_precision
from fsar.pipeline.encoders.base import Encoder
from fsar.pipeline.feature_spec import FeatureSpec
from fsar.pipeline.points.clustering import cluster_patches
from fsar.pipeline.points.sampling import Points, grid_points, semantic_points
from fsar.pipeline.trackers import Tracker, Tracks
from fsar.pipeline.transfers import Download, Transfers
from fsar.pipeline.video.clip import DecodedClip
from fsar.pipeline.views import View
from fsar.stores.chunks import all_finite
from fsar.stores.int8 import quantise
from fsar.stores.listing import Source
from fsar.stores.schema import LayerName

Arrays = dict[str, NDArray[Any]]

_Model = TypeVar("_Model")


@dataclass(kw_only=True)
class DecodedRequest:
    id: str
    source: Source
    clip: DecodedClip
    layers: Sequence[LayerName]
    """What to compute, without variants."""
    patches: NDArray[np.float16] | None = None
    """The video's patches where a cache has them in float16, which spares their encoder."""


@dataclass(eq=False)
class _Work:
    request: DecodedRequest
    views: dict[int, View]
    results: dict[LayerName, dict[str, Download]] = field(default_factory=dict)
    clusters: Download | None = None
    tracked: tuple[Points, Tracks] | None = None

    def wants(self, kind: str) -> bool:
        return any(layer.kind == kind for layer in self.request.layers)


class Extractor:
    def __init__(self, spec: FeatureSpec, device: torch.device) -> None:
        self.spec, self.device = spec, device
        self._settings = spec.settings
        self._dtype = getattr(torch, spec.settings.precision or pick_precision(device))
        self._transfers = Transfers(device)
        self._arrays = cache(spec.arrays)
        self._loaded: dict[object, Any] = {}
        self._loading = threading.Lock()

    def encoder(self, kind: str) -> Encoder:
        """The loaded encoder that fills a kind of layer."""
        encoder_type = type(self.spec.encoders[kind])

        def load() -> Encoder:
            encoder = encoder_type(self._settings)
            encoder.load(*self._place(encoder))
            return encoder

        return self._once(encoder_type, load)

    def _place(self, encoder: Encoder) -> tuple[torch.device, torch.dtype]:
        return (torch.device("cpu"), torch.float32) if encoder.all_frames else (self.device, self._dtype)

    @property
    def tracker(self) -> Tracker:
        kind, settings = self.spec.tracker_type, self._settings

        def load() -> Tracker:
            weights = kind.find_weights(settings.tracker_weights)
            return kind(
                weights,
                device=str(self.device),
                precision=settings.tracker_precision,
                **self.spec.tracker_options,
            )

        return self._once(kind, load)

    def _once(self, key: object, load: Callable[[], _Model]) -> _Model:
        with self._loading:
            if key not in self._loaded:
                self._loaded[key] = load()
        return cast(_Model, self._loaded[key])

    @torch.inference_mode()
    def constant(self, name: str, classes: Sequence[str]) -> NDArray[Any]:
        """`text` for the classes that these words describe, or CLIP's `tail`."""
        return self.encoder("clip").constant(name, classes).cpu().numpy()

    @torch.inference_mode()
    def start(self, requests: Sequence[DecodedRequest]) -> list[Callable[[], dict[LayerName, Arrays]]]:
        """Do the device's part for a batch of videos. Several threads may, memory allowing.

        Each video's function waits for its copies and does the rest on the CPU, in any thread, and may raise
        `VideoError`. Only a tracker on the device makes this call wait for the device.
        """
        batch = [_Work(request, self._views(request)) for request in requests]
        moving = (
            [work for work in batch if work.wants("motion")] if self._settings.tracks_from is None else []
        )
        clustered = moving if self._settings.clusters_patches else []
        for view in sorted({view for work in batch for view in work.views}):
            self._embed(batch, view, clustered)
        if moving and self.tracker.on_device:
            self._track(moving)
        return [partial(self._finish, work) for work in batch]

    def _views(self, request: DecodedRequest) -> dict[int, View]:
        numbers = {0, *(layer.view for layer in request.layers)}
        return {n: View.draw(request.clip, request.id, n, flippable=self.spec.flippable) for n in numbers}

    def _embed(self, batch: list[_Work], view: int, clustered: list[_Work]) -> None:
        """Run each encoder on one view of the videos that want it, and for view 0 the clustering."""

        @cache
        def frames(work: _Work) -> Tensor:
            return self._transfers.upload(work.views[view].images(work.request.clip)).permute(0, 3, 1, 2)

        clustered = [] if view else clustered
        for kinds in dict.fromkeys(
            each.kinds() for each in self.spec.encoders.values() if not each.all_frames
        ):
            layers = {LayerName(kind, view=view) for kind in kinds}
            for_points = clustered if "appearance" in kinds else []
            unseen = {work for work in for_points if work.request.patches is None}
            wanting = [work for work in batch if work in unseen or layers & set(work.request.layers)]
            found = self._encode(kinds, [frames(work) for work in wanting]) if wanting else []
            encoded = dict(zip(wanting, found, strict=True))
            if for_points:  # ahead of the other encoders, so that the device has work while points are placed
                self._cluster(for_points, encoded)
            for work, arrays in encoded.items():
                for layer in layers & set(work.request.layers):
                    work.results[layer] = self._download(layer.kind, arrays)

    def _encode(self, kinds: Sequence[str], videos: list[Tensor]) -> list[dict[str, Tensor]]:
        """Each video's float16 arrays."""
        encoder = self.encoder(kinds[0])
        _, dtype = self._place(encoder)
        arrays = encoder.encode(torch.stack([encoder.prepare(video).to(dtype) for video in videos]))
        for name, array_spec in (each for kind in kinds for each in self._arrays(kind).items()):
            found = tuple(arrays[name].shape) if name in arrays else "nothing"
            if found != (len(videos), *array_spec.shape) and (name, kinds[0]) != ("scale", "appearance"):
                raise FsarError(
                    f"{type(encoder).__name__}.encode gave {found} as {name!r} for {len(videos)} video(s), "
                    f"but its shapes say {array_spec.shape} for each. Make the two agree."
                )
        return [{name: values[i].half() for name, values in arrays.items()} for i in range(len(videos))]

    def _download(self, kind: str, arrays: dict[str, Tensor]) -> dict[str, Download]:
        if kind == "appearance" and self._settings.storage == "int8":
            arrays = dict(zip(("patches", "scale"), quantise(arrays["patches"]), strict=True))
        return {name: self._transfers.download(arrays[name]) for name in self._arrays(kind)}

    def _cluster(self, batch: list[_Work], encoded: dict[_Work, dict[str, Tensor]]) -> None:
        """Always on the float16 patches, so that the points do not depend on how or when those are stored."""
        patches = [
            encoded[work]["patches"]
            if (cached := work.request.patches) is None
            else self._transfers.upload(cached)
            for work in batch
        ]
        found = cluster_patches(torch.stack(patches), self._settings.clusters, self._settings.clustering)
        for work, clusters in zip(batch, found, strict=True):
            work.clusters = self._transfers.download(clusters)

    def _track(self, batch: list[_Work]) -> None:
        count, seeding = self._settings.points, self._settings.seeding
        points = [
            grid_points(count) if work.clusters is None else semantic_points(work.clusters(), count, seeding)
            for work in batch
        ]
        clips = [work.request.clip for work in batch]
        queries = [each.queries(clip.cached_indices) for each, clip in zip(points, clips, strict=True)]
        tracks = self.tracker.track([clip.frames for clip in clips], queries)
        for work, tracked in zip(batch, zip(points, tracks, strict=True), strict=True):
            work.tracked = tracked

    def _finish(self, work: _Work) -> dict[LayerName, Arrays]:
        request = work.request
        results = {layer: self._result(work, layer) for layer in request.layers}
        if not all(all_finite(value) for arrays in results.values() for value in arrays.values()):
            raise VideoError(
                f"{request.source.path} gave features that are not finite. Check the weights, or try "
                "--precision float32 and --tracker-precision float32."
            )
        return results

    @torch.inference_mode()
    def _result(self, work: _Work, layer: LayerName) -> Arrays:
        if layer.kind == "motion":
            return self._motion(work, layer.view)
        if layer in work.results:
            return {name: wait() for name, wait in work.results[layer].items()}
        clip = work.request.clip
        frames = replace(work.views[layer.view], frames=np.arange(len(clip.frames))).images(clip)
        (arrays,) = self._encode([layer.kind], [torch.from_numpy(frames).permute(0, 3, 1, 2)])
        return {name: arrays[name].numpy() for name in self._arrays(layer.kind)}

    def _motion(self, work: _Work, view: int) -> Arrays:
        clip = work.request.clip
        if folder := self._settings.tracks_from:
            from fsar.pipeline.trackers.published import read_published

            # Trokens names Kinetics' tracks by the YouTube id, without the times that follow it in a file.
            names = [work.request.source.stem, *([] if "/" in work.request.id else [work.request.id])]
            files = [folder / f"{name}.pkl" for name in names]
            xy, visible, cluster = read_published(
                next(filter(Path.exists, files), files[0]),
                size=clip.size,
                points=self._settings.points,
                rows=len(clip.frames) if view else self._settings.frames,
            )
            if view:
                xy, visible = work.views[view].tracks(clip, Tracks(xy, visible))
        else:
            if work.tracked is None:
                self._track([work])
            assert work.tracked is not None
            cluster = work.tracked[0].cluster
            xy, visible = work.views[view].tracks(clip, work.tracked[1])
        return {"tracks": xy, "visible": visible, "cluster": cluster.astype(np.int16)}
