"""The default decoder."""

from collections.abc import Iterator
from contextlib import suppress

import av
import numpy as np
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray

from fsar.pipeline.video.clip import Clip, Indices, Progress, check_size, choose_frames, scaled_size
from fsar.pipeline.video.container import Orientation, damaged, open_video
from fsar.pipeline.video.timeline import Timeline, packets, scan
from fsar.stores.listing import Source

_THREADED_PIXELS = 1280 * 720
"""Below this, threads cost more than they save."""
_SHORTEST_JUMP = 30
"""Packets. Fewer are decoded rather than passed over, as some files mark every frame as a key frame."""
_NOT_INTERLACED = (0, 1)


def decode_with_pyav(source: Source, fps: float, progress: Progress) -> Clip:
    """Every frame takes the size and orientation of the first."""
    timeline = scan(source, progress)
    chosen = choose_frames(timeline.times, source, fps)
    ranks = np.unique(chosen)
    reformatter = VideoReformatter()
    picked = _pick(source.path, _decoded(source.path, timeline, ranks, progress), ranks)
    for rank, frame in zip(ranks, picked, strict=True):
        check_size(source.path, frame.width, frame.height)
        if rank == ranks[0]:
            orientation = Orientation.of(frame)
            size = orientation.size(frame.width, frame.height)
            width, height = scaled_size(frame.width, frame.height)
            frames = np.empty((len(chosen), *orientation.size(width, height)[::-1], 3), np.uint8)
        rgb = reformatter.reformat(frame, width, height, "rgb24", interpolation="AREA", threads=1)
        frames[chosen == rank] = orientation.apply(rgb.to_ndarray().astype(np.uint8, copy=False))
    return Clip.of(frames, timeline.times[chosen], size)


def _pick(path: str, decoded: Iterator[tuple[int, av.VideoFrame]], ranks: Indices) -> Iterator[av.VideoFrame]:
    """The frame of each of the ascending `ranks`, or the one before where a packet yielded none."""
    done, held = 0, None
    for rank, frame in decoded:
        while done < len(ranks) and ranks[done] <= rank:
            yield frame if held is None or ranks[done] == rank else held
            done += 1
        held = frame
    if held is None:
        raise damaged(path, "none of its frames can be decoded")
    yield from [held] * (len(ranks) - done)


def _decoded(
    path: str, timeline: Timeline, wanted: Indices, progress: Progress
) -> Iterator[tuple[int, av.VideoFrame]]:
    """Frames and their ranks in the order of showing: the `wanted` ones, and others on the way to them."""
    kept = np.isin(timeline.ranks, wanted)
    with open_video(path) as (container, stream):
        codec = stream.codec_context
        codec.thread_type = "AUTO"
        codec.thread_count = 4 if codec.width * codec.height >= _THREADED_PIXELS else 1
        needed = _needed(timeline, kept, 0 if codec.codec.intra_only else _SHORTEST_JUMP)
        # Whole H.264 frames that nothing refers to need no decoding. H.265's mark does not promise that.
        can_skip = timeline.exact and codec.name == "h264" and codec.field_order in _NOT_INTERLACED
        failures, lag, rank = 0, None, -1
        last = int(np.flatnonzero(needed)[-1])
        for index, packet in zip(range(last + 1), packets(container, stream, timeline.seek), strict=False):
            progress()
            if not needed[index]:
                continue
            if index == 0 or not needed[index - 1]:
                began, lag = index, None
            # The decoder hands these back on the frame: the `pts` of its own packet, and the `dts` of the
            # packet that let it out.
            packet.pts, packet.dts = int(timeline.ranks[index]), index
            if can_skip:
                codec.skip_frame = "DEFAULT" if kept[index] else "NONREF"
            frames = []
            try:
                frames += codec.decode(packet)
            except av.FFmpegError:
                failures += 1
            if index == last or not needed[index + 1]:
                with suppress(av.FFmpegError):
                    frames += codec.decode(None)
                codec.flush_buffers()
            for frame in frames:
                if timeline.exact and frame.pts is not None:
                    rank = frame.pts
                elif frame.dts is None:
                    rank = max(rank + 1, int(timeline.ranks[began]))
                else:
                    lag = frame.dts - began if lag is None else lag
                    rank = int(timeline.ranks[max(frame.dts - lag, 0)])
                yield rank, frame
    if failures > max(2, int(needed.sum()) // 20):
        raise damaged(path, f"{failures} of the {needed.sum()} frames read cannot be decoded")


def _needed(timeline: Timeline, kept: NDArray[np.bool_], shortest_jump: int) -> NDArray[np.bool_]:
    """(P,) the packets to decode: from the key frame before each `kept` frame, up to that frame."""
    needed = np.zeros(len(timeline.ranks), np.bool_)
    keys = np.flatnonzero(timeline.keys)
    margin = 0 if timeline.exact else 4  # for frames that are stored out of order
    reached = 0
    for index in np.flatnonzero(kept).tolist():
        # A frame stored after a key frame but shown before it also leans on the key frame before that.
        usable = keys[(keys <= index - margin) & (timeline.ranks[keys] <= timeline.ranks[index])]
        key = usable[-1] if len(usable) else 0
        needed[key if key - reached >= shortest_jump else min(key, reached) : index + margin + 1] = True
        reached = index + margin + 1
    return needed
