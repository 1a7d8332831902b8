"""Small real video files."""

from pathlib import Path

import numpy as np
from PIL import Image

from fsar.pipeline.video import write


def moving_texture(count=16, size=(64, 48), velocity=(2, 0), seed=0):
    """(count, height, width, 3) frames of a smooth texture that moves `velocity` (x, y) pixels a frame."""
    width, height = size
    coarse = np.random.default_rng(seed).integers(0, 256, (height // 6 + 2, width // 6 + 2, 3), np.uint8)
    texture = np.asarray(Image.fromarray(coarse).resize(size, Image.Resampling.BICUBIC))
    return np.stack([np.roll(texture, (velocity[1] * t, velocity[0] * t), (0, 1)) for t in range(count)])


def write_video(path, frames=None, fps=25, codec=None):
    """Write `frames` (a moving texture by default), making the folder. Returns the path."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    write.write_video(path, moving_texture() if frames is None else frames, fps=fps, codec=codec)
    return path


def write_frames(folder, frames=None, name="{}.png"):
    """Write a folder of images numbered from 1. Returns the folder."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    for number, frame in enumerate(moving_texture() if frames is None else frames, 1):
        Image.fromarray(frame).save(folder / name.format(number))
    return folder
