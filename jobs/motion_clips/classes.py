"""Classes of generated clips that differ only in how two objects move.

A position is a complex number x + iy in frame widths, with y pointing down.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np


def _polyline(*corners: complex) -> Callable[[np.ndarray], np.ndarray]:
    return lambda u: np.interp(u, np.linspace(0, 1, len(corners)), np.array(corners, complex))


# Progress from 0 to 1 → position. Each is about one unit across, and heads right.
PATHS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "line": _polyline(0, 1),
    "return": _polyline(0, 1, 0),
    "left turn": _polyline(0, 0.85, 0.85 - 0.85j),
    "right turn": _polyline(0, 0.85, 0.85 + 0.85j),
    "zigzag": _polyline(0, 0.4 - 0.7j, 0.8, 1.2 - 0.7j),
    "clockwise": lambda u: -0.5j * np.exp(2j * np.pi * u),
    "anticlockwise": lambda u: 0.5j * np.exp(-2j * np.pi * u),
}
RIGHT, UP, LEFT, DOWN = 0, 90, 180, 270


@dataclass(frozen=True)
class Motion:
    """A path, its heading in degrees, and if the objects follow it together or in opposite directions."""

    path: str
    heading: int
    pair: Literal["together", "approach", "separate"] = "together"

    def draw_positions(
        self, progress: np.ndarray, travel: float, radii: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Both objects' positions (2, F): anywhere in the picture where they stay whole and apart."""
        heading = np.exp(-1j * np.radians(self.heading + rng.uniform(-6, 6)))
        path = travel * heading * PATHS[self.path](progress)
        paths = np.stack([path, path if self.pair == "together" else -path])
        parts = np.stack([paths.real, paths.imag], -1)
        low, high = radii[:, None] - parts.min(1), 1 - radii[:, None] - parts.max(1)
        while True:
            positions = paths + (rng.uniform(low, high, (256, 2, 2)) @ np.array([1, 1j]))[..., None]
            gap = (positions[:, 1] - positions[:, 0]) / heading
            fits = (np.abs(gap) > radii.sum()).all(1)
            if self.pair != "together":  # they face each other, or stand back to back, throughout
                fits &= (gap.real * (1 if self.pair == "approach" else -1) > 0.05).all(1)
            if fits.any():
                return np.asarray(positions[fits.argmax()])


CLASSES = {
    "train": (
        Motion("line", RIGHT),
        Motion("line", LEFT),
        Motion("line", DOWN),
        Motion("line", 45),
        Motion("line", UP, "approach"),
        Motion("line", UP, "separate"),
        Motion("line", 45, "separate"),
        Motion("return", RIGHT),
        Motion("return", UP),
        Motion("anticlockwise", RIGHT),
        Motion("left turn", UP),
        Motion("right turn", DOWN),
    ),
    "val": (
        Motion("line", 135),
        Motion("line", 315),
        Motion("line", 45, "approach"),
        Motion("return", DOWN),
        Motion("anticlockwise", LEFT),
    ),
    "test": (
        Motion("line", RIGHT, "approach"),
        Motion("line", RIGHT, "separate"),
        Motion("line", UP),
        Motion("clockwise", RIGHT),
        Motion("right turn", RIGHT),
    ),
}
_EXTRA_HARD_CLASSES = {
    "train": (
        Motion("line", 135, "approach"),
        Motion("return", RIGHT, "separate"),
        Motion("return", UP, "approach"),
        Motion("return", 225),
        Motion("clockwise", LEFT),
        Motion("left turn", DOWN),
        Motion("right turn", LEFT),
        Motion("zigzag", RIGHT),
    ),
    "val": (Motion("return", RIGHT, "approach"), Motion("left turn", LEFT), Motion("zigzag", DOWN)),
    "test": (Motion("line", 225), Motion("return", LEFT), Motion("return", UP, "separate")),
}
HARD_CLASSES = {split: motions + _EXTRA_HARD_CLASSES[split] for split, motions in CLASSES.items()}
