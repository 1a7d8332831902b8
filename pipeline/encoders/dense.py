"""Dense motion: histograms of optical flow around the actor, at every step between tracked frames.

It needs the frames alone, so it is the same beside any point tracker.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fsar.pipeline.encoders.base import Encoder
from fsar.pipeline.settings import FeatureSettings
from fsar.pipeline.video.clip import MAX_FRAMES
from fsar.pipeline.video.shared import SharedFrame, WindowClip, shared_frames

STEPS = MAX_FRAMES - 1
"""A step leads from one tracked frame to the next. A shorter clip is padded with zeros."""
CELLS, FIELDS, DIRECTIONS = 4, 4, 8
SHAPE = (STEPS, CELLS, CELLS, FIELDS, DIRECTIONS)
"""The fields are the flow, the flow minus the body's own, and the gradients of its x and of its y."""

FLOW_AREA = 128 * 96  # pixels of the frames that flow is computed on; the lengths below are in these pixels
MIN_SIDE = 32  # DIS needs a few patches along both sides
MIN_SPEED = 0.3  # a shorter move does not show where the actor is
GREY_NOISE = 3.0  # grey levels by which a still picture may change
SMOOTHING = 2.0  # the deviation, in steps, of the smoothing of the actor's centre
WINDOW_RADIUS = 2.5  # the window reaches this many mean deviations of the motion from its centre
SAMPLES = 16  # along each side of the window

Floats = NDArray[Any]


class DenseMotionEncoder(Encoder):
    """The encoder of the `dense` layer. It has no weights, and runs on the CPU."""

    kind = "dense"
    all_frames = True

    @classmethod
    def is_default(cls, settings: FeatureSettings) -> bool:
        return settings.dense is not False

    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {"flow": SHAPE}

    def prepare(self, frames: Tensor) -> Tensor:
        return torch.from_numpy(dense_motion(frames.permute(0, 2, 3, 1).numpy()))

    def prepare_window(self, clip: WindowClip) -> Tensor:
        return torch.from_numpy(_actor_histograms(_flows(clip.shared)))

    def encode(self, videos: Tensor) -> dict[str, Tensor]:
        return {"flow": videos}


def dense_motion(frames: NDArray[np.uint8]) -> NDArray[np.float16]:
    """Histograms of flow in a window that follows the actor: RGB frames (F, H, W, 3) to `SHAPE`.

    Flow is divided by the window's side, so it does not depend on how near the actor is.
    """
    return _actor_histograms(_flows(shared_frames(frames)))


def _actor_histograms(flows: Floats) -> NDArray[np.float16]:
    windows = _follow_actor(flows)
    flow, confidence, activity = windows[..., :2], windows[..., 2:3], windows[..., 3:]
    body = (flow * activity).sum((1, 2), keepdims=True) / (activity.sum((1, 2), keepdims=True) + 1e-6)
    down, across = np.gradient(flow, axis=(1, 2))
    x = np.stack([flow[..., 0], (flow - body)[..., 0], across[..., 0], across[..., 1]], -1) * confidence
    y = np.stack([flow[..., 1], (flow - body)[..., 1], down[..., 0], down[..., 1]], -1) * confidence
    place = (np.arange(SAMPLES, dtype=np.float32) + 0.5) * (CELLS / SAMPLES) - 0.5
    cells = (1 - np.abs(place - np.arange(CELLS, dtype=np.float32)[:, None])).clip(0) * (CELLS / SAMPLES)
    pooled = np.kron(cells, cells) @ _histograms(x, y).reshape(len(flow), SAMPLES**2, -1)
    motion = np.zeros(SHAPE, np.float16)
    motion[: len(flow)] = pooled.reshape(-1, *SHAPE[1:])
    return motion


