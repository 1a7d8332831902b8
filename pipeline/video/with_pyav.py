"""The default decoder."""

from dataclasses import replace

import numpy as np

from fsar.pipeline.video.clip import DecodedClip, Progress, Seconds, choose_frames
from fsar.pipeline.video.convert import Converter
from fsar.pipeline.video.shortcuts import expected_times, frames_around
from fsar.stores.listing import Source


def decode_with_pyav(source: Source, fps: float, cached: int, progress: Progress) -> DecodedClip:
    """Only the frames that are expected to be chosen are kept. If others are chosen, it decodes again."""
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
    source: Source, wanted: Seconds, cached: int, progress: Progress
) -> tuple[DecodedClip | None, Seconds]:
    """The clip of the frames at the `wanted` times, if there are any, and the times of all frames decoded."""
    clip, times, keep = None, [], set(wanted.tolist())
    for time, frame in frames_around(source, progress):
        times.append(time)
        if time not in keep:
            continue
        if clip is None:
            convert = Converter(source.path, frame)
            clip = DecodedClip.of(
                np.empty((len(wanted), *convert.shape), np.uint8), wanted, convert.size, cached
            )
        clip.frames[wanted == time] = convert(frame)
    return clip, np.array(times)
