"""Decode a video file or a folder of frames. This is the entry point of the package."""

import math
import re
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

from fsar.errors import FsarError, UsageError, VideoError
from fsar.pipeline.video.clip import KEYFRAMES, DecodedClip, ProgressCallback, past_the_end_error
from fsar.pipeline.video.container import frame_seconds, open_video, stated_duration, unreadable_error
from fsar.pipeline.video.frame_folder import decode_folder, folder_duration
from fsar.pipeline.video.seeking import expected_times, frames_around
from fsar.pipeline.video.with_decord import decode_with_decord
from fsar.pipeline.video.with_pyav import decode_with_pyav
from fsar.stores.listing import Source

DECODERS: dict[str, Callable[[Source, float, int, ProgressCallback], DecodedClip]] = {
    "pyav": decode_with_pyav,
    "decord": decode_with_decord,
}
_URL = re.compile(r"(?:^|/)([A-Za-z][A-Za-z0-9+]+):/+(.*)")
"""It also matches a URL that was mistaken for a relative path and joined to a folder."""


def require_decoder(name: str) -> None:
    """Check that the decoder is available, so that the job fails once and not for every video."""
    if name not in DECODERS:
        raise UsageError(f"There is no decoder {name!r}. Choose {' or '.join(DECODERS)}.")
    if name == "decord" and find_spec("decord") is None:
        raise FsarError(
            "decord is not installed. Run `pip install decord`, or leave out --decoder to use PyAV."
        )


def decode(
    source: Source,
    *,
    fps: float,
    frames: int = KEYFRAMES,
    decoder: str = "pyav",
    progress: ProgressCallback = lambda: None,
) -> DecodedClip:
    """Decode the frames to track at `fps`; `frames` of them are cached. A bad source raises `VideoError`."""
    require_decoder(decoder)
    if not 0 < fps < math.inf:
        raise UsageError(f"The tracking rate must be above 0 frames a second, not {fps}.")
    with reading(source) as is_folder:
        return (decode_folder if is_folder else DECODERS[decoder])(source, fps, frames, progress)


def duration(source: Source, *, progress: ProgressCallback = lambda: None) -> float:
    """Return the seconds from the source's start to its end, or to the end of the video's last frame."""
    with reading(source) as is_folder:
        total = folder_duration(source.path) if is_folder else _file_duration(source.path, progress)
    start, end = source.interval
    if start >= total:
        raise past_the_end_error(source, total)
    return min(end, total) - start


def _file_duration(path: str, progress: ProgressCallback) -> float:
    """Find the end of the last frame. The header's duration may include audio, or be missing."""
    with open_video(path) as (container, stream):
        stated, step = stated_duration(container, stream), frame_seconds(stream)
    expected = expected_times(Source(path, max(stated - 1, 0.0)), progress)[-1]
    return max(time for time, _ in frames_around(Source(path, float(expected)), progress)) + step


@contextmanager
def reading(source: Source) -> Iterator[bool]:
    """Check the source, yield whether it is a folder, and turn an `OSError` into a `VideoError`."""
    start, end = source.interval
    if not 0 <= start < end:
        raise VideoError(
            f"The clip of {source.path} runs from {start:g} s to {end:g} s. "
            "Give a start of 0 or more, and an end after it."
        )
    try:
        mode = Path(source.path).stat().st_mode
        if not (stat.S_ISDIR(mode) or stat.S_ISREG(mode)):
            raise VideoError(f"{source.path} is a pipe or a device. Save the video as a file first.")
        yield stat.S_ISDIR(mode)
    except OSError as error:
        if isinstance(error, FileNotFoundError) and (url := _URL.search(source.path)):
            raise VideoError(
                f"{url[1]}://{url[2]} is a URL, and videos are read only from files. Download it first, and "
                "give the path of the file."
            ) from error
        raise unreadable_error(source.path, error) from error
