"""Compute the cache's arrays from decoded clips. Each model is loaded once, when it is first needed."""

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fsar.errors import FsarError, UsageError, VideoError
from fsar.hardware import pick_precision
from fsar.pipeline.encoders.base import Encoder
from fsar.pipeline.feature_spec import FeatureSpec
from fsar.pipeline.points.clustering import cluster_patches
from fsar.pipeline.points.sampling import Points, grid_points, semantic_points
from fsar.pipeline.trackers import Tracker, Tracks
from fsar.pipeline.transfers import Download, Transfers
from fsar.pipeline.video.clip import DecodedClip
from fsar.pipeline.video.shared import SharedFrame, WindowClip, compute_once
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
    """The layers to compute, named without their variants."""
    patches: NDArray[np.float16] | None = None
    """The video's float16 patches if they are cached already, so that their encoder need not run again."""


@dataclass(eq=False)
class _VideoState:
    """One video's request, and its results so far."""

    request: DecodedRequest
    views: dict[int, View]
    results: dict[LayerName, dict[str, Download]] = field(default_factory=dict)
    clusters: Download | None = None
    tracked: tuple[Points, Tracks] | None = None

    def wants(self, kind: str) -> bool:
        return any(layer.kind == kind for layer in self.request.layers)


def _windows(batch: Sequence[_VideoState]) -> list[WindowClip]:
    """A batch holds only windows of a recording, which have no augmented views, or else no windows."""
    return [clip for video in batch if isinstance(clip := video.request.clip, WindowClip)]


