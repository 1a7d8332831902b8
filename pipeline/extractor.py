"""Decoded clips in, the cache's arrays out. Each model is loaded once, when it is first needed."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fsar.errors import VideoError
from fsar.hardware import pick_precision
from fsar.pipeline import backbones
from fsar.pipeline.clustering import cluster_patches
from fsar.pipeline.layers import Recipe
from fsar.pipeline.points import Points, grid_points, semantic_points
from fsar.pipeline.trackers import Tracker, Tracks, load_tracker
from fsar.pipeline.transfers import Download, Transfers
from fsar.pipeline.video.clip import Clip
from fsar.pipeline.views import View
from fsar.stores.chunks import all_finite
from fsar.stores.int8 import quantise
from fsar.stores.listing import Source
from fsar.stores.schema import FRAMES, LayerName

Arrays = dict[str, NDArray[Any]]

_Model = TypeVar("_Model")


@dataclass(kw_only=True)
class Request:
    id: str
    source: Source
    clip: Clip
    layers: Sequence[LayerName]
    """What to compute, without variants."""
    appearance: Arrays | None = None
    """The video's appearance layer where a cache has it already, which spares DINOv2."""


@dataclass(eq=False)
class _Work:
    request: Request
    views: dict[int, View]
    results: dict[LayerName, dict[str, Download]] = field(default_factory=dict)
    clusters: Download | None = None
    tracked: tuple[Points, Tracks] | None = None

    def wants(self, kind: str) -> bool:
        return any(layer.kind == kind for layer in self.request.layers)


class Extractor:
    def __init__(self, recipe: Recipe, device: torch.device) -> None:
        self.recipe, self.device = recipe, device
        self._settings = recipe.settings
        self._precision = recipe.settings.precision or pick_precision(device)
        self._transfers = Transfers(device)
        self._loaded: dict[str, Any] = {}
        self._loading = threading.Lock()

    @property
    def dino(self) -> backbones.Dino:
        return self._once("dino", lambda: backbones.Dino(self.recipe.dino, self.device, self._precision))

    @property
    def clip(self) -> backbones.Clip:
        blocks = self._settings.clip_tokens
        return self._once(
            "clip", lambda: backbones.Clip(self.recipe.clip, self.device, self._precision, blocks)
        )

    @property
    def tracker(self) -> Tracker:
        settings = self._settings
        return self._once(
            "tracker",
            lambda: load_tracker(
                settings.tracker,
                device=str(self.device),
                weights=settings.tracker_weights,
                precision=settings.tracker_precision,
            ),
        )

    def _once(self, name: str, load: Callable[[], _Model]) -> _Model:
        with self._loading:
            if name not in self._loaded:
                self._loaded[name] = load()
        return cast(_Model, self._loaded[name])

    @torch.inference_mode()
    def constant(self, name: str, prompts: Sequence[str]) -> NDArray[Any]:
        """`text` for the classes with these prompts, or CLIP's `tail`."""
        return (self.clip.text(prompts) if name == "text" else self.clip.tail()).cpu().numpy()

    @torch.inference_mode()
    def start(self, requests: Sequence[Request]) -> list[Callable[[], dict[LayerName, Arrays]]]:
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

    def _views(self, request: Request) -> dict[int, View]:
        numbers = {0, *(layer.view for layer in request.layers)}
        return {n: View.draw(request.clip, request.id, n, flippable=self.recipe.flippable) for n in numbers}

    def _embed(self, batch: list[_Work], view: int, clustered: list[_Work]) -> None:
        """Run both backbones on one view of the videos that want it, and for view 0 the clustering."""
        appearance, frames, tokens = (LayerName(kind, view=view) for kind in ("appearance", "clip", "tokens"))
        clustered = [] if view else clustered
        unseen = [work for work in clustered if work.request.appearance is None]
        for_dino = [work for work in batch if appearance in work.request.layers or work in unseen]
        for_clip = [work for work in batch if {frames, tokens} & set(work.request.layers)]
        uploaded = {
            work: self._transfers.upload(work.views[view].pictures(work.request.clip)).permute(0, 3, 1, 2)
            for work in {*for_dino, *for_clip}
        }
        fresh: dict[_Work, dict[str, Tensor]] = {}
        if for_dino:
            patches = self.dino(torch.cat([self.dino.fit(uploaded[work]) for work in for_dino]))
            stored = quantise(patches) if self._settings.storage == "int8" else (patches,)
            fresh = _by_video(for_dino, dict(zip(("patches", "scale"), stored, strict=False)))
        if clustered:  # ahead of CLIP, so that the device has work while the CPU places the points
            self._cluster(clustered, fresh)
        self._keep(appearance, fresh)
        if for_clip:
            embedded, ahead = self.clip(torch.cat([self.clip.fit(uploaded[work]) for work in for_clip]))
            self._keep(frames, _by_video(for_clip, {"frames": embedded}))
            self._keep(tokens, {} if ahead is None else _by_video(for_clip, {"tokens": ahead}))

    def _keep(self, layer: LayerName, found: dict[_Work, dict[str, Tensor]]) -> None:
        for work, arrays in found.items():
            if layer in work.request.layers:
                work.results[layer] = {name: self._transfers.download(each) for name, each in arrays.items()}

    def _cluster(self, batch: list[_Work], fresh: dict[_Work, dict[str, Tensor]]) -> None:
        """Cluster the patches as they are stored, so that `--redo motion` finds the same points again."""
        patches = []
        for work in batch:
            cached = work.request.appearance or {}
            stored = {name: self._transfers.upload(each) for name, each in cached.items()} or fresh[work]
            patches.append(stored["patches"] * stored["scale"] if "scale" in stored else stored["patches"])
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
        queries = [each.queries(clip.keyframes) for each, clip in zip(points, clips, strict=True)]
        tracks = self.tracker.track([clip.frames for clip in clips], queries)
        for work, tracked in zip(batch, zip(points, tracks, strict=True), strict=True):
            work.tracked = tracked

    def _finish(self, work: _Work) -> dict[LayerName, Arrays]:
        request = work.request
        results = {
            layer: self._motion(work, layer.view)
            if layer.kind == "motion"
            else {name: wait() for name, wait in work.results[layer].items()}
            for layer in request.layers
        }
        if not all(all_finite(value) for arrays in results.values() for value in arrays.values()):
            raise VideoError(
                f"{request.source.path} gave features that are not finite. Check the weights, or try "
                "--precision float32 and --tracker-precision float32."
            )
        return results

    def _motion(self, work: _Work, view: int) -> Arrays:
        clip = work.request.clip
        if folder := self._settings.tracks_from:
            from fsar.pipeline.trackers.published import read_published

            xy, visible, cluster = read_published(
                folder / f"{work.request.source.stem}.pkl",
                size=clip.size,
                points=self._settings.points,
                rows=len(clip.frames) if view else FRAMES,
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


def _by_video(batch: list[_Work], arrays: dict[str, Tensor]) -> dict[_Work, dict[str, Tensor]]:
    """Arrays of all the batch's frames, as each video's own."""
    return {
        work: {name: values[i * FRAMES : (i + 1) * FRAMES] for name, values in arrays.items()}
        for i, work in enumerate(batch)
    }
