"""Time fsar's extraction, training steps and evaluation, and count each stage's FLOPs."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.speed.workload import Workload
from fsar.cli import main
from fsar.hardware import keep_freed_memory, pick_device, pick_precision
from fsar.pipeline.extractor import Extractor
from fsar.pipeline.feature_spec import FeatureSpec
from fsar.pipeline.points.clustering import cluster_patches
from fsar.pipeline.settings import FeatureSettings
from fsar.pipeline.trackers.base import from_pixels, to_pixels
from fsar.pipeline.trackers.cotracker3.kernels import FusedLinear
from fsar.pipeline.trackers.cotracker3.tracker import SUPPORT, CoTracker
from fsar.pipeline.video.decode import decode
from fsar.progress import Reporter
from fsar.stores.cache import open_cache
from fsar.stores.listing import Source
from fsar.train.evaluation import evaluate
from fsar.train.evaluation.scoring import embed
from fsar.train.fit.step import Stepper
from fsar.train.fit.training import TrainingJob


def hardware(load: Workload) -> dict[str, Any]:
    device = pick_device(load.device)
    name = torch.cuda.get_device_name() if device.type == "cuda" else f"{torch.get_num_threads()} CPU threads"
    return {"device": device.type, "precision": pick_precision(device), "name": name}


def extract(
    load: Workload, data: str, flags: list[str], split: str = "test", cache: str = ""
) -> dict[str, Any]:
    words = ["folder", "--data", data, "--as-split", split, *flags]
    return time_extraction(load, words, cache or str(load.new_folder() / "cache"))


def time_extraction(load: Workload, words: list[str], cache: str) -> dict[str, Any]:
    """A clip's share of `fsar extract WORDS`, from when the models are loaded until the command returns."""
    loaded, init = [], Extractor.__init__

    def load_models_first(extractor: Extractor, *arguments: Any) -> None:
        init(extractor, *arguments)
        _ = extractor.encoder("appearance"), extractor.encoder("clip"), extractor.tracker
        loaded.append(load.now())

    with patch.object(Extractor, "__init__", load_models_first):
        main(["extract", *words, "--cache", cache], standalone_mode=False)
    seconds = load.now() - loaded[0]
    clips = len(open_cache(cache).rows(None, ["appearance", "motion", "clip"]))
    return {"seconds": seconds / clips, "clips": clips}


def parity(load: Workload, recording: str, weights: str) -> dict[str, Any]:
    """Decode the peer's clip, and track the peer's frames from the peer's queries."""
    keep_freed_memory()  # as the commands do
    peer, found = dict(np.load(recording)), []
    frames, size = peer["frames"], peer["frames"].shape[2:0:-1]
    queries = np.column_stack([peer["queries"][:, 0], from_pixels(peer["queries"][:, 1:], size)])
    tracker = CoTracker(Path(weights), device=load.device, precision="float32")
    seconds = load.time(lambda: found.extend(tracker.track([frames], [queries])), 1 + load.warm_up)
    return {
        "seconds": seconds,
        "same_frames": np.array_equal(decode(Source(str(peer["path"])), fps=10).frames, frames),
        "distance": float(np.linalg.norm(to_pixels(found[0].xy, size) - peer["tracks"], axis=-1).max()),
    }


def step(load: Workload, cache: str, precision: str) -> dict[str, Any]:
    """Steps of `fsar train --recipe trokens/hmdb51`. A CPU streams the features, and a GPU holds them."""
    keep_freed_memory()
    first, last, times, untimed_step = load.warm_up, load.warm_up + load.steps, {}, Stepper.step

    def timed_step(stepper: Stepper, number: int, batches: Any) -> torch.Tensor:
        result = untimed_step(stepper, number, batches)
        if number in (first, last):
            times[number] = load.now()
        return result

    settings = {"recipe": "trokens/hmdb51", "steps": last + 1, "queries": load.queries}
    settings |= {"validations": 1, "val_episodes": 2}
    machine = {"device": load.device, "precision": precision, "memory": 0 if load.device == "cpu" else None}
    job = TrainingJob(cache, settings | machine, load.new_folder() / "run")
    with patch.object(Stepper, "step", timed_step):
        run = job.run(Reporter(False))
    model = job.model()
    flops = 3 * 5 * (1 + load.queries) * model.flops(model.videos(job.plan.train))
    return {"seconds": (times[last] - times[first]) / load.steps, "flops": flops, "run": run.path}


