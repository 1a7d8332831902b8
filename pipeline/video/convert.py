"""Convert decoded frames to upright RGB images of one size."""

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from fsar.errors import VideoError
from fsar.pipeline.video.clip import Pixels, check_size, scaled_size


class FrameConverter:
    """Converts every frame to the size and the orientation of the `first` frame."""

    def __init__(self, name: str, first: av.VideoFrame) -> None:
        self._name, self._reformatter = name, VideoReformatter()
        # The display matrix maps (x, y) to (ax + cy, bx + dy). Its rotation is rounded to a multiple of 90°.
        matrix = first.side_data.get("DISPLAYMATRIX")
        a, b, _, c, d = (
            (1, 0, 0, 0, 1) if matrix is None else np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
        )
        self._transpose = abs(a) < abs(b)
        self._x_step, self._y_step = (
            -1 if each < 0 else 1 for each in ((c, b) if self._transpose else (a, d))
        )
        self._scaled = scaled_size(first.width, first.height)
        self.size = (first.height, first.width) if self._transpose else (first.width, first.height)
        """Width and height of the upright original."""
        self.shape = (*scaled_size(*self.size)[::-1], 3)
        """The shape (H, W, 3) of the converted images."""

    def __call__(self, frame: av.VideoFrame) -> Pixels:
        check_size(self._name, frame.width, frame.height)
        try:
            rgb = self._reformatter.reformat(frame, *self._scaled, "rgb24", interpolation="AREA", threads=1)
        except av.FFmpegError as error:
            raise VideoError(
                f"{self._name} is tagged with a colour space that cannot be converted to RGB, such as YCgCo "
                "or constant-luminance BT.2020. Convert it to BT.709, as FFmpeg's zscale filter can."
            ) from error
        picture = rgb.to_ndarray().astype(np.uint8, copy=False)
        return (picture.swapaxes(0, 1) if self._transpose else picture)[:: self._y_step, :: self._x_step]


def is_nearly_black(frame: av.VideoFrame, pictures: Pixels) -> bool:
    """Whether the video of `frame` has 16-bit pixels, and its converted `pictures` use only the low bits."""
    return frame.format.components[0].bits == 16 and bool(np.percentile(pictures, 99.9) <= 16)


def nearly_black_error(name: str) -> VideoError:
    return VideoError(
        f"{name} has 16-bit pixels but uses at most 12 bits, so it is nearly black. Export "
        "it as a folder of 16-bit PNG frames, which are scaled by the bits in use."
    )