class Extractor:
    def __init__(self, spec: FeatureSpec, device: torch.device) -> None:
        self.spec, self.device = spec, device
        self._settings = spec.settings
        precision = spec.settings.precision or pick_precision(device)
        if precision == "int8" and device.type != "cpu":
            raise UsageError("Features in int8 are computed only on a CPU. Give --device cpu.")
        self._dtype = torch.bfloat16 if precision == "bfloat16" else torch.float32
        self._transfers = Transfers(device)
        self._arrays = cache(spec.arrays)
        self._loaded: dict[object, Any] = {}
        self._loading = threading.Lock()

    def encoder(self, kind: str) -> Encoder:
        """The loaded encoder that fills a kind of layer."""
        encoder_type = type(self.spec.encoders[kind])

        def load() -> Encoder:
            encoder = encoder_type(self._settings)
            encoder.load(*self._device_and_dtype(encoder))
            return encoder

        return self._load_once(encoder_type, load)

    def _device_and_dtype(self, encoder: Encoder) -> tuple[torch.device, torch.dtype]:
        return (torch.device("cpu"), torch.float32) if encoder.all_frames else (self.device, self._dtype)

    @property
    def tracker(self) -> Tracker:
        tracker_type, settings = self.spec.tracker_type, self._settings

        def load() -> Tracker:
            weights = tracker_type.find_weights(settings.tracker_weights)
            return tracker_type(
                weights,
                device=str(self.device),
                precision=settings.tracker_precision,
                **self.spec.tracker_options,
            )

        return self._load_once(tracker_type, load)

    def _load_once(self, key: object, load: Callable[[], _Model]) -> _Model:
        with self._loading:
            if key not in self._loaded:
                self._loaded[key] = load()
        return cast(_Model, self._loaded[key])

    @torch.inference_mode()
    def constant(self, name: str, classes: Sequence[str]) -> NDArray[Any]:
        """Compute the class names' embeddings (`text`), or the weights of CLIP's last blocks (`tail`)."""
        return self.encoder("clip").constant(name, classes).cpu().numpy()

    @torch.inference_mode()
    def start(self, requests: Sequence[DecodedRequest]) -> list[Callable[[], dict[LayerName, Arrays]]]:
        """Run the models on a batch of videos. Several threads may call this at once, if memory allows.

        Return a function for each video, which waits for its results to be copied from the device and does
        the remaining CPU work. It can run in any thread, and may raise `VideoError`. `start` itself waits
        for the device only if the tracker runs there.
        """
        batch = [_VideoState(request, self._views(request)) for request in requests]
        to_track = (
            [video for video in batch if video.wants("motion")] if self._settings.tracks_from is None else []
        )
        to_cluster = to_track if self._settings.clusters_patches else []
        for view in sorted({view for video in batch for view in video.views}):
            self._embed(batch, view, to_cluster)
        if to_track and self.tracker.on_device:
            self._track(to_track)
        return [partial(self._finish, video) for video in batch]

    def _views(self, request: DecodedRequest) -> dict[int, View]:
        numbers = {0, *(layer.view for layer in request.layers)}
        return {n: View.draw(request.clip, request.id, n, flippable=self.spec.flippable) for n in numbers}

    def _embed(self, batch: list[_VideoState], view: int, to_cluster: list[_VideoState]) -> None:
        """Run each encoder on one view of the videos that need it. For view 0, also cluster the patches."""

        @cache
        def frames(video: _VideoState) -> Tensor:
            return self._transfers.upload(video.views[view].images(video.request.clip)).permute(0, 3, 1, 2)

        to_cluster = [] if view else to_cluster
        for kinds in dict.fromkeys(
            each.kinds() for each in self.spec.encoders.values() if not each.all_frames
        ):
            layers = {LayerName(kind, view=view) for kind in kinds}
            for_points = to_cluster if "appearance" in kinds else []
            without_patches = {video for video in for_points if video.request.patches is None}
            to_encode = [
                video for video in batch if video in without_patches or layers & set(video.request.layers)
            ]
            if (windows := _windows(to_encode)) and self.spec.encoders[kinds[0]].per_frame:
                found = self._encode_shared_frames(kinds, windows)
            else:
                found = self._encode(kinds, [frames(video) for video in to_encode]) if to_encode else []
            encoded = dict(zip(to_encode, found, strict=True))
            if for_points:  # first, so that the other encoders run while the CPU samples the points
                self._cluster(for_points, encoded)
            for video, arrays in encoded.items():
                for layer in layers & set(video.request.layers):
                    video.results[layer] = self._download(layer.kind, arrays)

    def _encode_shared_frames(self, kinds: Sequence[str], clips: list[WindowClip]) -> list[dict[str, Tensor]]:
        """Like `_encode`, but a frame that an earlier window has embedded is not embedded again."""
        encoder = self.encoder(kinds[0])

        def encode(frames: list[SharedFrame]) -> list[dict[str, Tensor]]:
            pixels = self._transfers.upload(np.stack([frame.pixels for frame in frames])).permute(0, 3, 1, 2)
            arrays = encoder.encode(encoder.prepare(pixels).to(self._dtype)[None])
            return [{name: arrays[name][0, i].half() for name in arrays} for i in range(len(frames))]

        compute_once([frame for clip in clips for frame in clip.embedded], kinds, encode)
        found = [compute_once(clip.embedded, kinds, encode) for clip in clips]
        return [
            {name: torch.stack([each[name] for each in frames]) for name in frames[0]} for frames in found
        ]

    def _encode(self, kinds: Sequence[str], videos: Sequence[Tensor | WindowClip]) -> list[dict[str, Tensor]]:
        """Run one encoder, and return each video's arrays in float16."""
        encoder = self.encoder(kinds[0])
        _, dtype = self._device_and_dtype(encoder)
        # The encoders share the frames, so each gets a copy that it may change.
        prepared = (
            encoder.prepare(each.clone()) if isinstance(each, Tensor) else encoder.prepare_window(each)
            for each in videos
        )
        given = encoder.encode(torch.stack([each.to(dtype) for each in prepared]))
        arrays = {key: torch.as_tensor(given[key]) for key in given} if isinstance(given, Mapping) else {}
        for name, array_spec in (each for kind in kinds for each in self._arrays(kind).items()):
            found = tuple(arrays[name].shape) if name in arrays else "nothing"
            if found != (len(videos), *array_spec.shape) and (name, kinds[0]) != ("scale", "appearance"):
                raise FsarError(
                    f"{type(encoder).__name__}.encode gave {found} as {name!r} for {len(videos)} video(s), "
                    f"but its shapes say {array_spec.shape} for each. Return a dict that agrees with them."
                )
        return [{name: values[i].half() for name, values in arrays.items()} for i in range(len(videos))]

    def _download(self, kind: str, arrays: dict[str, Tensor]) -> dict[str, Download]:
        if kind == "appearance" and self._settings.storage == "int8":
            arrays = dict(zip(("patches", "scale"), quantise(arrays["patches"]), strict=True))
        return {name: self._transfers.download(arrays[name]) for name in self._arrays(kind)}

    def _cluster(self, batch: list[_VideoState], encoded: dict[_VideoState, dict[str, Tensor]]) -> None:
        """Cluster the float16 patches, so that the points do not depend on how the patches are stored."""
        patches = [
            encoded[video]["patches"]
            if (cached := video.request.patches) is None
            else self._transfers.upload(cached)
            for video in batch
        ]
        found = cluster_patches(torch.stack(patches), self._settings.clusters, self._settings.clustering)
        for video, clusters in zip(batch, found, strict=True):
            video.clusters = self._transfers.download(clusters)

    def _track(self, batch: list[_VideoState]) -> None:
        count, seeding = self._settings.points, self._settings.seeding
        points = [
            grid_points(count)
            if video.clusters is None
            else semantic_points(video.clusters(), count, seeding)
            for video in batch
        ]
        clips = [video.request.clip for video in batch]
        queries = [each.queries(clip.cached_indices) for each, clip in zip(points, clips, strict=True)]
        if windows := _windows(batch):
            tracks = self.tracker.track_windows(windows, queries)
        else:
            tracks = self.tracker.track([clip.frames for clip in clips], queries)
        for video, tracked in zip(batch, zip(points, tracks, strict=True), strict=True):
            video.tracked = tracked

    def _finish(self, video: _VideoState) -> dict[LayerName, Arrays]:
        request = video.request
        results = {layer: self._result(video, layer) for layer in request.layers}
        if not all(all_finite(value) for arrays in results.values() for value in arrays.values()):
            raise VideoError(
                f"{request.source.path} gave features that are not finite. Check the weights, or try "
                "--precision float32 and --tracker-precision float32."
            )
        return results

    @torch.inference_mode()
    def _result(self, video: _VideoState, layer: LayerName) -> Arrays:
        if layer.kind == "motion":
            return self._motion(video, layer.view)
        if layer in video.results:
            return {name: wait() for name, wait in video.results[layer].items()}
        clip = video.request.clip
        view = replace(video.views[layer.view], frames=np.arange(len(clip.frames)))
        (arrays,) = self._encode(
            [layer.kind], _windows([video]) or [torch.from_numpy(view.images(clip)).permute(0, 3, 1, 2)]
        )
        return {name: arrays[name].numpy() for name in self._arrays(layer.kind)}

    def _motion(self, video: _VideoState, view: int) -> Arrays:
        clip = video.request.clip
        if folder := self._settings.tracks_from:
            from fsar.pipeline.trackers.published import read_published

            # Trokens names Kinetics' tracks by the YouTube id, without the times that follow it in a file.
            names = [video.request.source.stem, *([] if "/" in video.request.id else [video.request.id])]
            files = [folder / f"{name}.pkl" for name in names]
            xy, visible, cluster, seed_frame = read_published(
                next(filter(Path.exists, files), files[0]),
                size=clip.size,
                points=self._settings.points,
                rows=len(clip.frames) if view else self._settings.frames,
            )
            if view:
                xy, visible = video.views[view].tracks(clip, Tracks(xy, visible))
                seed_frame = np.searchsorted(video.views[view].frames, seed_frame)
        else:
            if video.tracked is None:
                self._track([video])
            assert video.tracked is not None
            points, tracks = video.tracked
            cluster = points.cluster
            xy, visible = video.views[view].tracks(clip, tracks)
            seed_frame = np.searchsorted(video.views[view].frames, clip.cached_indices[points.frame])
        return {
            "tracks": xy,
            "visible": visible,
            "cluster": cluster.astype(np.int16),
            "seed_frame": seed_frame.astype(np.int16),
        }
