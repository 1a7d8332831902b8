"""Decode with decord, for comparison with code that uses it."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fsar.errors import VideoError
from fsar.pipeline.video.clip import DecodedClip, Pixels, ProgressCallback
from fsar.pipeline.video.seeking import frames_around
from fsar.pipeline.video.with_pyav import decode_with_pyav
from fsar.stores.listing import Source

_TOLERANCE = 24
"""The grey levels by which a block of 4×4 pixels may differ between decord's and PyAV's image of a frame."""


def decode_with_decord(source: Source, fps: float, cached: int, progress: ProgressCallback) -> DecodedClip:
    """Return decord's pixels for the frames that PyAV chooses. decord seeks inexactly, so it never seeks."""
    import decord

    # decord follows playlists, hangs on files cut short and misreads times: PyAV reads the file first.
    clip = decode_with_pyav(source, fps, cached, progress)
    refusal = VideoError(f"decord does not decode {source.path} correctly. Use --decoder pyav.")
    try:
        reader = decord.VideoReader(str(Path(source.path).absolute()), num_threads=1)
        previous = None
        for time, frame in frames_around(replace(source, start=None), progress):
            if frame is not previous:  # Otherwise the previous frame is repeated.
                pixels, previous = reader.next().asnumpy(), frame
            if (places := clip.times == time).any():
                expected = clip.frames[places.argmax()]
                # decord mistakes the row padding of a narrow frame for extra channels.
                if pixels.shape[2] != 3:
                    raise refusal
                picture = np.asarray(
                    Image.fromarray(pixels).resize(expected.shape[1::-1], Image.Resampling.BOX)
                )
                if np.abs(_blocks(picture) - _blocks(expected)).max() > _TOLERANCE:
                    raise refusal
                clip.frames[places] = picture
    except (decord.DECORDError, decord.DECORDLimitReachedError, RuntimeError, StopIteration) as error:
        raise refusal from error
    return clip


def _blocks(picture: Pixels) -> NDArray[np.int16]:
    return np.asarray(Image.fromarray(picture).convert("L").reduce(4), np.int16)