def _flows(frames: Sequence[SharedFrame]) -> Floats:
    """(F − 1, h, w, 3): the flow minus the camera's, and a confidence from 0 to 1.

    The confidence is how much better the flow explains the next frame than the camera's motion does.
    """
    sides = frames[0].pixels.shape[:2]
    scale = (FLOW_AREA / (sides[0] * sides[1])) ** 0.5
    height, width = (max(round(side * scale), MIN_SIDE) for side in sides)
    pixels = np.dstack(np.meshgrid(np.arange(width), np.arange(height))).astype(np.float32)
    dis = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
    dis.setFinestScale(0)

    def grey(rgb: NDArray[np.uint8]) -> Floats:
        return cv2.resize(
            cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), (width, height), interpolation=cv2.INTER_AREA
        )

    def step(*pair: SharedFrame) -> Floats:
        before, after = (frame.once(__name__, grey, frame.pixels) for frame in pair)
        moved = pixels + dis.calc(before, after, np.empty(0))
        starts, ends = (points[4::8, 4::8].reshape(-1, 2) for points in (pixels, moved))
        camera, _ = cv2.estimateAffinePartial2D(starts, ends, ransacReprojThreshold=0.5, maxIters=50)
        by_camera = pixels if camera is None else cv2.transform(pixels, camera)
        without, with_flow = (_mismatch(before, after, places) for places in (by_camera, moved))
        return cv2.merge([moved - by_camera, ((without - with_flow) / (without + GREY_NOISE)).clip(0)])

    return np.stack([one.once((__name__, other.number), step, one, other) for one, other in pairwise(frames)])


def _mismatch(before: NDArray[np.uint8], after: NDArray[np.uint8], places: Floats) -> Floats:
    """How much the surroundings of each pixel differ from those of its place in the next frame."""
    x, y = cv2.split(places)
    found = cv2.remap(after, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    return cv2.boxFilter(cv2.absdiff(found, before), cv2.CV_32F, (5, 5))


def _follow_actor(flows: Floats) -> Floats:
    """(S, SAMPLES, SAMPLES, 4): the flow, its confidence and the activity, in a square about what moves."""
    speed = np.sqrt(flows[..., 0] ** 2 + flows[..., 1] ** 2)
    activity = flows[..., 2] ** 2 * np.sqrt((speed - MIN_SPEED).clip(0)) + np.float32(1e-7)
    steps = np.arange(len(flows))
    near = np.exp((steps[:, None] - steps) ** 2 / (-2 * SMOOTHING**2)) + 1e-4
    centres, deviations = [], []
    for profile in activity.sum(1), activity.sum(2):
        places = np.arange(profile.shape[1])
        centres.append(near @ (profile @ places) / (near @ profile.sum(1)))
        deviations.append((profile * np.abs(places - centres[-1][:, None])).sum() / profile.sum())
    side = 2 * WINDOW_RADIUS * (np.sqrt(np.square(deviations).mean()) + 1)
    pitch, blur = side / SAMPLES, 2 * int(side / SAMPLES / 2) + 1
    corners = np.stack(centres, 1) - pitch * (SAMPLES - 1) / 2
    windows: Floats = np.stack(
        [
            cv2.warpAffine(
                cv2.blur(cv2.merge([flow, active]), (blur, blur)),
                np.column_stack([pitch * np.eye(2), corner]),
                (SAMPLES, SAMPLES),
                flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
            )
            for flow, active, corner in zip(flows, activity, corners, strict=True)
        ]
    )
    windows[..., :2] /= side
    return windows


def _histograms(x: Floats, y: Floats) -> Floats:
    """Each vector's length, shared between the two nearest directions: (...) to (..., DIRECTIONS)."""
    place = np.arctan2(y, x)[..., None] * np.float32(DIRECTIONS / (2 * np.pi))
    gap = np.abs(place - np.arange(DIRECTIONS, dtype=np.float32))
    shares: Floats = (1 - np.minimum(gap, np.abs(DIRECTIONS - gap))).clip(0)
    shares *= np.hypot(x, y)[..., None]
    return shares
