"""A point tracker for CPUs: dense optical flow proposes each step, and the point's own patch checks it.

Dense flow is only noise on a blank wall or along a plain edge, so the camera's motion replaces it wherever
that explains the two frames about as well. Each point has a template: the patch around it, kept for as long
as it matches closely, so that the small errors of each step do not add up.

The guesses for the next frame are the flow at the point, the flow a little to each side (flow is blurred
across an object's edge), and the point's last velocity. Lucas–Kanade steps fit the template at each, and the
best fit wins. Where none fits, the point is hidden, and keeps its velocity until the template matches again.

Axes: F frames, M points, N points that have started, G guesses.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from fsar.errors import UsageError
from fsar.pipeline.trackers.base import Tracker, Tracks, from_pixels, in_picture, to_pixels
from fsar.pipeline.video.shared import SharedFrame, WindowClip, shared_frames

LONG_SIDE = 320  # frames are tracked at this size, so the lengths below mean the same for every video
MIN_SIDE = 96  # DIS, OpenCV's dense flow, needs a few pyramid levels along both sides
FLOW_STRIDE = 3  # pixels along one cell of the dense flow; the templates restore the detail
NEIGHBOUR_DISTANCE = 16  # pixels from a point to the further places where the flow is read
PATCH_RADIUS = 3  # in samples
PATCH_SPACING = 1.25  # pixels between a patch's samples
FIT_STEPS = 2
DAMPING = 30.0  # in (grey levels a pixel)²: on a blank patch, the guess does not move
NOISE = 8.0  # grey levels by which a patch may always change
HIDE_ABOVE, FIND_BELOW = 0.8, 0.7  # the mismatch at which a point becomes hidden, and visible again
OTHER_GUESS_PENALTY = 0.05  # the mismatch by which another guess must beat the flow at the point itself
MAX_FLOW_NOISE = 4.0  # pixels; flow that differs more from the camera's motion is never replaced
CAMERA_MARGIN = 0.0045  # share of the frame's contrast by which the flow must beat the camera's motion
CAMERA_WINDOW = 21  # flow cells along the square in which the two are compared

_NEIGHBOURS = np.array([[0, 0], [1, 0], [-1, 0], [0, 1], [0, -1]], np.float32)[:, None]
_SIDE = np.arange(-PATCH_RADIUS, PATCH_RADIUS + 1, dtype=np.float32)
_X, _Y = (axis.ravel() for axis in np.meshgrid(_SIDE, _SIDE))
_WEIGHT = np.exp(-(_X**2 + _Y**2) / (2 * (0.6 * PATCH_RADIUS) ** 2))
_WEIGHT /= _WEIGHT.sum()
_WEIGHT_RGB = np.repeat(_WEIGHT, 3) / 3


@dataclass(frozen=True, kw_only=True)
class FlowSettings:
    """What differs between the tracker's versions."""

    downsampling: int
    """OpenCV's interpolation for the small frames of the dense flow. INTER_LINEAR aliases fine texture."""
    flow_iterations: int
    prefer_camera_motion: bool
    keep_template_below: float
    """A point keeps its template while the mismatch is below this. At 0, it takes a new one in each frame."""


VERSIONS = {
    1: FlowSettings(
        downsampling=cv2.INTER_LINEAR, flow_iterations=12, prefer_camera_motion=False, keep_template_below=0.0
    ),
    2: FlowSettings(
        downsampling=cv2.INTER_AREA, flow_iterations=8, prefer_camera_motion=True, keep_template_below=0.3
    ),
}
"""Caches and runs depend on a version's exact tracks, so a change to the tracks needs a new version."""


