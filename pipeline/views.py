"""Augmented views of a clip: other frames, a crop, colour jitter and maybe a flip, with matching tracks."""

import hashlib
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from fsar.pipeline.trackers.base import Tracks, in_picture
from fsar.pipeline.video.clip import DecodedClip, Indices, Pixels

_SMALLEST_SIDE = 0.7
_COLOUR_CHANGE = 0.3
_LUMA = np.array([0.299, 0.587, 0.114])


@dataclass(frozen=True, kw_only=True)
class View:
    frames: Indices
    """(T,) indices into the clip's frames."""
    box: tuple[int, int, int, int]
    """The crop's left, top, width and height, in the clip's pixels."""
    flip: bool = False
    colour: tuple[float, float, float] | None = None
    """Factors of brightness, contrast and saturation."""

    @classmethod
    def draw(cls, clip: DecodedClip, video_id: str, number: int, *, flippable: bool) -> "View":
        """Draw a view, seeded only by the video's id and `number`. View 0 has no augmentation."""
        count, height, width, _ = clip.frames.shape
        if number == 0:
            return cls(frames=clip.cached_indices, box=(0, 0, width, height))
        rng = np.random.default_rng([number, *hashlib.sha256(video_id.encode(errors="replace")).digest()])
        edges = np.linspace(0, count, len(clip.cached_indices) + 1).round().astype(np.int64)
        crop_width, crop_height = (
            max(round(side * rng.uniform(_SMALLEST_SIDE, 1)), 1) for side in (width, height)
        )
        left, top = (int(rng.integers(slack + 1)) for slack in (width - crop_width, height - crop_height))
        brightness, contrast, saturation = rng.uniform(1 - _COLOUR_CHANGE, 1 + _COLOUR_CHANGE, 3)
        return cls(
            frames=rng.integers(edges[:-1], edges[1:]),
            box=(left, top, crop_width, crop_height),
            flip=flippable and rng.random() < 0.5,
            colour=(brightness, contrast, saturation),
        )

    def images(self, clip: DecodedClip) -> Pixels:
        """Return the view's frames (T, H, W, 3)."""
        left, top, width, height = self.box
        cropped = clip.frames[self.frames, top : top + height, left : left + width]
        pictures = np.ascontiguousarray(cropped[:, :, ::-1] if self.flip else cropped)
        if self.colour is None:
            return pictures
        brightness, contrast, saturation = self.colour
        tall = pictures.reshape(-1, width, 3)
        grey = float(np.dot(cv2.mean(tall)[:3], _LUMA))
        mix = contrast * (saturation * np.eye(3) + (1 - saturation) * _LUMA)
        affine = brightness * np.column_stack([mix, np.full(3, (1 - contrast) * grey)])
        return np.asarray(cv2.transform(tall, affine), np.uint8).reshape(pictures.shape)

    def tracks(self, clip: DecodedClip, tracks: Tracks) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
        """Transform the clip's tracks to this view. Return positions (T, M, 2) and visibility (T, M)."""
        whole = np.array(clip.frames.shape[2:0:-1])
        corner, size = np.array(self.box[:2]), np.array(self.box[2:])
        centre = (2 * corner + size) / whole - 1
        xy = (tracks.xy[self.frames] - centre) * (whole / size) * (-1 if self.flip else 1, 1)
        return xy.astype(np.float32), tracks.visible[self.frames] & in_picture(xy)
