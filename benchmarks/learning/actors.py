"""The two actors, as textured parts that move rigidly.

A position is a complex number x + iy in pixels from the middle of the picture, with y pointing down.
"""

from typing import NamedTuple

import cv2
import numpy as np

from benchmarks.learning.classes import Action, extents
from fsar.jobs.motion_clips.drawing import texture

# Radians, outwards and up, by which a move turns the left arm, right arm, left leg and right leg.
LIMB_TURNS = {
    "raises both arms": (1, 1, 0, 0),
    "tilts its arms": (1, -0.8, 0, 0),
    "lifts an arm and its leg": (1, 0, 0.7, 0),
    "lifts an arm and the other leg": (1, 0, 0, 0.7),
    "spreads its legs": (0, 0, 0.6, 0.6),
    "swings both legs": (0, 0, 0.6, -0.6),
}
# The pixels by which a move shifts the left and the right object, and the radians by which it turns them.
PAIR_MOVES = {
    "meets": (20, -20, 0, 0),
    "follows": (20, 20, 0, 0),
    "steps aside together": (24j, 24j, 0, 0),
    "steps aside apart": (24j, -24j, 0, 0),
    "turns together": (0, 0, 0.9, 0.9),
    "turns against each other": (0, 0, 0.9, -0.9),
}


class Part(NamedTuple):
    picture: np.ndarray
    """RGBA."""
    positions: np.ndarray
    """Of the picture's middle, (F,)."""
    angles: np.ndarray


def figure(action: Action, frames: int, rng: np.random.Generator) -> list[Part]:
    """A trunk, a head, and four limbs of two parts each. Its build and its posture at rest vary."""
    turns = sum(np.outer(LIMB_TURNS[move], x) for move, x in extents(action, frames, rng).items())
    turns += rng.uniform([0.7, 0.7, 0.1, 0.1], [1.3, 1.3, 0.35, 0.35])[:, None] + _sway(rng, 4, frames, 0.08)
    trunk, thickness, still = rng.uniform(40, 52), rng.uniform(13, 18), np.zeros(frames)
    parts = []
    for limb, turn in enumerate(turns):
        side, is_arm = (-1, 1)[limb % 2], limb < 2
        joint = complex(side * 10, trunk * (-0.45 if is_arm else 0.4) - 10) + still
        length, bend = rng.uniform(24, 30) + 4 * (not is_arm), rng.uniform(0, 0.4) * (1 if is_arm else -1)
        for angle in np.pi / 2 - side * turn, np.pi / 2 - side * turn * (1 + bend):
            reach = length * np.exp(1j * angle)
            parts.append(Part(_cut_out(rng, _box(length + 8, thickness)), joint + reach / 2, angle))
            joint = joint + reach
        if is_arm and action.shape == "holding balls":
            parts.append(Part(_cut_out(rng, _round(13)), joint, angle))
    body = [(_box(30, trunk), -10j), (_round(rng.uniform(11, 15)), -1j * (trunk / 2 + 22))]
    if action.shape == "wearing a skirt":
        body.append((np.array([-14 - 15j, 14 - 15j, 32 + 15j, -32 + 15j]), 1j * trunk / 2))
    return parts + [Part(_cut_out(rng, outline), place + still, still) for outline, place in body]


def pair(action: Action, frames: int, rng: np.random.Generator) -> list[Part]:
    """Two objects side by side."""
    moved = sum(np.outer(PAIR_MOVES[move], x) for move, x in extents(action, frames, rng).items())
    sway, parts = _sway(rng, 4, frames, 1.5), []
    for n, side in enumerate((-1, 1)):
        radius = rng.uniform(24, 32)
        outline = _round(radius, rng.integers(3, 7))
        if action.shape == "of crosses":
            outline = np.outer(1j ** np.arange(4), radius * np.array([1 - 0.35j, 1 + 0.35j, 0.35 + 0.35j]))
        elif action.shape == "of rings":
            outline = np.stack([_round(radius), _round(radius / 2)])
        positions = side * rng.uniform(40, 50) + moved[n] + sway[n] + 1j * sway[n + 2]
        picture = _cut_out(rng, outline.ravel() if action.shape == "of crosses" else outline)
        parts.append(Part(picture, positions, rng.uniform(0, 7) + moved[n + 2].real))
    return parts


ACTORS = {"figure": figure, "pair": pair}


def _sway(rng: np.random.Generator, count: int, frames: int, size: float) -> np.ndarray:
    """Slow movement that has nothing to do with the class: (count, F)."""
    cycles, phases = rng.uniform(0, [[2], [1]], (count, 2, 1)).transpose(1, 0, 2)
    return np.asarray(size * np.sin(2 * np.pi * (cycles * np.linspace(0, 1, frames) + phases)))


def _box(width: float, height: float) -> np.ndarray:
    return np.array([-1, 1, 1, -1]) * width / 2 + np.array([-1j, -1j, 1j, 1j]) * height / 2


def _round(radius: float, sides: int = 20) -> np.ndarray:
    return np.asarray(radius * np.exp(2j * np.pi * np.arange(sides) / sides))


def _cut_out(rng: np.random.Generator, outlines: np.ndarray) -> np.ndarray:
    """A new texture inside an outline around 0, or between two outlines: RGBA."""
    reach = int(np.abs(outlines).max()) + 3
    corners = list(
        np.atleast_2d(outlines).view(float).reshape(-1, outlines.shape[-1], 2).astype(np.int32) + reach
    )
    picture = texture(rng, 2 * reach, 2 * reach)
    cv2.polylines(picture, corners, True, [float(rng.choice([20, 235]))] * 3, 2, cv2.LINE_AA)
    return np.dstack([picture, cv2.fillPoly(np.zeros(picture.shape[:2], np.uint8), corners, [255])])
