"""Decoding by decord, for comparison with code that uses it."""

from pathlib import Path

import numpy as np
from PIL import Image

from fsar.errors import VideoError
from fsar.pipeline.video.clip import Clip, Progress, choose_frames, scaled_size
from fsar.pipeline.video.container import Orientation, open_video
from fsar.pipeline.video.timeline import scan
from fsar.stores.listing import Source


def decode_with_decord(source: Source, fps: float, progress: Progress) -> Clip:
    import decord

    # decord follows playlists, hangs on files cut short and misreads the times in AVI: PyAV looks first.
    times = scan(Source(source.path, None, source.end), progress).times
    with open_video(source.path) as (container, stream):
        first = next(container.decode(stream), None)
        if first is not None and Orientation.of(first).mirrored:
            raise VideoError(f"{source.path} is stored mirrored, which decord ignores. Use --decoder pyav.")
    try:
        reader = decord.VideoReader(str(Path(source.path).absolute()), num_threads=1)
        chosen = choose_frames(times, source, fps).clip(max=len(reader) - 1)
        reader.seek_accurate(int(chosen[0]))
        position = int(chosen[0])
        for index in np.unique(chosen).tolist():
            if index > position:
                reader.skip_frames(index - position)
            pixels = reader.next().asnumpy()
            if pixels.shape[2] != 3:  # it takes the padding of a narrow frame's rows for more channels
                raise VideoError(f"decord garbles the frames of {source.path}. Use --decoder pyav.")
            picture = Image.fromarray(pixels)
            position = index + 1
            if index == chosen[0]:
                size = picture.size
                width, height = scaled_size(*size)
                frames = np.empty((len(chosen), height, width, 3), np.uint8)
            frames[chosen == index] = np.asarray(picture.resize((width, height), Image.Resampling.BOX))
            progress()
    except (decord.DECORDError, decord.DECORDLimitReachedError, RuntimeError, StopIteration) as error:
        raise VideoError(
            f"decord cannot decode {source.path}. Use --decoder pyav, which reads more."
        ) from error
    return Clip.of(frames, times[chosen], size)
