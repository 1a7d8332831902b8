"""When each frame of a file is shown, learnt from its packets without decoding them.

Headers cannot be trusted for this, and knowing it beforehand lets the decoder keep only the frames it needs.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import dropwhile
from typing import Any

import av
import numpy as np
from av.container import InputContainer
from av.video.stream import VideoStream
from numpy.typing import NDArray

from fsar.pipeline.video.clip import SLACK, Indices, Progress, Seconds, check_length
from fsar.pipeline.video.container import damaged, open_video, stated_duration
from fsar.pipeline.video.truncation import cut_short
from fsar.stores.listing import Source

_READ_PAST_END = 18
"""Packets. H.264 and H.265 store a frame at most 16 places from where it is shown."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Timeline:
    """The P packets that `packets(..., seek)` begins with, which hold N frames."""

    seek: float | None
    times: Seconds
    """(N,) ascending, from the first frame of the file."""
    ranks: Indices
    """(P,) each packet's index into `times`; -1 for one that is decoded but never shown."""
    keys: NDArray[np.bool_]
    """(P,) where decoding can begin."""
    exact: bool
    """False where the file gives only the order of decoding. A rank may then be off by a few frames."""


def packets(container: InputContainer, stream: VideoStream, seek: float | None) -> Iterator["av.Packet[Any]"]:
    """The stream's packets, from its beginning or from a key frame near `seek` seconds."""
    if seek is not None:
        container.seek(int((_origin(stream) + seek) / _tick(stream)), stream=stream)
    filled = _demuxed(container, stream)
    return filled if seek is None else dropwhile(lambda packet: not packet.is_keyframe, filled)


def _demuxed(container: InputContainer, *streams: VideoStream) -> Iterator["av.Packet[Any]"]:
    with suppress(IndexError):  # from PyAV at the end of a file in which a new stream began midway
        yield from (packet for packet in container.demux(*streams) if packet.size)


def scan(source: Source, progress: Progress) -> Timeline:
    """The timeline of the source's part of its file. Seeks land late in some formats, and are then redone."""
    start, back = source.start or 0.0, 0.0
    while back < start:
        timeline = _scan(source, start - back, progress)
        if timeline is not None and timeline.times[0] <= start + SLACK:
            return timeline
        back = 4 * back + 1
    timeline = _scan(source, None, progress)
    if timeline is None:
        raise damaged(source.path, "it holds no frames")
    return timeline


def _scan(source: Source, seek: float | None, progress: Progress) -> Timeline | None:
    with open_video(source.path) as (container, stream):
        start, end = source.start or 0.0, np.inf if source.end is None else source.end
        stated = stated_duration(container, stream)
        if stated is not None:
            check_length(source, min(stated, end) - start)
        if seek is not None and stream.start_time is None:
            return None  # a bare stream has no timestamps to seek by
        tick, origin = _tick(stream), _origin(stream)
        step = 1 / float(stream.guessed_rate or 25)
        restarts = av.format.Flags.ts_discont in av.format.Flags(container.format.flags)
        exact = container.format.name != "avi"  # where FFmpeg's times of showing are guesses
        stamps: list[tuple[float, float, bool, bool]] = []
        decoded, shift, beyond = -step, -origin, 0
        try:
            found = packets(container, stream, seek)
        except av.FFmpegError:
            return None
        for packet in found:
            progress()
            previous = decoded
            decoded = previous + step if packet.dts is None else packet.dts * tick + shift
            if restarts and stamps and decoded < previous - 2 * step:  # recordings joined end to end
                shift += previous + step - decoded
                decoded = previous + step
            exact = exact and packet.pts is not None
            shown = decoded if packet.pts is None else packet.pts * tick + shift
            stamps.append((shown, decoded, packet.is_keyframe, packet.is_discard))
            beyond += shown >= end
            if beyond > _READ_PAST_END:
                break
        else:
            if stamps and container.format.name in ("flv", "matroska,webm") and stated is not None:
                _check_reaches(source.path, max(stamp[0] for stamp in stamps) + origin, stated)
    return _ranked(np.array(stamps), seek, exact) if stamps else None


def _ranked(stamps: Seconds, seek: float | None, exact: bool) -> Timeline | None:
    when, keys, visible = stamps[:, 0 if exact else 1], stamps[:, 2] > 0, stamps[:, 3] == 0
    first_key = int(keys.argmax())
    visible[:first_key] = False  # these, and frames shown before it, refer to frames that are not there
    visible &= when >= when[first_key]
    if not visible.any():
        return None
    order = np.flatnonzero(visible)[np.argsort(when[visible], kind="stable")]
    ranks = np.full(len(when), -1, np.int64)
    ranks[order] = np.arange(len(order))
    times = when[order] if seek is not None else when[order] - min(when[order[0]], 0)
    return Timeline(seek=seek, times=times, ranks=ranks, keys=keys, exact=exact)


def _check_reaches(path: str, last: float, stated: float) -> None:
    """Refuse a file in which neither picture nor sound lasts as long as the header says."""
    enough = 0.9 * stated - 0.5
    if last >= enough:
        return
    with open_video(path) as (container, _):
        for packet in _demuxed(container):
            if packet.pts is not None and (packet.pts + (packet.duration or 0)) * packet.time_base >= enough:
                return
    raise cut_short(path, f"it stops after {last:.1f} s of {stated:.1f}")


def _tick(stream: VideoStream) -> float:
    return float(stream.time_base or 1)


def _origin(stream: VideoStream) -> float:
    return (stream.start_time or 0) * _tick(stream)
