"""Compare each encoder, the tracker and each head on the device with the same on the CPU, and time them."""

import json
from contextlib import nullcontext
from copy import deepcopy
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import open_clip
import torch
from safetensors.torch import save_file

from benchmarks.gpu_check.runner import Measurement
from benchmarks.speed import inputs, ours
from benchmarks.speed.workload import Workload
from fsar.hardware import pick_precision
from fsar.pipeline.encoders.base import Encoder
from fsar.pipeline.feature_spec import FeatureSpec
from fsar.pipeline.settings import FeatureSettings
from fsar.pipeline.trackers.base import Tracks, to_pixels
from fsar.pipeline.trackers.cotracker3 import tracker as cotracker
from tests.factories.models import save_clip, save_video_model
from tests.pipeline.trackers.miniature import miniature
from tests.pipeline.trackers.scenes import pixel_error, scene
from tests.train.heads import tiny

ENCODER_TOLERANCE = 0.1
"""A share of the distance to another video's features. Even float32 differs, since a CPU resizes in bytes."""
TRACKER_TOLERANCE = 0.05
"""Pixels of a 320 × 240 frame."""
HEAD_TOLERANCE = 0.02

preset_models = cache(inputs.models)
tracker_weights = cache(inputs.cotracker)


def default_precision(load: Workload) -> str:
    return pick_precision(torch.device(load.device))


@cache
def peak_rate(load: Workload, precision: str) -> float:
    with cotracker.float32_as("tf32" if precision == "tf32" else "ieee"):
        return ours.matmul_rate(load, "float32" if precision == "tf32" else precision)


@cache
def encoder_settings(load: Workload, model: str) -> FeatureSettings:
    """`model` is a preset, `siglip` for SigLIP 2's image tower, or `video` for a tiny V-JEPA 2."""
    if model not in ("siglip", "video"):
        return FeatureSettings.preset(model, **preset_models(load, model))
    folder = load.new_folder() / model
    if model == "video":
        return FeatureSettings(**preset_models(load, "paper"), video_model=str(save_video_model(folder)))
    file = save_clip(folder) / "open_clip_config.json"
    config = open_clip.get_model_config("ViT-B-16-SigLIP2")
    config["text_cfg"] = json.loads(file.read_text())["model_cfg"]["text_cfg"]
    if load.tiny:
        config["vision_cfg"] |= {"timm_model_name": "test_vit", "timm_pool": "avg", "timm_proj": "linear"}
    file.write_text(json.dumps({"model_cfg": config, "preprocess_cfg": {"resize_mode": "squash"}}))
    weights = open_clip.create_model(f"local-dir:{folder}", load_weights=False).state_dict()
    save_file(weights, folder / "open_clip_model.safetensors")
    return FeatureSettings(dino=str(preset_models(load, "paper")["dino"]), clip=str(folder))


def _loaded(load: Workload, model: str, kind: str, device: str, precision: str = "float32") -> Encoder:
    encoder = FeatureSpec(settings=encoder_settings(load, model)).encoders[kind]
    encoder.load(torch.device(device), getattr(torch, precision))
    return encoder


def _prepared(encoder: Encoder, device: str) -> torch.Tensor:
    videos = (torch.from_numpy(scene(seed, 8)[0]).to(device).permute(0, 3, 1, 2) for seed in (0, 1))
    return torch.stack([encoder.prepare(video) for video in videos])


@cache
@torch.inference_mode()
def frame_floor(load: Workload, model: str, kind: str) -> float:
    """The seconds that an encoder would take for one frame at the peak rate."""
    encoder = _loaded(load, model, kind, "meta")
    flops = ours.count_flops(encoder.encode, _prepared(encoder, "cpu").to("meta")) / 16
    return flops / peak_rate(load, default_precision(load))


def encoder(load: Workload, model: str, kind: str) -> Measurement:
    precision, floor = default_precision(load), frame_floor(load, model, kind)
    copies = 8 if load.device == "cuda" else 1
    with torch.inference_mode():
        on_cpu, on_device = (
            _loaded(load, model, kind, "cpu"),
            _loaded(load, model, kind, load.device, precision),
        )
        (expected,) = on_cpu.encode(_prepared(on_cpu, "cpu")).values()
        pixels = torch.cat([_prepared(on_device, load.device).to(getattr(torch, precision))] * copies)
        (found,) = on_device.encode(pixels).values()
        seconds = load.time(partial(on_device.encode, pixels), 3)
    error = float((found[-2:].float().cpu() - expected).norm() / (expected.flip(0) - expected).norm())
    return Measurement(
        f"{16 * copies} frames in {precision}. The CPU's differ by {error:.1%} of the gap between two videos",
        seconds,
        16 * copies * floor,
        failed=not error <= ENCODER_TOLERANCE,
    )


def has_cotracker(load: Workload) -> bool:
    """Whether the real architecture is used, and not the tests' miniature of it."""
    return not load.tiny and find_spec("cotracker") is not None


