"""Open a video file with PyAV, without letting FFmpeg open any other file or address."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import av
from av.container import InputContainer
from av.stream import Disposition
from av.video.stream import VideoStream

from fsar.errors import TransientVideoError, VideoError
from fsar.pipeline.video.clip import check_size
from fsar.pipeline.video.truncation import check_not_truncated, truncated_error

# FFmpeg detects the format from the content, not from the extension. These formats hold their own frames.
# Playlists are left out, because they would make FFmpeg open other files or the network.
_OPTIONS = {
    "format_whitelist": "asf,avi,dv,flv,gif,h264,hevc,ivf,m4v,matroska,mjpeg,mov,mpeg,mpegts,mpegvideo,mxf,"
    "nut,ogg,rm,yuv4mpegpipe",
    "protocol_whitelist": "file",
}
# PyAV 18, the last for Python 3.11, refuses tags that are not UTF-8 unless told. Later ones lack the keyword.
_IGNORE_BAD_TAGS: dict[str, Any] = {"metadata_errors": "ignore"} if av.__version__.startswith("18.") else {}


@contextmanager
def open_video(path: str) -> Iterator[tuple[InputContainer, VideoStream]]:
    """Yield the container and its main video stream. An FFmpeg error in the block raises `VideoError`."""
    check_not_truncated(path)
    try:
        container = av.open(
            f"file:{Path(path).absolute()}", "r", container_options=_OPTIONS, **_IGNORE_BAD_TAGS
        )
    except av.FFmpegError as error:
        raise VideoError(
            f"{path} is not a video, or its header is missing or damaged. Replace or remove it."
        ) from error
    with container:
        try:
            stream = _main_stream(path, container)
            if container.format.name.startswith("mov"):
                _check_holds_last_frame(path, stream)
            yield container, stream
        except av.FFmpegError as error:
            # For some damaged data FFmpeg returns -1, which PyAV reports as EPERM.
            if isinstance(error, OSError) and error.errno != errno.EPERM:
                raise unreadable_error(path, error) from error
            raise damaged_error(path, str(error.strerror)) from error


@contextmanager
def open_pipe(name: str, pipe: BinaryIO) -> Iterator[tuple[InputContainer, VideoStream]]:
    """Like `open_video`, for bytes that can be read only once and in order."""
    advice = "Send a format that needs no seeking, as `ffmpeg -i INPUT -f matroska -` does."
    try:
        with av.open(pipe, "r", container_options=_OPTIONS, **_IGNORE_BAD_TAGS) as container:
            yield container, _main_stream(name, container)
    except av.FFmpegError as error:
        raise VideoError(f"{name} cannot be read as a video ({error.strerror}). {advice}") from error


def frame_seconds(stream: VideoStream) -> float:
    """Return the time from one frame to the next, at the rate that the header states."""
    return 1 / float(stream.guessed_rate or 25)


def damaged_error(path: str, evidence: str) -> VideoError:
    return VideoError(f"{path} is damaged: {evidence}. Replace or remove it.")


def unreadable_error(path: str, error: OSError) -> TransientVideoError:
    return TransientVideoError(
        f"{path} cannot be read: {error.strerror}. Check its path, its permissions and its disk."
    )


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


def demux(container: InputContainer, *streams: VideoStream) -> Iterator["av.Packet[Any]"]:
    with suppress(IndexError):  # PyAV raises this at the end of a file in which a new stream began midway.
        yield from (packet for packet in container.demux(*streams) if packet.size)


def stated_duration(container: InputContainer, stream: VideoStream) -> float:
    """Return the duration in seconds that the header states, or 0 if it states none. It may be wrong."""
    if stream.duration and stream.time_base:
        return float(stream.duration * stream.time_base)
    return (container.duration or 0) / av.time_base


def check_stated_duration(path: str, last: float, stated: float) -> None:
    """Refuse a file in which neither the video nor the audio lasts as long as the header says."""
    enough = 0.9 * stated - 0.5
    if last >= enough:
        return
    with open_video(path) as (container, _):
        for packet in demux(container):
            if packet.pts is not None and (packet.pts + (packet.duration or 0)) * packet.time_base >= enough:
                return
    raise truncated_error(path, f"it stops after {last:.1f} s of {stated:.1f}")


def _check_holds_last_frame(path: str, stream: VideoStream) -> None:
    size = Path(path).stat().st_size
    for entry in stream.index_entries[-1:]:
        if entry.pos + entry.size > size:
            raise truncated_error(path, f"it has {size:,} bytes of at least {entry.pos + entry.size:,}")
