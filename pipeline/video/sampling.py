"""Read a recording once, in order, and keep the frames that are on screen at a fixed rate.

Tick k is the moment k / rate. Files, folders, pipes and a program's frames all give the same `Sample`s.
"""

import io
import math
import os
import select
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import av
import numpy as np

from fsar.errors import UsageError, VideoError
from fsar.pipeline.video.clip import LOOK_AHEAD, MAX_FRAMES, PendingFrame, Pixels, ProgressCallback
from fsar.pipeline.video.container import frame_seconds, open_pipe, open_video
from fsar.pipeline.video.convert import FrameConverter, is_nearly_black, nearly_black_error
from fsar.pipeline.video.decode import reading
from fsar.pipeline.video.frame_folder import folder_frames
from fsar.pipeline.video.seeking import frames_around
from fsar.pipeline.video.sequential import FrameReader, TimedFrame
from fsar.stores.listing import Source

PIPE = "-"
PIPE_NAME = "Standard input"


@dataclass(frozen=True, eq=False)
class Sample:
    ticks: range
    """The ticks at which the frame is on screen. The next sample's follow without a gap."""
    until: float
    """When the frame leaves the screen, in seconds. For the last sample it is the recording's length."""
    pixels: Pixels


def sample_video(source: Source, *, rate: float, progress: ProgressCallback) -> Iterator[Sample]:
    """Sample a file or a folder of frames, from the source's start or a little earlier."""
    with reading(source) as is_folder:
        if is_folder:
            frames, fps = folder_frames(source)
            yield from _sampled(frames, 1 / fps, rate)
            return
        with open_video(source.path) as (_, stream):
            step = frame_seconds(stream)
        yield from _sampled(_pending(source.path, frames_around(source, progress), step), step, rate)


def sample_pipe(source: Source, *, rate: float, progress: ProgressCallback) -> Iterator[Sample]:
    """Sample the video on this process's standard input."""
    with open_pipe(source.path, _StandardInput(progress)) as (container, stream):  # type: ignore[arg-type]
        frames, step = FrameReader(source.path, container, stream, progress).frames(), frame_seconds(stream)
        yield from _sampled(_pending(source.path, frames, step), step, rate)


def sample_arrays(frames: Iterable[Any], fps: float, rate: float) -> Iterator[Sample]:
    """Sample RGB frames (H, W, 3) that come `fps` times a second. Their memory may be reused for the next."""
    if not 0 < fps < math.inf:
        raise UsageError(f"fps is {fps}. Give the number of frames a second, above 0.")
    converter = None

    def convert(array: Any) -> Pixels:
        nonlocal converter
        pixels = np.ascontiguousarray(array)
        if pixels.dtype != np.uint8 or pixels.ndim != 3 or pixels.shape[2] != 3 or not pixels.size:
            raise VideoError(
                f"A frame is {pixels.dtype} of shape {pixels.shape}. Give RGB frames as uint8 arrays of "
                "shape (height, width, 3)."
            )
        frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
        converter = converter or FrameConverter("A frame", frame)
        return converter(frame).copy()

    pending = (PendingFrame(i / fps, (i + 1) / fps, partial(convert, x)) for i, x in enumerate(frames))
    return _sampled(pending, 1 / fps, rate)


def _sampled(frames: Iterable[PendingFrame], step: float, rate: float) -> Iterator[Sample]:
    """Choose frames as `choose_frames` does. `step` is the usual time between them."""
    lead = LOOK_AHEAD * min(step, 1 / rate)
    frame, ticks = None, range(0)
    for frame in frames:
        if ticks := range(*(math.ceil((time - lead) * rate) for time in (frame.time, frame.until))):
            yield Sample(ticks, frame.until, frame.convert())
    if frame is not None and not ticks:  # the last frame says how long the recording is
        yield Sample(range(ticks.start, ticks.start + 1), frame.until, frame.convert())


def _pending(name: str, frames: Iterator[TimedFrame], step: float) -> Iterator[PendingFrame]:
    """Give each decoded frame the time of the next. Refuse a video that begins nearly black in 16 bits."""
    converter, dark, bright = None, 0, False

    def convert(frame: av.VideoFrame) -> Pixels:
        nonlocal converter, dark, bright
        converter = converter or FrameConverter(name, frame)
        pixels = np.ascontiguousarray(converter(frame))
        bright = bright or not is_nearly_black(frame, pixels)
        dark += not bright
        return pixels

    shown = next(frames, None)
    while shown and dark < MAX_FRAMES:
        (time, frame), shown = shown, next(frames, None)
        yield PendingFrame(time, shown[0] if shown else time + step, partial(convert, frame))
    if dark and not bright:
        raise nearly_black_error(name)


class _StandardInput(io.RawIOBase):
    """Reports progress while it waits for bytes, since a camera that pauses has not hung the decoder."""

    def __init__(self, progress: ProgressCallback) -> None:
        self._progress = progress

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        while not select.select([0], [], [], 0.05)[0]:
            self._progress()
        return os.read(0, size)