class FlowTracker(Tracker):
    """Keeps no state between videos, so threads may share one."""

    def __init__(
        self,
        weights: Path | None = None,
        *,
        device: str = "cpu",
        precision: str = "float32",
        version: int = 2,
    ) -> None:
        """`version` is a key of `VERSIONS`."""
        super().__init__(weights, device=device, precision=precision)
        self.settings = VERSIONS[version]

    @classmethod
    def find_weights(cls, weights: Path | None) -> None:
        if weights is not None:
            raise UsageError(
                f"--tracker-weights {weights} was given, but the flow tracker has no weights. "
                "Add --tracker cotracker, or leave the file out."
            )

    def track(self, videos: Sequence[np.ndarray], queries: Sequence[np.ndarray]) -> list[Tracks]:
        return [
            _track(shared_frames(video), points, self.settings)
            for video, points in zip(videos, queries, strict=True)
        ]

    def track_windows(self, clips: Sequence[WindowClip], queries: Sequence[np.ndarray]) -> list[Tracks]:
        return [
            _track(clip.shared, points, self.settings) for clip, points in zip(clips, queries, strict=True)
        ]


def _track(video: Sequence[SharedFrame], queries: np.ndarray, settings: FlowSettings) -> Tracks:
    """Track one video's points forwards and backwards from their own frames."""
    count, (height, width, _) = len(video), video[0].pixels.shape
    scale = LONG_SIDE / max(height, width)
    size = max(round(width * scale), MIN_SIDE), max(round(height * scale), MIN_SIDE)
    resampling, shrink = cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR, 1 / FLOW_STRIDE

    def resized(rgb: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        frame = cv2.GaussianBlur(cv2.resize(rgb, size, interpolation=resampling), (3, 3), 0)
        grey = cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY)
        return frame, cv2.resize(grey, None, None, shrink, shrink, settings.downsampling)

    frames, greys = zip(*(each.once(__name__, resized, each.pixels) for each in video), strict=True)
    cell_xy = np.dstack([*np.indices(greys[0].shape, np.float32)[::-1]])
    dis = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
    dis.setFinestScale(0)
    dis.setGradientDescentIterations(settings.flow_iterations)

    def dense_flow(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        flow = dis.calc(first, second, np.empty(0))
        if settings.prefer_camera_motion:
            flow = _prefer_camera_motion(flow, first, second, cell_xy)
        return FLOW_STRIDE * flow

    def flow(one: int, other: int) -> np.ndarray:
        return video[one].once((__name__, video[other].number), dense_flow, greys[one], greys[other])

    start, pixels = queries[:, 0].astype(np.intp), to_pixels(queries[:, 1:], size)
    forward, forward_seen = _track_forwards(frames, lambda t: flow(t, t + 1), start, pixels, size, settings)
    backward, backward_seen = _track_forwards(
        frames[::-1], lambda t: flow(-1 - t, -2 - t), count - 1 - start, pixels, size, settings
    )
    before = np.arange(count)[:, None] < start
    xy = from_pixels(np.where(before[..., None], backward[::-1], forward), size)
    return Tracks.through(queries, xy, np.where(before, backward_seen[::-1], forward_seen))


def _track_forwards(
    frames: Sequence[np.ndarray],
    flow_after: Callable[[int], np.ndarray],
    start: np.ndarray,
    pixels: np.ndarray,
    size: tuple[int, int],
    settings: FlowSettings,
) -> tuple[np.ndarray, np.ndarray]:
    """Positions (F, M, 2) in pixels and visibility (F, M), from each point's `start` frame onwards."""
    xy = np.tile(pixels, (len(frames), 1, 1))
    seen = np.ones(xy.shape[:2], bool)
    carried = pixels.copy()  # moved by the flow alone since the point was last seen
    velocity = np.zeros_like(pixels)  # relative to the camera's motion
    templates = np.zeros((len(pixels), len(_WEIGHT_RGB)), np.float32)
    outdated = np.ones(len(pixels), bool)
    for t in range(start.min(initial=len(frames)), len(frames) - 1):
        started = np.flatnonzero(start <= t)
        here, was_seen = xy[t, started], seen[t, started]
        renewed = started[was_seen & outdated[started]]
        if len(renewed):
            templates[renewed] = _patches(frames[t], xy[t, renewed])
        carried[started[was_seen]] = here[was_seen]

        flow = flow_after(t)
        camera = np.median(flow[::6, ::6].reshape(-1, 2), axis=0)
        cells = (carried[started] + NEIGHBOUR_DISTANCE * _NEIGHBOURS + 0.5) / FLOW_STRIDE - 0.5
        flowed = carried[started] + _sample(flow, cells[..., 0], cells[..., 1])
        carried[started] = flowed[0]
        extrapolated = here + velocity[started] + camera
        fitted, mismatch = _fit(
            frames[t + 1], templates[started], np.concatenate([flowed, extrapolated[None]])
        )
        mismatch[1:] += OTHER_GUESS_PENALTY
        best = mismatch.argmin(0), np.arange(len(started))

        found = mismatch[best] < np.where(was_seen, HIDE_ABOVE, FIND_BELOW)
        xy[t + 1, started] = np.where(found[:, None], fitted[best], extrapolated)
        seen[t + 1, started] = found & in_picture(from_pixels(xy[t + 1, started], size))
        outdated[started] = mismatch[best] >= settings.keep_template_below
        moved = started[found & was_seen]
        velocity[moved] = xy[t + 1, moved] - xy[t, moved] - camera
    return xy, seen


def _prefer_camera_motion(
    flow: np.ndarray, first: np.ndarray, second: np.ndarray, cell_xy: np.ndarray
) -> np.ndarray:
    """Replace the flow between two grey frames by the camera's motion, where the frames show no other motion.

    The camera's motion is the shift, zoom and rotation that fits most of the flow. `flow` is (H, W, 2) in
    cells, and `cell_xy` holds each cell's own position.
    """
    by_flow = cell_xy + flow
    sparse = np.s_[4::8, 4::8]
    matrix, _ = cv2.estimateAffinePartial2D(
        cell_xy[sparse].reshape(-1, 2), by_flow[sparse].reshape(-1, 2), method=cv2.LMEDS
    )
    by_camera = cv2.transform(cell_xy, matrix)
    camera_error, flow_error = (
        cv2.absdiff(first, _sample(second, *cv2.split(moved))) for moved in (by_camera, by_flow)
    )
    gain = cv2.blur(camera_error.astype(np.float32) - flow_error, (CAMERA_WINDOW, CAMERA_WINDOW))
    distance = FLOW_STRIDE * cv2.magnitude(*cv2.split(by_flow - by_camera))
    contrast = cv2.meanStdDev(first)[1].item()
    is_noise = (gain < CAMERA_MARGIN * contrast) & (distance < MAX_FLOW_NOISE)
    return cv2.copyTo(by_camera - cell_xy, is_noise.view(np.uint8), flow.copy())


def _fit(frame: np.ndarray, templates: np.ndarray, guesses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Move the guesses (G, N, 2) to where their templates fit, by damped Lucas–Kanade steps.

    Also returns the mismatch (G, N): the mean difference in colour, divided by the template's contrast.
    """
    square = templates.reshape(len(templates), len(_SIDE), len(_SIDE), 3)
    gradient = np.stack(np.gradient(square, PATCH_SPACING, axis=(2, 1)), 1).reshape(len(templates), 2, -1)
    weighted = gradient * _WEIGHT_RGB
    solver = np.linalg.inv(weighted @ gradient.mT + DAMPING * np.eye(2, dtype=np.float32)) @ weighted
    for _ in range(FIT_STEPS):
        step = solver @ (templates - _patches(frame, guesses)).transpose(1, 2, 0)
        guesses = guesses + step.transpose(2, 0, 1).clip(-2, 2)
    colours = templates.reshape(len(templates), -1, 3)
    contrast = np.abs(colours - (_WEIGHT @ colours)[:, None]).reshape(templates.shape) @ _WEIGHT_RGB
    return guesses, np.abs(templates - _patches(frame, guesses)) @ _WEIGHT_RGB / (contrast + NOISE)


def _patches(frame: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """(..., 2) → the colours around each point, float32 (..., samples × 3)."""
    x, y = pixels.reshape(-1, 2).T[..., None]
    return (
        _sample(frame, x + PATCH_SPACING * _X, y + PATCH_SPACING * _Y)
        .reshape(*pixels.shape[:-1], -1)
        .astype(np.float32)
    )


def _sample(image: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Bilinear samples of the image at the pixel positions (x, y)."""
    return cv2.remap(image, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
