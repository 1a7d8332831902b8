"""Draw a data set of short video files whose classes differ only in motion.

Every clip shows two textured objects on a textured background. Their looks, sizes, positions and speed are
drawn in the same way for every class.
"""

from pathlib import Path

import cv2
import numpy as np

from fsar.errors import FsarError, UsageError
from fsar.jobs.motion_clips.classes import CLASSES, HARD_CLASSES, Motion
from fsar.pipeline.video.write import write_video

CLASS_PREFIX = "motion_"
SIDE = 192  # pixels
FRAMES, FPS = 13, 10
MARGIN = 16  # pixels of background beyond the picture, for the camera to shake into
TRAVEL = 0.18  # the size of the slowest clip's path, in frame widths


def draw_motion_clips(folder: Path, *, clips_per_class: int, seed: int = 0, hard: bool = False) -> None:
    """Write `folder/SPLIT/CLASS/CLIP.mp4`, leaving the clips that are there already as they are.

    `hard` has more classes, camera shake, distractors, occlusion, and speeds that differ threefold.
    """
    if clips_per_class < 1 or seed < 0:
        raise UsageError(
            f"clips_per_class must be at least 1 and seed at least 0, not {clips_per_class} and {seed}."
        )
    _require_same_options(folder, f"seed {seed}, {'hard' if hard else 'plain'}")
    splits = HARD_CLASSES if hard else CLASSES
    classes = [(split, motion) for split, motions in splits.items() for motion in motions]
    numbers = np.random.default_rng(seed).permutation(len(classes))
    for number, (split, motion) in zip(numbers, classes, strict=True):
        name = f"{CLASS_PREFIX}{number:02}"
        (folder / split / name).mkdir(parents=True, exist_ok=True)
        for index in range(clips_per_class):
            path = folder / split / name / f"{name}_{index:03}.mp4"
            if not path.exists():
                frames = draw_clip(motion, np.random.default_rng([seed, hard, int(number), index]), hard=hard)
                write_video(path, frames, fps=FPS)


def draw_clip(motion: Motion, rng: np.random.Generator, *, hard: bool = False) -> np.ndarray:
    """One clip, uint8 RGB (FRAMES, SIDE, SIDE, 3)."""
    radii = rng.uniform(0.10, 0.135, 2)
    positions = motion.draw_positions(*_draw_timing(rng, hard), radii, rng)
    background = texture(rng, SIDE + 2 * MARGIN, SIDE + 2 * MARGIN)
    layers = [(opaque(background), np.full(FRAMES, 0.5 + 0.5j))]
    if hard:
        layers += [(polygon(rng, rng.uniform(0.06, 0.09)), _random_walk(rng, step)) for step in (0, 0.015)]
    layers += [(polygon(rng, radius), position) for radius, position in zip(radii, positions, strict=True)]
    shake = np.zeros(FRAMES, complex)
    if hard:
        layers.append(_occluding_bar(rng))
        shake = rng.normal(0, rng.uniform(0.003, 0.012), (FRAMES, 2)) @ np.array([1, 1j])

    frames = np.zeros((FRAMES, SIDE, SIDE, 3), np.uint8)
    for picture, position in layers:
        corners = (position + shake) * SIDE - complex(picture.shape[1], picture.shape[0]) / 2
        for frame, corner in zip(frames, corners, strict=True):
            moved = cv2.warpAffine(
                picture, np.array([[1, 0, corner.real], [0, 1, corner.imag]]), (SIDE, SIDE)
            )
            cv2.copyTo(cv2.cvtColor(moved, cv2.COLOR_RGBA2RGB), (moved[..., 3] > 127).view(np.uint8), frame)
    return frames


def _require_same_options(folder: Path, options: str) -> None:
    """Class names depend on the seed and on `hard`, so a mix of two sets would be mislabelled."""
    marker = folder / ".motion-clips"
    folder.mkdir(parents=True, exist_ok=True)
    if not any(path != marker for path in folder.iterdir()):
        marker.write_text(options)
    elif not marker.is_file() or marker.read_text() != options:
        raise FsarError(f"{folder} holds other files than motion clips ({options}). Draw into a new folder.")


def _draw_timing(rng: np.random.Generator, hard: bool) -> tuple[np.ndarray, float]:
    """Progress along the path in each frame (F,), and the path's size. Fast clips go far or end soon."""
    speed = (3 if hard else 1.5) ** rng.uniform()
    duration = speed**-0.6 if hard else 1
    progress = ((np.linspace(0, 1, FRAMES) - rng.uniform(0, 1 - duration)) / duration).clip(0, 1)
    return progress + rng.uniform(-0.3, 0.3) * progress * (1 - progress), TRAVEL * speed * duration


def _random_walk(rng: np.random.Generator, step: float) -> np.ndarray:
    steps = rng.normal(0, step, (FRAMES, 2)).cumsum(0)
    return np.asarray((rng.uniform(0.1, 0.9, 2) + steps) @ np.array([1, 1j]))


def texture(rng: np.random.Generator, height: int, width: int) -> np.ndarray:
    """Noise at three scales around one colour, uint8 (height, width, 3)."""
    picture = np.full((height, width, 3), rng.uniform(60, 195, 3), np.float32)
    tint = rng.normal(0, 0.45, (3, 3)) + np.array([[1.0], [0], [0]])
    for cell in rng.uniform(3, 6) * np.array([1, 2.5, 6]):
        noise = rng.normal(0, 16, (int(height / cell) + 2, int(width / cell) + 2, 3)) @ tint
        picture += cv2.resize(noise.astype(np.float32), (width, height), interpolation=cv2.INTER_CUBIC)
    return picture.clip(0, 255).astype(np.uint8)


def opaque(picture: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(picture, cv2.COLOR_RGB2RGBA)


def polygon(rng: np.random.Generator, radius: float) -> np.ndarray:
    """An outlined polygon of five to eight sides, RGBA."""
    reach, sides = round(radius * SIDE), rng.integers(5, 9)
    angles = (np.arange(sides) + rng.uniform(-0.2, 0.2, sides)) * 2 * np.pi / sides + rng.uniform(0, 7)
    outline = [(reach * np.column_stack([np.cos(angles), np.sin(angles)]) + reach + 2).astype(np.int32)]
    picture = texture(rng, 2 * reach + 5, 2 * reach + 5)
    cv2.polylines(picture, outline, True, [float(rng.choice([20, 235]))] * 3, 3, cv2.LINE_AA)
    return np.dstack([picture, cv2.fillPoly(np.zeros(picture.shape[:2], np.uint8), outline, [255])])


def _occluding_bar(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """A still post or beam in front of the objects, and its position in each frame."""
    picture = opaque(texture(rng, SIDE + 2 * MARGIN, round(rng.uniform(0.06, 0.12) * SIDE)))
    across = rng.uniform(0.2, 0.8)
    if rng.random() < 0.5:
        return picture, np.full(FRAMES, complex(across, 0.5))
    return cv2.transpose(picture), np.full(FRAMES, complex(0.5, across))
