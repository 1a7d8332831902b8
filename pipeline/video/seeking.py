"""Two ways to avoid decoding a whole video: seek to a key frame, and predict frame times from the packets.

Neither may change a result. The tests compare both with sequential decoding.
"""

from collections.abc import Iterator
from contextlib import suppress
from itertools import dropwhile, islice
from pathlib import Path

import av
import numpy as np
from av.video.frame import PictureType

from fsar.errors import VideoError
from fsar.pipeline.video.clip import TIME_TOLERANCE, ProgressCallback, Seconds, check_length
from fsar.pipeline.video.container import check_stated_duration, damaged_error, open_video, stated_duration
from fsar.pipeline.video.sequential import FrameReader, Packet, TimedFrame, from_key_frame
from fsar.stores.listing import Source

_SEEKABLE = ("asf", "avi", "dv", "flv", "matroska", "mov", "mpegts", "mxf", "yuv4mpegpipe")
"""The formats in which a packet has the same timestamp after a seek as when it is read in order."""
_READ_PAST_END = 18
"""The packets to read past a clip's end. H.264 and H.265 store a frame at most 16 places out of order."""
_GREY_PALETTE = (np.arange(256, dtype=np.uint32) * 0x010101 + 0xFF000000).tobytes()

_joined: dict[tuple[Path, int, int], bool] = {}
"""Whether each file joins several recordings, by path, size and change time. Each is scanned once."""


def frames_around(source: Source, progress: ProgressCallback) -> Iterator[TimedFrame]:
    """Yield frames as sequential decoding would, from the start or earlier to one frame past the end."""
    start, end = source.interval
    back = 0.0
    while back < start:
        with open_video(source.path) as (container, stream):
            reader = FrameReader(source.path, container, stream, progress)
            packets = reader.packets()
            _, first = next(reader.frames(packets))
            if first.format.has_palette and bytes(first.planes[1]) != _GREY_PALETTE:
                break  # Any skipped packet could change the palette.
            target = (reader.origin or 0) + round((start - back) / reader.tick)
            if _seek(source.path, reader, target, progress):
                packets = reader.packets()
            else:
                packets = _skipped_to(target, packets)
            stream.codec_context.flush_buffers()
            frames = reader.frames(packets, end)
            head = []
            with suppress(VideoError):  # it may not have been a key frame at all
                head = list(islice(frames, 2))
            # A file's key frame flags can be wrong, so the decoder must confirm the key frame.
            key = len(head) == 2 and head[0][1].key_frame and head[0][1].pict_type == PictureType.I
            # Times that come from the order of the frames are reliable only from the second frame on.
            if key and head[1 if reader.order_only else 0][0] <= start + TIME_TOLERANCE:
                yield from head
                yield from frames
                return
        back = 4 * back + 1
    with open_video(source.path) as (container, stream):
        yield from FrameReader(source.path, container, stream, progress).frames(end=end)


def expected_times(source: Source, progress: ProgressCallback) -> Seconds:
    """Predict the times of the frames around the source's interval from the packets, without decoding."""
    start, end = source.interval
    with open_video(source.path) as (container, stream):
        reader = FrameReader(source.path, container, stream, progress)
        stated = stated_duration(container, stream)
        if not reader.may_be_joined:  # some headers count from a timestamp of zero
            check_length(source, min(stated - (stream.start_time or 0) * reader.tick, end) - start)
        stamps = (packet.pts or 0 for packet in from_key_frame(reader.packets()) if not packet.is_discard)
        found = list(islice(stamps, _READ_PAST_END))
        if not found:
            raise damaged_error(source.path, "it holds no frames")
        origin, beyond = min(found), 0
        if start > 5 and _seek(source.path, reader, origin + int((start - 5) / reader.tick), progress):
            stamps = (packet.pts or 0 for packet in reader.packets() if not packet.is_discard)
        for stamp in stamps:
            found.append(stamp)
            beyond += (stamp - origin) * reader.tick >= end
            if beyond > _READ_PAST_END:
                break
        else:
            if container.format.name in ("flv", "matroska,webm"):
                check_stated_duration(source.path, max(found) * reader.tick, stated)
    return np.asarray((np.unique(found) - origin) * reader.tick, np.float64)


def _skipped_to(stamp: int, packets: Iterator[Packet]) -> Iterator[Packet]:
    return dropwhile(lambda packet: (packet.pts or 0) < stamp, packets)


def _seek(path: str, reader: FrameReader, stamp: int, progress: ProgressCallback) -> bool:
    """Seek to a key frame near the timestamp. Return False if this file does not allow reliable seeking."""
    if reader.container.format.name.split(",")[0] not in _SEEKABLE:
        return False
    if reader.may_be_joined and _is_joined(path, progress):
        return False
    with suppress(av.FFmpegError, OverflowError):
        reader.container.seek(stamp, stream=reader.stream)
        return True
    return False


def _is_joined(path: str, progress: ProgressCallback) -> bool:
    stat = Path(path).stat()
    key = (Path(path).absolute(), stat.st_size, stat.st_ctime_ns)
    if key not in _joined:
        with open_video(path) as (container, stream):
            reader = FrameReader(path, container, stream, progress)
            _joined[key] = any(reader.joins for _ in reader.packets())
    return _joined[key]
