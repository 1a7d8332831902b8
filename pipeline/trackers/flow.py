"""A point tracker for CPUs: dense optical flow proposes each step, and the point's own patch checks it.

Each point remembers the patch around it in the last frame that showed it. The guesses for the next frame are
the flow at the point, the flow a little to each side (flow is blurred across an object's edge), and the
point's last speed. Lucas–Kanade steps fit the patch at each, and the best fit wins. Where none fits the point
is hidden, and coasts until its patch turns up again.
"""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from fsar.errors import UsageError
from fsar.pipeline.trackers.base import Tracker, Tracks, from_pixels, in_picture, to_pixels

LONG_SIDE = 320  # frames are tracked at this size, so the lengths below mean the same for every video
MIN_SIDE = 96  # DIS needs a few pyramid levels along both sides
COARSE = 3  # the flow is this much smaller than the frames; the patches restore the detail
ASIDE = 16  # pixels from a point to the further places where the flow is read
RADIUS = 3  # of a patch, in samples
SPACING = 1.25  # pixels between a patch's samples
FIT_STEPS = 2
DAMPING = 30.0  # in (grey levels a pixel)²: on a blank patch, the guess stands
NOISE = 8.0  # grey levels by which a patch may always change
LOSE, FIND = 0.8, 0.7  # the mismatch above which a point is hidden, and below which it is found again
TRUST_FLOW = 0.05  # the mismatch by which another guess must beat the flow at the point itself

_AROUND = np.array([[0, 0], [1, 0], [-1, 0], [0, 1], [0, -1]], np.float32)[:, None]
_SIDE = np.arange(-RADIUS, RADIUS + 1, dtype=np.float32)
_X, _Y = (axis.ravel() for axis in np.meshgrid(_SIDE, _SIDE))
_WEIGHT = np.exp(-(_X**2 + _Y**2) / (2 * (0.6 * RADIUS) ** 2))
_WEIGHT /= _WEIGHT.sum()
_WEIGHT_RGB = np.repeat(_WEIGHT, 3) / 3


class FlowTracker(Tracker):
    """Keeps no state, so threads may share one."""

    @classmethod
    def find_weights(cls, weights: Path | None) -> None:
        if weights is not None:
            raise UsageError(
                f"--tracker-weights {weights} was given, but the flow tracker has no weights. "
                "Add --tracker cotracker, or leave the file out."
            )

    def track(self, videos: Sequence[np.ndarray], queries: Sequence[np.ndarray]) -> list[Tracks]:
        return [_track(video, points) for video, points in zip(videos, queries, strict=True)]


def _track(video: np.ndarray, queries: np.ndarray) -> Tracks:
    count, height, width, _ = video.shape
    scale = LONG_SIDE / max(height, width)
    size = max(round(width * scale), MIN_SIDE), max(round(height * scale), MIN_SIDE)
    resampling = cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR
    frames = [
        cv2.GaussianBlur(cv2.resize(frame, size, interpolation=resampling), (3, 3), 0) for frame in video
    ]
    greys = [
        cv2.resize(cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY), None, fx=1 / COARSE, fy=1 / COARSE)
        for frame in frames
    ]
    start, pixels = queries[:, 0].astype(np.intp), to_pixels(queries[:, 1:], size)
    forward, forward_seen = _follow(frames, greys, start, pixels, size)
    backward, backward_seen = _follow(frames[::-1], greys[::-1], count - 1 - start, pixels, size)
    before = np.arange(count)[:, None] < start
    xy = from_pixels(np.where(before[..., None], backward[::-1], forward), size)
    return Tracks.through(queries, xy, np.where(before, backward_seen[::-1], forward_seen))


def _follow(
    frames: list[np.ndarray],
    greys: list[np.ndarray],
    start: np.ndarray,
    pixels: np.ndarray,
    size: tuple[int, int],
) -> tuple[np.ndarray, np.ndarray]:
    """Positions (F, M, 2) in pixels and visibility (F, M), from each point's `start` frame onwards."""
    xy = np.tile(pixels, (len(frames), 1, 1))
    seen = np.ones(xy.shape[:2], bool)
    carried = pixels.copy()  # by the flow alone, since the point was last seen
    speed = np.zeros_like(pixels)  # against the camera
    patches = np.zeros((len(pixels), len(_WEIGHT_RGB)), np.float32)
    dis = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
    dis.setFinestScale(0)
    for t in range(start.min(initial=len(frames)), len(frames) - 1):
        live = np.flatnonzero(start <= t)
        here, was_seen = xy[t, live], seen[t, live]
        patches[live[was_seen]] = _patches(frames[t], here)[was_seen]
        carried[live[was_seen]] = here[was_seen]

        flow = COARSE * dis.calc(greys[t], greys[t + 1], np.empty(0))
        camera = np.median(flow[::6, ::6].reshape(-1, 2), axis=0)
        cells = (carried[live] + ASIDE * _AROUND + 0.5) / COARSE - 0.5
        flowed = carried[live] + _sample(flow, cells[..., 0], cells[..., 1])
        carried[live] = flowed[0]
        coasted = here + speed[live] + camera
        fitted, mismatch = _fit(frames[t + 1], patches[live], np.concatenate([flowed, coasted[None]]))
        mismatch[1:] += TRUST_FLOW
        best = mismatch.argmin(0), np.arange(len(live))

        found = mismatch[best] < np.where(was_seen, LOSE, FIND)
        xy[t + 1, live] = np.where(found[:, None], fitted[best], coasted)
        seen[t + 1, live] = found & in_picture(from_pixels(xy[t + 1, live], size))
        moved = live[found & was_seen]
        speed[moved] = xy[t + 1, moved] - xy[t, moved] - camera
    return xy, seen


def _fit(frame: np.ndarray, patches: np.ndarray, guesses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Move the guesses (G, N, 2) to where their patches fit. Also gives misfit over contrast, (G, N)."""
    square = patches.reshape(len(patches), len(_SIDE), len(_SIDE), 3)
    slope = np.stack(np.gradient(square, SPACING, axis=(2, 1)), 1).reshape(len(patches), 2, -1)
    weighted = slope * _WEIGHT_RGB
    solver = np.linalg.inv(weighted @ slope.mT + DAMPING * np.eye(2, dtype=np.float32)) @ weighted
    for _ in range(FIT_STEPS):
        step = solver @ (patches - _patches(frame, guesses)).transpose(1, 2, 0)
        guesses = guesses + step.transpose(2, 0, 1).clip(-2, 2)
    colours = patches.reshape(len(patches), -1, 3)
    contrast = np.abs(colours - (_WEIGHT @ colours)[:, None]).reshape(patches.shape) @ _WEIGHT_RGB
    return guesses, np.abs(patches - _patches(frame, guesses)) @ _WEIGHT_RGB / (contrast + NOISE)


def _patches(frame: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """(..., 2) → the colours around each point, float32 (..., samples × 3)."""
    x, y = pixels.reshape(-1, 2).T[..., None]
    return (
        _sample(frame, x + SPACING * _X, y + SPACING * _Y).reshape(*pixels.shape[:-1], -1).astype(np.float32)
    )


def _sample(image: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return cv2.remap(image, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
