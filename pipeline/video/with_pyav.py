"""Decode with PyAV, the default decoder."""

from dataclasses import replace

import numpy as np

from fsar.pipeline.video.clip import DecodedClip, ProgressCallback, Seconds, choose_frames
from fsar.pipeline.video.convert import FrameConverter, is_nearly_black, nearly_black_error
from fsar.pipeline.video.seeking import expected_times, frames_around
from fsar.stores.listing import Source


def decode_with_pyav(source: Source, fps: float, cached: int, progress: ProgressCallback) -> DecodedClip:
    """Decode a clip, keeping only the predicted frames. Decode again if the prediction was wrong."""
    times = expected_times(source, progress)
    wanted = times[
        choose_frames(times, replace(source, start=min(source.start or 0.0, times[-1])), fps, cached)
    ]
    clip, times = _read(source, wanted, cached, progress)
    chosen = times[choose_frames(times, source, fps, cached)]
    if clip is None or not np.array_equal(chosen, wanted):
        clip, _ = _read(source, chosen, cached, progress)
    assert clip is not None
    return clip


def _read(
    source: Source, wanted: Seconds, cached: int, progress: ProgressCallback
) -> tuple[DecodedClip | None, Seconds]:
    """Return a clip of the frames at the `wanted` times, or None, and the times of all decoded frames."""
    clip, times, keep = None, [], set(wanted.tolist())
    for time, frame in frames_around(source, progress):
        times.append(time)
        if time not in keep:
            continue
        if clip is None:
            convert = FrameConverter(source.path, frame)
            clip = DecodedClip.of(
                np.empty((len(wanted), *convert.shape), np.uint8), wanted, convert.size, cached
            )
        clip.frames[wanted == time] = convert(frame)
    if clip is not None and is_nearly_black(frame, clip.frames):
        raise nearly_black_error(source.path)
    return clip, np.array(times)
