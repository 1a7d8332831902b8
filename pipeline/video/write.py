"""Encode frames as a video file."""

from collections.abc import Iterable
from fractions import Fraction
from itertools import chain
from pathlib import Path

import av
import numpy as np
from av.video.stream import VideoStream

from fsar.errors import FsarError, UsageError
from fsar.pipeline.video.clip import Pixels

CODECS = {".mp4": "libx264", ".mov": "libx264", ".mkv": "libx264", ".webm": "libvpx-vp9", ".avi": "mpeg4"}

_OPTIONS = {
    # Without cpu-independent, the same frames can give other pixels from one call to the next.
    "libx264": {"crf": "18", "preset": "veryfast", "x264-params": "cpu-independent=1"},
    "libvpx-vp9": {"crf": "20", "b": "0", "deadline": "realtime", "cpu-used": "8"},
    "mpeg4": {"qmin": "2", "qmax": "3"},
}


def write_video(path: str | Path, frames: Iterable[Pixels], *, fps: float, codec: str | None = None) -> None:
    """Write RGB `frames`, each (H, W, 3), in the codec that suits the extension unless one is named.

    Players need even sides, so an odd one gains a copy of its last row or column.
    """
    path = Path(path).absolute()
    codec = codec or CODECS.get(path.suffix.lower())
    if codec is None:
        raise UsageError(f"Cannot write a video as {path.name}. End its name in one of {', '.join(CODECS)}.")
    pictures = map(_with_even_sides, frames)
    first = next(pictures, None)
    if first is None:
        raise FsarError(f"There are no frames to write to {path}.")
    try:
        with av.open(f"file:{path}", "w") as container:
            rate = Fraction(fps).limit_denominator(1001)
            stream = container.add_stream(codec, rate=rate, options=_OPTIONS.get(codec, {}))
            assert isinstance(stream, VideoStream)
            encoder = stream.codec_context
            encoder.height, encoder.width = first.shape[:2]
            encoder.pix_fmt = "yuv420p"
            encoder.thread_count = 1  # the same bytes on any number of cores
            for picture in chain([first], pictures):
                container.mux(stream.encode(av.VideoFrame.from_ndarray(picture, format="rgb24")))
            container.mux(stream.encode())
    except av.FFmpegError as error:
        raise FsarError(
            f"Cannot write {path}: {error.strerror}. Check that its folder exists and has room."
        ) from error


def _with_even_sides(frame: Pixels) -> Pixels:
    height, width = frame.shape[:2]
    if height % 2 or width % 2:
        return np.pad(frame, ((0, height % 2), (0, width % 2), (0, 0)), mode="edge")
    return np.ascontiguousarray(frame)