def evaluation(load: Workload, cache: str, run: str, split: str = "test") -> dict[str, Any]:
    """`fsar eval RUN --shots 1` from opening the cache, and the part of it that embeds the videos."""
    keep_freed_memory()
    times = [load.now()]

    def timed_embed(*arguments: Any) -> Any:
        times.append(load.now())
        embedded = embed(*arguments)
        times.append(load.now())
        return embedded

    settings = {"device": load.device}
    with patch.object(evaluate, "embed", timed_embed):
        (score,) = evaluate.evaluate(
            run, cache, split=split, shots=1, episodes=load.episodes, settings=settings
        )
    seconds = {"seconds": load.now() - times[0], "embedding": times[2] - times[1]}
    return seconds | {"videos": score.videos, "flops": score.flops * score.videos}


@torch.inference_mode()
def matmul_rate(load: Workload, precision: str) -> float:
    """The best FLOP/s of one large matrix product."""
    keep_freed_memory()
    side = 512 if load.tiny else 2048 if load.device == "cpu" else 8192
    x = torch.randn(side, side, device=load.device, dtype=getattr(torch, precision))
    layer = torch.nn.Linear(side, side).to(x)
    return 2 * side**3 / min(load.time(partial(each, x), 6) for each in (layer, FusedLinear(layer, x.dtype)))


@torch.inference_mode()
def stages(load: Workload, models: dict[str, Any], weights: str | None) -> list[tuple[str, str, float, int]]:
    """The name, precision, seconds and FLOPs of each stage of extraction, on videos of 8 frames."""
    keep_freed_memory()
    settings, device = FeatureSettings(**models), torch.device(load.device)
    real, meta = (Extractor(FeatureSpec(settings=settings), each) for each in (device, torch.device("meta")))
    video = torch.randint(256, (8, 240, 320, 3), dtype=torch.uint8)
    count, precision, found = 1 if load.device == "cpu" else 4, pick_precision(device), []
    for name, kind in ("CLIP", "clip"), ("DINOv2", "appearance"):
        pixels = real.encoder(kind).prepare(video.to(device).permute(0, 3, 1, 2))
        pixels = torch.stack([pixels] * count).to(getattr(torch, precision))
        encode = partial(real.encoder(kind).encode, pixels)
        flops = count_flops(meta.encoder(kind).encode, pixels.to("meta", torch.float32))
        found.append((name, precision, load.time(encode, 3), flops))
    cluster = partial(cluster_patches, encode()["patches"], settings.clusters, settings.clustering)
    found.append(("k-means", "float32", load.time(cluster, 3), count_flops(cluster)))
    if weights:
        network = CoTracker(Path(weights), device="meta", precision="float32").network
        with_support_grid = torch.empty(1, load.points + SUPPORT**2, 3, device="meta")
        flops = count * count_flops(network, [video.to("meta")], with_support_grid, [False, True])
        queries = np.float32([(n % 8, xy, -xy) for n, xy in enumerate(np.linspace(-1, 1, load.points))])
        for precision in ("float32", "bfloat16"):
            tracker = CoTracker(Path(weights), device=load.device, precision=precision)
            track = partial(tracker.track, [video.numpy()] * count, [queries] * count)
            found.append(("CoTracker", precision, load.time(track, 1 + load.warm_up), flops))
    return [(f"{name}, {8 * count} frames", *rest) for name, *rest in found]


def count_flops(function: Callable[..., object], *arguments: object) -> int:
    with FlopCounterMode(display=False) as counter:
        function(*arguments)
    return int(counter.get_total_flops())
