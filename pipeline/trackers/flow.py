"""A point tracker for CPUs: dense optical flow proposes each step, and the point's own patch checks it.

Each point remembers the patch around it in the last frame that showed it. In the next frame there are two
guesses, where the flow carries it and where its last speed does. Lucas–Kanade steps fit the patch at both, and
the better fit wins. Where neither fits the point is hidden, and coasts until its patch turns up again.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from fsar.pipeline.trackers.base import Tracker, Tracks, from_pixels, in_picture, to_pixels

LONG_SIDE = 320  # frames are tracked at this size, so the lengths below mean the same for every video
MIN_SIDE = 64  # DIS needs a few pyramid levels along both sides
RADIUS = 4  # of a patch, in samples
SPACING = 1.25  # pixels between a patch's samples
FIT_STEPS = 3
DAMPING = 4.0  # grey levels² a pixel²: on a blank patch, the guess stands
NOISE = 8.0  # grey levels by which a patch may always change
LOSE, FIND = 0.9, 0.5  # the mismatch above which a point is hidden, and below which it is found again
TRUST_FLOW = 0.05  # the mismatch by which coasting must beat the flow

_SIDE = np.arange(-RADIUS, RADIUS + 1, dtype=np.float32)
_X, _Y = (axis.ravel() for axis in np.meshgrid(_SIDE, _SIDE))
_WEIGHT = np.exp(-(_X**2 + _Y**2) / (2 * (0.6 * RADIUS) ** 2))
_WEIGHT /= _WEIGHT.sum()
_WEIGHT_RGB = np.repeat(_WEIGHT, 3) / 3


class FlowTracker(Tracker):
    """Keeps no state, so threads may share one."""

    on_device = False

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
    start, pixels = queries[:, 0].astype(np.intp), to_pixels(queries[:, 1:], size)
    forward, forward_seen = _follow(frames, start, pixels, size)
    backward, backward_seen = _follow(frames[::-1], count - 1 - start, pixels, size)
    before = np.arange(count)[:, None] < start
    xy = from_pixels(np.where(before[..., None], backward[::-1], forward), size)
    return Tracks.through(queries, xy, np.where(before, backward_seen[::-1], forward_seen))


def _follow(
    frames: list[np.ndarray], start: np.ndarray, pixels: np.ndarray, size: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray]:
    """Positions (F, M, 2) in pixels and visibility (F, M), from each point's `start` frame onwards."""
    xy = np.tile(pixels, (len(frames), 1, 1))
    seen = np.ones(xy.shape[:2], bool)
    carried = pixels.copy()  # by the flow alone, since the point was last seen
    speed = np.zeros_like(pixels)  # against the camera
    patches = np.zeros((len(pixels), len(_WEIGHT_RGB)), np.float32)
    for t in range(start.min(initial=len(frames)), len(frames) - 1):
        live = np.flatnonzero(start <= t)
        was_seen = seen[t, live]
        fresh = live[was_seen]
        patches[fresh], carried[fresh] = _patches(frames[t], xy[t, fresh]), xy[t, fresh]

        flow = _flow(frames[t], frames[t + 1])
        camera = np.median(flow[::8, ::8].reshape(-1, 2), axis=0)
        carried[live] += _sample(flow, *(carried[live].T[..., None] / 2 - 0.25))[:, 0]
        coasted = xy[t, live] + speed[live] + camera
        guesses = np.concatenate([carried[live], coasted])
        fitted, mismatch = _fit(frames[t + 1], np.tile(patches[live], (2, 1)), guesses)
        mismatch[len(live) :] += TRUST_FLOW
        best = mismatch.reshape(2, -1).argmin(0) * len(live) + np.arange(len(live))

        found = mismatch[best] < np.where(was_seen, LOSE, FIND)
        xy[t + 1, live] = np.where(found[:, None], fitted[best], coasted)
        seen[t + 1, live] = found & in_picture(from_pixels(xy[t + 1, live], size))
        moved = live[found & was_seen]
        speed[moved] = xy[t + 1, moved] - xy[t, moved] - camera
    return xy, seen


def _flow(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Dense flow (H / 2, W / 2, 2) in the frames' own pixels. The patches restore the detail."""
    dis = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
    dis.setFinestScale(0)
    small = [
        cv2.resize(cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY), None, fx=0.5, fy=0.5) for frame in (first, second)
    ]
    return 2 * dis.calc(small[0], small[1], np.empty(0))


def _fit(frame: np.ndarray, patches: np.ndarray, guesses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Move each guess (N, 2) to where its patch fits best. Also gives the misfit over the contrast, (N,)."""
    square = patches.reshape(len(patches), len(_SIDE), len(_SIDE), 3)
    slope = np.stack(np.gradient(square, SPACING, axis=(2, 1)), 1).reshape(len(patches), 2, -1)
    weighted = slope * _WEIGHT_RGB
    solve = np.linalg.inv(weighted @ slope.transpose(0, 2, 1) + DAMPING * np.eye(2, dtype=np.float32))
    for _ in range(FIT_STEPS):
        step = solve @ (weighted @ (patches - _patches(frame, guesses))[..., None])
        guesses = guesses + step[..., 0].clip(-2, 2)
    colours = patches.reshape(len(patches), -1, 3)
    contrast = np.abs(colours - (_WEIGHT @ colours)[:, None]).reshape(patches.shape) @ _WEIGHT_RGB
    return guesses, np.abs(patches - _patches(frame, guesses)) @ _WEIGHT_RGB / (contrast + NOISE)


def _patches(frame: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """(N, 2) → the colours around each point, float32 (N, samples × 3)."""
    if not len(pixels):
        return np.empty((0, len(_WEIGHT_RGB)), np.float32)
    colours = _sample(frame, pixels[:, :1] + SPACING * _X, pixels[:, 1:] + SPACING * _Y)
    return colours.reshape(len(pixels), -1).astype(np.float32)


def _sample(image: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return cv2.remap(image, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
