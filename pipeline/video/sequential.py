"""Sequential decoding from the first frame. It defines which frames a video has, and when each is shown.

Nothing here seeks or looks ahead, so it serves a pipe as well as a file:

    for time, frame in FrameReader(name, container, stream).frames(): ...
"""

import math
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, dropwhile, islice
from typing import Any, TypeAlias

import av
from av.container import InputContainer
from av.video.stream import VideoStream

from fsar.pipeline.video.clip import ProgressCallback
from fsar.pipeline.video.container import damaged_error, demux
from fsar.pipeline.video.truncation import joined_error

Packet: TypeAlias = "av.Packet[Any]"
TimedFrame = tuple[float, av.VideoFrame]

_ORDER_ONLY = ("asf", "avi", "mpeg")
_THREADED_PIXELS = 1280 * 720
"""For frames with fewer pixels, decoding with several threads is slower."""
_LONGEST_PAUSE = 10.0
"""Seconds. In an MPEG stream, a longer jump of the timestamps is where two recordings were joined."""
_LONGEST_ABSENCE = 30
"""Frames. If another video stream has more in a row, it does not run beside ours but takes its place."""


def from_key_frame(packets: Iterable[Packet]) -> Iterator[Packet]:
    """Drop the packets before the first key frame, which refer to frames that are not there."""
    return dropwhile(lambda packet: not packet.is_keyframe, packets)


class FrameReader:
    """Decodes one open video. A timestamp is a whole number of ticks, and a time is in seconds."""

    def __init__(
        self,
        name: str,
        container: InputContainer,
        stream: VideoStream,
        progress: ProgressCallback = lambda: None,
    ) -> None:
        self._name, self._progress = name, progress
        self.container, self.stream = container, stream
        codec, flags = stream.codec_context, av.format.Flags(container.format.flags)
        codec.thread_type = "AUTO"
        codec.thread_count = 4 if codec.width * codec.height >= _THREADED_PIXELS else 1
        self.tick = float(stream.time_base or 1)
        self.step = max(round(1 / float(stream.guessed_rate or 25) / self.tick), 1)
        """Ticks from one frame to the next, at the rate that the header states."""
        self.origin: int | None = None
        """The timestamp of the first frame, once it is decoded."""
        self.may_be_joined = av.format.Flags.ts_discont in flags
        self.joins: list[int] = []
        """The timestamps of the joins between two recordings that the packets read so far have crossed."""
        self.order_only = av.format.Flags.no_timestamps in flags or container.format.name in _ORDER_ONLY
        """Whether the file says only when each frame is decoded, and not when it is shown."""
        self._delay: int | None = None
        self._sent = self._failures = 0

    def packets(self) -> Iterator[Packet]:
        """Yield the video's packets, with each `pts` corrected so that timestamps do not jump at a join."""
        shift, latest, previous = 0, None, None
        longest = max(_LONGEST_PAUSE / self.tick, 2 * self.step)
        others: Counter[int] = Counter()
        for packet in demux(
            self.container, *(self.container.streams.video if self.may_be_joined else [self.stream])
        ):
            self._progress()
            if packet.stream_index != self.stream.index:
                others[packet.stream_index] += 1
                if others[packet.stream_index] > _LONGEST_ABSENCE:
                    raise joined_error(self._name)
                continue
            others.clear()
            if self.origin is None and latest is None and self.container.format.name.startswith("mov"):
                # B-frames with pts equal to dts mean a raw stream that was copied into MP4.
                self.order_only = self.stream.codec_context.has_b_frames and packet.pts == packet.dts
            stamp = packet.dts if self.order_only or packet.pts is None else packet.pts
            following = 0 if latest is None else latest + self.step
            if packet.dts is not None and stamp is not None:
                jump = 0 if previous is None else packet.dts - previous
                if self.may_be_joined and not -2 * self.step <= jump <= longest:
                    shift = following - stamp
                    self.joins.append(following)
                elif jump < -max(1 / self.tick, 2 * self.step) and "matroska" in self.container.format.name:
                    raise joined_error(self._name)
                previous = packet.dts
            packet.pts = stamp = following if stamp is None else stamp + shift
            latest = stamp if latest is None else max(latest, stamp)
            yield packet

    def frames(self, packets: Iterable[Packet] | None = None, end: float = math.inf) -> Iterator[TimedFrame]:
        """Yield each frame with its time since the first. Stop after one frame at `end` or later."""
        self._sent = self._failures = 0
        packets = from_key_frame(self.packets() if packets is None else packets)
        packets = chain(list(islice(packets, 1)), packets)  # the first one may change `order_only`
        time = stamp = -math.inf
        for stamp, frame in self._stamped_by_order(packets) if self.order_only else self._stamped(packets):
            self.origin = stamp if self.origin is None else self.origin
            time = max(time, (stamp - self.origin) * self.tick)
            yield time, frame
            if time >= end:
                break
        if self.origin is None:
            raise damaged_error(self._name, "none of its frames can be decoded")
        if time < end and self.joins and stamp < self.joins[-1]:  # the last recording is in another codec
            raise joined_error(self._name)
        if self._failures > max(2, self._sent // 20):
            raise damaged_error(
                self._name, f"{self._failures} of the {self._sent} frames read cannot be decoded"
            )

    def _decoded(self, packets: Iterable[Packet]) -> Iterator[av.VideoFrame]:
        """Decode packets. A frame's `dts` is the number of the packet after which the decoder gave it."""
        for packet in packets:
            packet.dts = self._sent
            self._sent += 1
            try:
                yield from self.stream.codec_context.decode(packet)
            except av.FFmpegError:
                self._failures += 1
        with suppress(av.FFmpegError):
            yield from self.stream.codec_context.decode(None)

    def _stamped(self, packets: Iterable[Packet]) -> Iterator[tuple[int, av.VideoFrame]]:
        stamp = 0
        for frame in self._decoded(packets):
            stamp = stamp + self.step if frame.pts is None else frame.pts
            yield stamp, frame

    def _stamped_by_order(self, packets: Iterable[Packet]) -> Iterator[tuple[int, av.VideoFrame]]:
        """Give timestamps to the frames of a file that has only decoding times.

        The decoder returns frames in display order, a fixed number of packets late. They take the packets'
        timestamps in turn. If a packet produces no frame, the previous frame is repeated.
        """
        waiting: deque[int] = deque()

        def noted() -> Iterator[Packet]:
            for packet in packets:
                waiting.append(packet.pts or 0)
                yield packet

        shown, stamp = None, 0
        for frame in self._decoded(noted()):
            self._delay = frame.dts or 0 if self._delay is None else self._delay
            due = 1 if frame.dts is None else frame.dts - self._delay + 1 - (self._sent - len(waiting))
            if due <= 0 and shown is None:  # a seek can shorten the delay of the first frame
                stamp = waiting[0] - self.step
            for remaining in reversed(range(min(due, len(waiting)))):
                stamp = waiting.popleft()
                if remaining and shown is not None:
                    yield stamp, shown
            yield stamp, (shown := frame)
        if shown is not None:
            yield from ((stamp, shown) for stamp in waiting)
