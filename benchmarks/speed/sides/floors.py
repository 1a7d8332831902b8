"""The machine's matrix rate, and each stage of extraction on its own, with its FLOPs."""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.speed.sides.setting import Setting
from fsar.hardware import keep_freed_memory, pick_precision
from fsar.pipeline.backbones import SIZE
from fsar.pipeline.extractor import Extractor
from fsar.pipeline.feature_spec import FeatureSpec
from fsar.pipeline.points.clustering import cluster_patches
from fsar.pipeline.settings import FeatureSettings
from fsar.pipeline.threads import use_threads
from fsar.pipeline.trackers import PRECISIONS
from fsar.pipeline.trackers.cotracker3.kernels import Linear
from fsar.stores.schema import FRAMES

_GPU_VIDEOS = 4


@torch.no_grad()
def rates(setting: Setting) -> dict[str, float]:
    """FLOP/s in each precision: the better of `matmul` and, on a CPU, oneDNN's own kernel."""
    keep_freed_memory()
    side, found = setting.sizes.matrix, {}
    for precision in PRECISIONS:
        dtype = getattr(torch, precision)
        layer = nn.Linear(side, side, device=setting.device, dtype=dtype)
        x = torch.randn(side, side, device=setting.device, dtype=dtype)
        seconds = min(setting.best(partial(kernel, x), 6) for kernel in (layer, Linear(layer, dtype)))
        found[precision] = 2 * side**3 / seconds
    return found


@torch.inference_mode()
def backbones(setting: Setting, models: Mapping[str, Any]) -> dict[str, Any]:
    extractor, images = _loaded(setting, "paper", models)
    on_meta, settings = Extractor(extractor.recipe, torch.device("meta")), extractor.recipe.settings
    precision, videos = pick_precision(extractor.device), len(images) // FRAMES
    stages = [
        {
            "name": f"{name}, {len(images)} frames",
            "seconds": setting.best(partial(model, images)),
            "flops": _flops(partial(twin, images.to("meta"))),
            "precision": precision,
        }
        for name, model, twin in (
            ("DINOv2", extractor.dino, on_meta.dino),
            ("CLIP", extractor.clip, on_meta.clip),
        )
    ]
    patches = torch.stack(extractor.dino(images).chunk(videos))
    cluster = partial(cluster_patches, patches, settings.clusters, settings.clustering)
    timed = {"seconds": setting.best(cluster), "flops": _flops(cluster), "precision": "float32"}
    return {"stages": [*stages, {"name": f"k-means, {len(images)} frames", **timed}]}


def cotracker(setting: Setting, tracker: str) -> dict[str, Any]:
    """Both directions of time. A CPU gets a short clip, since the work grows with the frames."""
    from fsar.pipeline.trackers.cotracker3.tracker import SUPPORT, CoTracker

    keep_freed_memory()
    rng, points = np.random.default_rng(0), setting.sizes.points
    videos, frames = (1, FRAMES) if setting.device == "cpu" else (_GPU_VIDEOS, setting.sizes.clip_frames // 3)
    video = rng.integers(256, size=(frames, 240, 320, 3), dtype=np.uint8)
    queries = np.column_stack([np.arange(points) % frames, rng.uniform(-1, 1, (points, 2))]).astype(
        np.float32
    )
    network = CoTracker(Path(tracker), device="meta", precision="float32").network
    asked = torch.empty(1, points + SUPPORT**2, 3, device="meta")
    flops = videos * _flops(lambda: network([torch.from_numpy(video).to("meta")], asked, [False, True]))
    stages, name = [], f"CoTracker, {videos * frames} frames"
    for precision in PRECISIONS:
        ours = CoTracker(Path(tracker), device=setting.device, precision=precision)
        seconds = setting.best(
            partial(ours.track, [video] * videos, [queries] * videos), 1 + setting.sizes.warm_up
        )
        stages.append({"name": name, "seconds": seconds, "flops": flops, "precision": precision})
    return {"stages": stages}


def bare_backbones(setting: Setting, models: Mapping[str, Any]) -> dict[str, float]:
    """A clip's seconds in `lite`'s two models, with all cores on one clip or a clip on each, if faster."""
    extractor, images = _loaded(setting, "lite", models)
    images = images.to(getattr(torch, pick_precision(extractor.device)))
    dino, clip, cores, passes = extractor.dino.model, extractor.clip.model, torch.get_num_threads(), 4

    @torch.inference_mode()
    def forward(threads: int) -> None:
        use_threads(threads)
        for _ in range(passes):
            dino(pixel_values=images)
            clip(images)

    def seconds(lanes: int) -> float:
        with ThreadPoolExecutor(lanes) as pool:
            return setting.best(lambda: list(pool.map(forward, [cores // lanes] * lanes)), 2) / lanes

    fastest = min(map(seconds, {1, cores if setting.device == "cpu" else 1}))
    return {"seconds": fastest / passes / (len(images) // FRAMES)}


def _loaded(setting: Setting, preset: str, models: Mapping[str, Any]) -> tuple[Extractor, torch.Tensor]:
    """An extractor, and as many frames as it is given at once."""
    keep_freed_memory()
    extractor = Extractor(
        FeatureSpec(settings=FeatureSettings.preset(preset, **models)), torch.device(setting.device)
    )
    frames = FRAMES * (1 if setting.device == "cpu" else _GPU_VIDEOS)
    return extractor, 255 * torch.rand(frames, 3, SIZE, SIZE, device=setting.device)


def _flops(work: Callable[[], object]) -> int:
    with FlopCounterMode(display=False) as counter:
        work()
    return int(counter.get_total_flops())
