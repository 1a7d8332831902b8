"""Draw on frames: cluster masks, points with their trails, and weighted points. Axes: T frames, M points."""

import colorsys
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import ImageColor

from fsar.pipeline.trackers.base import to_pixels
from fsar.pipeline.video.clip import Pixels

_PALETTE = (
    "#3d9bff #ff9f1c #2fd67b #ff4d5e #b580ff #ffe433 #22dfe0 #ff7ad1 "
    "#a6e22e #c98a5b #5b63ff #ffc9b0 #0e9c8a #d11ae0 #b8e6ff #9a9a1c"
)
_GREY, _OUTLINE = (128, 128, 128), (16, 18, 22)
_SHIFT = 4  # OpenCV's bits of sub-pixel position


def cluster_colours(numbers: NDArray[Any]) -> Pixels:
    """The RGB colour (..., 3) of each cluster number (...). A negative number is grey."""
    table: list[tuple[int, ...]] = [ImageColor.getrgb(colour) for colour in _PALETTE.split()]
    table += [_hue(n * 0.618) for n in range(len(table), int(numbers.max()) + 1)]
    return np.asarray(np.array([*table, _GREY], np.uint8)[numbers], np.uint8)


def height_colours(xy: NDArray[Any]) -> Pixels:
    """A rainbow from the top of the frame to the bottom, for points (M, 2) that have no clusters."""
    return np.array([_hue((y + 1) * 0.4) for y in xy[:, 1]], np.uint8)


def draw_masks(frame: Pixels, numbers: NDArray[Any]) -> Pixels:
    """The frame in grey, tinted by each patch's cluster (H, W), with the patches' corners rounded off."""
    size = frame.shape[1::-1]
    present = np.unique(numbers)
    cover = [
        cv2.resize((numbers == n).astype(np.float32), size, interpolation=cv2.INTER_CUBIC) for n in present
    ]
    fine = present[np.argmax(cover, 0)]
    colours = cluster_colours(fine)
    tinted = 0.5 * cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY)[..., None] + 0.5 * colours
    edges = (np.diff(fine, axis=0, prepend=fine[:1]) != 0) | (np.diff(fine, axis=1, prepend=fine[:, :1]) != 0)
    tinted *= 1 - 0.6 * cv2.GaussianBlur(edges.astype(np.float32), (3, 3), 0.6)[..., None]
    return np.asarray(tinted.round(), np.uint8)


def draw_tracks(
    frame: Pixels, tracks: NDArray[Any], visible: NDArray[Any], colours: Pixels, fade: float = 0.87
) -> Pixels:
    """Draw each point at the last position of its track (T, M, 2), with a trail. A hidden point is a ring.

    A trail has gaps where the point was hidden. Each step is `fade` times as opaque as the next.
    """
    picture = _dimmed(frame, saturation=0.6)
    positions, radius = _to_fixed_point(tracks, frame), _radius(frame, tracks.shape[1])
    tints = colours.tolist()
    for step in range(1, len(tracks)):
        layer = picture.copy()
        for m in np.flatnonzero(visible[step - 1] & visible[step]):
            ends = positions[step - 1][m], positions[step][m]
            cv2.line(layer, *ends, tints[m], max(round(radius / 1.8), 1), cv2.LINE_AA, _SHIFT)
        opacity = fade ** (len(tracks) - 1 - step)
        picture = np.asarray(cv2.addWeighted(layer, opacity, picture, 1 - opacity, 0), np.uint8)
    for m in np.argsort(visible[-1], kind="stable"):
        _draw_point(picture, positions[-1][m], radius, tints[m], visible[-1, m])
    return picture


def draw_weights(
    frame: Pixels, xy: NDArray[Any], visible: NDArray[Any], weights: NDArray[Any], colours: Pixels
) -> Pixels:
    """Points (M, 2) that grow with their `weights` (M,), from 0 to 1, on the frame in grey."""
    picture = _dimmed(frame, saturation=0)
    positions, radius = _to_fixed_point(xy, frame), _radius(frame, len(xy))
    for m in np.argsort(weights):
        _draw_point(picture, positions[m], radius * (0.7 + 1.5 * weights[m]), colours[m].tolist(), visible[m])
    return picture


def _dimmed(frame: Pixels, saturation: float) -> Pixels:
    """Darker and paler, so that marks of any colour stand out."""
    grey = cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY)[..., None]
    return np.asarray(0.75 * (saturation * frame + (1 - saturation) * grey), np.uint8)


def _draw_point(
    picture: Pixels, position: Sequence[int], radius: float, colour: Sequence[int], filled: bool
) -> None:
    def circle(size: float, tint: Sequence[int], thickness: int) -> None:
        cv2.circle(picture, position, round(size * 2**_SHIFT), tint, thickness, cv2.LINE_AA, _SHIFT)

    if filled:
        circle(radius + 0.8, _OUTLINE, cv2.FILLED)
    circle(radius, colour, cv2.FILLED if filled else 1)


def _to_fixed_point(xy: NDArray[Any], frame: Pixels) -> Any:
    """Pixel positions for OpenCV, clipped to fit its 32 bits: a lost point may be far outside the frame."""
    pixels = to_pixels(xy.clip(-9, 9), (frame.shape[1], frame.shape[0]))
    return (pixels * 2**_SHIFT).round().astype(int).tolist()


def _radius(frame: Pixels, points: int) -> float:
    return float(max(max(frame.shape[:2]) / 100 * min(64 / points, 1) ** 0.25, 1.5))


def _hue(turn: float) -> tuple[int, ...]:
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(turn % 1, 0.75, 1))