def _tracker(load: Workload, device: str, precision: str = "float32", chunks: Any = cotracker.GPU) -> Any:
    real = has_cotracker(load)
    with nullcontext() if real else patch.object(cotracker, "load_model", lambda _: miniature()):
        weights = tracker_weights(load) if real else Path()
        return cotracker.CoTracker(weights, device=device, precision=precision, chunks=chunks)


def _scenes(count: int, frames: int, points: int) -> list[Any]:
    """The videos, and their queries."""
    return list(zip(*(scene(seed, frames, points)[:2] for seed in range(count)), strict=True))


def _differences(found: list[Tracks], expected: list[Tracks]) -> tuple[float, str]:
    """The largest distance in pixels, and a description."""
    xy, other = (np.stack([each.xy for each in tracks]) for tracks in (found, expected))
    pixels = pixel_error(xy, to_pixels(other, (320, 240)))
    changed = np.mean([a.visible != b.visible for a, b in zip(found, expected, strict=True)])
    median, high, largest = np.percentile(pixels, [50, 99, 100])
    spread = f"99th percentile {high:.2g}, largest {largest:.2g}"
    return largest, f"a median of {median:.2g} px ({spread}), and {changed:.2%} change visibility"


def tracker_against_cpu(load: Workload) -> Measurement:
    scenes = _scenes(2, 4, 24)
    expected = _tracker(load, "cpu", chunks=cotracker.CPU).track(*scenes)
    largest, words = _differences(_tracker(load, load.device).track(*scenes), expected)
    return Measurement(
        f"Its points differ from the CPU's by {words}", failed=not largest <= TRACKER_TOLERANCE
    )


@cache
@torch.inference_mode()
def tracker_flops(load: Workload) -> int:
    """For one generated clip, of which every third frame is tracked."""
    video = torch.empty(load.clip_frames // 3, 240, 320, 3, dtype=torch.uint8, device="meta")
    queries = torch.empty(1, load.points + cotracker.SUPPORT**2, 3, device="meta")
    return ours.count_flops(_tracker(load, "meta").network, [video], queries, [False, True])


@cache
def _track(load: Workload, precision: str, compiled: bool) -> tuple[list[Tracks], float, float]:
    """The tracks of a batch of clips, the time of the first call, and that of a later one."""
    tracker = _tracker(load, load.device, "float32" if precision == "tf32" else precision)
    if compiled:
        model, backend = tracker.network.model, "inductor" if load.device == "cuda" else "eager"
        lists = [each for each in model.updateformer.children() if isinstance(each, torch.nn.ModuleList)]
        for module in [model.fnet, model.corr_mlp, *(block for blocks in lists for block in blocks)]:
            module.compile(backend=backend)
    scenes, found = _scenes(2 if load.tiny else 4, load.clip_frames // 3, load.points), []
    with patch.object(cotracker, "FLOAT32_PRECISION", "tf32" if precision == "tf32" else "ieee"):
        first, later = (load.time(lambda: found.append(tracker.track(*scenes))) for _ in range(2))
    return found[-1], first, later


def tracker_speed(load: Workload, precision: str, compiled: bool = False) -> Measurement:
    tracks, first, seconds = _track(load, precision, compiled)
    exact, _, plain = _track(load, "float32", False)
    result = f"{len(tracks)} clips of {len(tracks[0].xy)} frames and {load.points} points"
    if tracks is not exact:
        result = (
            f"{plain / seconds:.2f}× the speed of float32. Points move by {_differences(tracks, exact)[1]}"
        )
    if compiled:
        gain = _track(load, precision, False)[2] / seconds
        result = f"{gain:.2f}× the speed without compiling, which took {first - seconds:.0f} s, and {result}"
    floor = len(tracks) * tracker_flops(load) / peak_rate(load, precision)
    return Measurement(result, seconds, floor, failed=not all(np.isfinite(each.xy).all() for each in tracks))


def head(load: Workload, method: str) -> Measurement:
    """Compare the logits of an episode and the loss's gradient, on the tests' small features."""
    built, features, text = tiny.build(method)
    tiny.train(built, features, text)  # some layers begin as zeros, and would hide those before them

    def results(device: str) -> dict[str, torch.Tensor]:
        moved, prompts = deepcopy(built).to(device), None if text is None else text.to(device)
        given = {name: value.to(device) for name, value in features.items()}
        with torch.no_grad():
            logits = tiny.episode(moved, moved.encode(given), prompts)
        found = {"logits": (logits - logits.mean(-1, keepdim=True)).cpu()}
        if moved.trainable:
            moved.zero_grad()
            tiny.loss_of(moved, given, prompts).backward()
            gradients = [each.grad.flatten() for each in moved.parameters() if each.grad is not None]
            found["gradients"] = torch.cat(gradients).cpu()
        return found

    expected, found = results("cpu"), results(load.device)
    errors = {name: float((found[name] - each).norm() / each.norm()) for name, each in expected.items()}
    words = ", ".join(f"{name} {error:.1e}" for name, error in errors.items())
    failed = not all(error <= HEAD_TOLERANCE for error in errors.values())
    return Measurement(f"Relative differences from the CPU: {words}", failed=failed)
