"""Encode frames as a video file."""

import io
from collections.abc import Iterable
from fractions import Fraction
from itertools import chain
from pathlib import Path

import av
import numpy as np
from av.video.stream import VideoStream

from fsar.errors import FsarError, UsageError
from fsar.files import replacing
from fsar.pipeline.video.clip import Pixels

CODECS = {".mp4": "libx264", ".mov": "libx264", ".mkv": "libx264", ".webm": "libvpx-vp9", ".avi": "mpeg4"}

_OPTIONS = {
    # Without cpu-independent, the same frames can give other pixels from one call to the next.
    "libx264": {"crf": "18", "preset": "veryfast", "x264-params": "cpu-independent=1"},
    "libvpx-vp9": {"crf": "20", "b": "0", "deadline": "realtime", "cpu-used": "8"},
    "mpeg4": {"qmin": "2", "qmax": "3"},
}


def write_video(path: str | Path, frames: Iterable[Pixels], *, fps: float, codec: str | None = None) -> None:
    """Write a video atomically over any existing file. For a path that a user names, use `write_output`."""
    content = encode_video(Path(path).name, frames, fps=fps, codec=codec)
    with replacing(Path(path)) as draft:
        draft.write_bytes(content)


def encode_video(
    name: str, frames: Iterable[Pixels], *, fps: float, codec: str | None = None, comment: str = ""
) -> bytes:
    """Encode RGB `frames`, each (H, W, 3), in the codec that suits the file's `name` unless one is given.

    Players need even sides, so an odd side is padded with a copy of its last row or column.
    """
    suffix = Path(name).suffix.lower()
    codec = codec or CODECS.get(suffix)
    if codec is None:
        raise UsageError(f"Cannot write a video as {name}. End its name in one of {', '.join(CODECS)}.")
    pictures = map(_with_even_sides, frames)
    first = next(pictures, None)
    if first is None:
        raise FsarError(f"There are no frames to write to {name}.")
    encoded = io.BytesIO()
    encoded.name = f"video{suffix}"  # FFmpeg picks the container by it
    with av.open(encoded, "w") as container:
        container.metadata.update({"comment": comment} if comment else {})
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
    return encoded.getvalue()


def _with_even_sides(frame: Pixels) -> Pixels:
    height, width = frame.shape[:2]
    if height % 2 or width % 2:
        return np.pad(frame, ((0, height % 2), (0, width % 2), (0, 0)), mode="edge")
    return np.ascontiguousarray(frame)
