"""Random weights for the real architectures, and generated video files."""

import shutil
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np

from benchmarks.speed.sides.setting import Setting
from fsar.pipeline.checkpoints import find_clip, find_dino
from fsar.pipeline.settings import PRESETS
from tests.factories.videos import moving_texture, write_video

FPS = 30
_DISTINCT = 16


def models(setting: Setting, preset: str) -> dict[str, Any]:
    import open_clip
    import torch
    from safetensors.torch import save_file
    from transformers import Dinov2Config, Dinov2Model

    from tests.factories.models import save_clip

    usual, folder, sizes = PRESETS[preset], setting.folder(), setting.sizes
    torch.manual_seed(0)
    width = min(find_dino(usual.dino).config["hidden_size"], sizes.width)
    shrunk = {} if sizes.real_models else {"num_hidden_layers": 1, "mlp_ratio": 1}
    shape = {"hidden_size": width, "num_attention_heads": width // 64, "patch_size": 14, "image_size": 518}
    Dinov2Model(Dinov2Config(**shape, **shrunk)).save_pretrained(folder / "dino")
    settings = {"dino": folder / "dino", "points": min(usual.points, sizes.points)}
    if not sizes.real_models:
        return {"settings": settings | {"clip": save_clip(folder / "clip")}}
    save_file(open_clip.CLIP(**find_clip(usual.clip).config).state_dict(), folder / "clip.safetensors")
    return {"settings": settings | {"clip_weights": folder / "clip.safetensors"}}


def cotracker(setting: Setting) -> dict[str, Any]:
    from fsar.pipeline.trackers.cotracker3.model import random_weights

    file = setting.folder() / "cotracker.pth"
    random_weights(file)
    return {"file": file}


def clips(
    setting: Setting, name: str, count: int, classes: int = 1, video: str | None = None
) -> dict[str, Any]:
    """Class folders of copies of `video`, or of clips with HMDB51's size, rate and codec."""
    frames, folder = setting.sizes.clip_frames, setting.work / name
    distinct = min(count, max(classes, _DISTINCT))
    lengths = [round(frames * (0.5 + (number + 0.5) / distinct)) for number in range(distinct)]
    drawn = (
        write_video(setting.folder() / "clip.avi", _scene(length, 320, 240, f"{name} {length}"), FPS)
        for length in lengths
    )
    sources = [Path(video)] if video else list(drawn)
    for number in range(count):
        source, place = sources[number % len(sources)], folder / f"action {number % classes}"
        place.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, place / f"{number}{source.suffix}")
    return {"folder": folder}


def long_video(setting: Setting) -> dict[str, Any]:
    """Two seconds of H.264, whose packets are repeated: encoding all of it would take minutes."""
    height, file = setting.sizes.long_height, setting.folder() / "action" / "long.mp4"
    piece = write_video(
        setting.folder() / "piece.mp4", _scene(2 * FPS, height * 16 // 9, height, "long"), FPS
    )
    file.parent.mkdir()
    with av.open(file, "w") as target:
        for start in range(0, setting.sizes.long_seconds, 2):
            with av.open(piece) as source:
                if not start:
                    stream = target.add_stream_from_template(source.streams.video[0])
                for packet in source.demux(video=0):
                    if packet.pts is not None and packet.dts is not None and packet.time_base:
                        shift = int(Fraction(start) / packet.time_base)
                        packet.pts, packet.dts, packet.stream = packet.pts + shift, packet.dts + shift, stream
                        target.mux(packet)
    return {"file": file}


def _scene(frames: int, width: int, height: int, name: str) -> np.ndarray:
    """A panning background, and six tinted blocks that cross it."""
    rng = np.random.default_rng(list(name.encode()))
    scene = moving_texture(frames, (width, height), (1, 0), rng) // 2
    side = height // 4
    for _ in range(6):
        block = moving_texture(1, (side, side), seed=rng)[0] // 4 + rng.integers(192, size=3, dtype=np.uint8)
        ends = rng.uniform(0, (width - side, height - side), (2, 2))
        for frame, (x, y) in zip(scene, np.linspace(ends[0], ends[1], frames).astype(int), strict=True):
            frame[y : y + side, x : x + side] = block
    return scene
