"""Open a video file with PyAV, and nothing but that file."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.container import InputContainer
from av.stream import Disposition
from av.video.stream import VideoStream

from fsar.errors import VideoError
from fsar.pipeline.video.clip import Pixels, check_size
from fsar.pipeline.video.truncation import check_whole

# FFmpeg goes by content, not by extension. These formats hold their own frames; playlists, which would
# make it open other files or the network, are left out.
_OPTIONS = {
    "format_whitelist": "asf,avi,dv,flv,gif,h264,hevc,ivf,m4v,matroska,mjpeg,mov,mpeg,mpegts,mpegvideo,mxf,"
    "nut,ogg,rm,yuv4mpegpipe",
    "protocol_whitelist": "file",
}
# PyAV 18, the last for Python 3.11, refuses tags that are not UTF-8 unless told. Later ones lack the keyword.
_ANY_TAGS: dict[str, Any] = {"metadata_errors": "ignore"} if av.__version__.startswith("18.") else {}


@contextmanager
def open_video(path: str) -> Iterator[tuple[InputContainer, VideoStream]]:
    """The file and its main video stream. Any failure of FFmpeg's inside the block is a `VideoError`."""
    check_whole(path)
    try:
        container = av.open(f"file:{Path(path).absolute()}", "r", container_options=_OPTIONS, **_ANY_TAGS)
    except av.FFmpegError as error:
        raise VideoError(
            f"{path} is not a video, or its header is missing or damaged. Replace or remove it."
        ) from error
    with container:
        try:
            yield container, _main_stream(path, container)
        except av.FFmpegError as error:
            raise damaged(path, str(error.strerror)) from error


def damaged(path: str, evidence: str) -> VideoError:
    return VideoError(f"{path} is damaged: {evidence}. Replace or remove it.")


def _main_stream(path: str, container: InputContainer) -> VideoStream:
    streams = [s for s in container.streams.video if not s.disposition & Disposition.attached_pic]
    if not streams:
        raise VideoError(
            f"{path} has no video in it, at most sound or a cover picture. Replace or remove it."
        )
    best = container.streams.best("video")
    stream = next((s for s in streams if best is not None and s.index == best.index), streams[0])
    if stream.codec_context is None:
        raise VideoError(f"{path} is in a codec that FFmpeg cannot decode. Convert it to H.264.")
    check_size(path, stream.codec_context.width, stream.codec_context.height)
    return stream


def stated_duration(container: InputContainer, stream: VideoStream) -> float | None:
    """Seconds, by the header, which may be wrong or say nothing."""
    if stream.duration and stream.time_base:
        return float(stream.duration * stream.time_base)
    return container.duration / av.time_base if container.duration else None


@dataclass(frozen=True)
class Orientation:
    """What turns a stored frame upright, in this order."""

    transpose: bool = False
    flip_x: bool = False
    flip_y: bool = False

    @classmethod
    def of(cls, frame: av.VideoFrame) -> "Orientation":
        """From the display matrix, which sends (x, y) to (ax + cy, bx + dy), to the nearest quarter turn."""
        matrix = frame.side_data.get("DISPLAYMATRIX")
        if matrix is None:
            return cls()
        a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
        return cls(False, a < 0, d < 0) if abs(a) >= abs(b) else cls(True, c < 0, b < 0)

    @property
    def mirrored(self) -> bool:
        return self.transpose ^ self.flip_x ^ self.flip_y

    def size(self, width: int, height: int) -> tuple[int, int]:
        return (height, width) if self.transpose else (width, height)

    def apply(self, picture: Pixels) -> Pixels:
        """An upright view of a stored (H, W, 3) picture."""
        turned = picture.swapaxes(0, 1) if self.transpose else picture
        return turned[:: -1 if self.flip_y else 1, :: -1 if self.flip_x else 1]
