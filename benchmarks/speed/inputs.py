"""Random weights for the real architectures, generated videos, and caches of random features."""

import shutil
from pathlib import Path
from typing import Any

import numpy as np
import open_clip
import torch
from safetensors.torch import save_file
from transformers import Dinov2Config, Dinov2Model

from benchmarks.long_videos import repeat
from benchmarks.speed.workload import Workload
from fsar.pipeline.encoders.clip import OPENAI
from fsar.pipeline.settings import PRESETS
from fsar.pipeline.trackers.cotracker3.model import random_weights
from tests.factories.caches import make_cache
from tests.factories.models import save_clip
from tests.factories.videos import moving_texture, write_video

FPS = 30


def models(load: Workload, preset: str) -> dict[str, Any]:
    """The feature settings that give a preset random weights."""
    folder, width = load.new_folder(), min(load.width, {"paper": 768, "lite": 384}[preset])
    settings = {"dino": folder / "dino", "points": min(PRESETS[preset].points, load.points)}
    size = {
        "hidden_size": width,
        "num_attention_heads": width // 64,
        "num_hidden_layers": 1 if load.tiny else 12,
    }
    torch.manual_seed(0)
    Dinov2Model(Dinov2Config(**size, patch_size=14, image_size=518)).save_pretrained(folder / "dino")
    if load.tiny:
        return settings | {"clip": save_clip(folder / "clip")}
    clip = open_clip.create_model(OPENAI[PRESETS[preset].clip].architecture)
    save_file(clip.state_dict(), folder / "clip.safetensors")
    return settings | {"clip_weights": folder / "clip.safetensors"}


def cotracker(load: Workload) -> Path:
    random_weights(file := load.new_folder() / "cotracker.pth")
    return file


def cache(load: Workload, test_classes: int, class_videos: int, width: int, points: int) -> Path:
    classes, path = {"train": 5, "val": 5, "test": test_classes}, load.new_folder() / "cache"
    make_cache(path, classes=classes, clips=class_videos, width=width, clip_width=512, points=points)
    return path


def clips(load: Workload, count: int, classes: int, video: str | None = None) -> Path:
    """Class folders with copies of `video`, or with generated clips of HMDB51's size and frame rate."""
    folder = load.new_folder()
    for number in range(count):
        file = folder / f"action {number % classes}" / f"{number}{Path(video or 'clip.avi').suffix}"
        file.parent.mkdir(exist_ok=True)
        if video:
            shutil.copyfile(video, file)
        else:
            write_video(file, _scene(load.clip_frames, 320, 240, [count, number]), FPS)
    return folder


def long_video(load: Workload, seconds: int, height: int) -> Path:
    piece = write_video(load.new_folder() / "piece.mp4", _scene(2 * FPS, height * 16 // 9, height, [0]), FPS)
    (file := load.new_folder() / "action" / "long.mp4").parent.mkdir()
    return repeat(piece, file, seconds)


def _scene(frames: int, width: int, height: int, seed: list[int]) -> np.ndarray:
    """A panning background with six moving blocks, so that clustering finds several objects."""
    rng, side = np.random.default_rng(seed), height // 4
    scene = moving_texture(frames, (width, height), (1, 0), rng) // 2
    for _ in range(6):
        block = moving_texture(1, (side, side), seed=rng)[0] // 4 + rng.integers(192, size=3, dtype=np.uint8)
        start, end = rng.uniform(0, (width - side, height - side), (2, 2))
        for frame, (x, y) in zip(scene, np.linspace(start, end, frames).astype(int), strict=True):
            frame[y : y + side, x : x + side] = block
    return scene
