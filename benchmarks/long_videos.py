"""Long videos for timing. They repeat a short piece, since encoding all of them would take too long."""

from collections.abc import Iterable
from itertools import islice
from pathlib import Path

import av
import cv2
import numpy as np

from fsar.pipeline.video.sampling import sample_video
from fsar.stores.listing import Source

BITS_A_PIXEL = 0.13
"""8 Mbit/s for 1080p at 30 frames a second."""


def join_clips(clips: Iterable[Path], file: Path, seconds: int, size: tuple[int, int], fps: int) -> Path:
    """Encode the first seconds of the clips, one after the other and with a camera's noise."""
    samples = (x for clip in clips for x in sample_video(Source(str(clip)), rate=fps, progress=lambda: None))
    noise = np.random.default_rng(0).integers(0, 6, (7, *size[::-1], 3), np.uint8)
    with av.open(file, "w") as target:
        codec, options = ("libvpx", {}) if file.suffix == ".webm" else ("libx264", {"preset": "veryfast"})
        stream = target.add_stream(codec, fps, options, width=size[0], height=size[1], pix_fmt="yuv420p")
        stream.codec_context.gop_size = 2 * fps
        stream.codec_context.bit_rate = int(BITS_A_PIXEL * size[0] * size[1] * fps)
        for number, pixels in enumerate(islice((x.pixels for x in samples for _ in x.ticks), seconds * fps)):
            picture = cv2.add(cv2.resize(pixels, size), noise[number % len(noise)])
            target.mux(stream.encode(av.VideoFrame.from_ndarray(picture, "rgb24")))
        target.mux(stream.encode())
    return file


def repeat(piece: Path, file: Path, seconds: int, **options: str) -> Path:
    """Copy the packets of `piece` until `seconds` are filled. `options` are the muxer's."""
    with av.open(file, "w", options=options) as target, av.open(piece) as source:
        stream = target.add_stream_from_template(source.streams.video[0])
        for start in np.arange(0, seconds, source.duration / av.time_base).tolist():
            with av.open(piece) as again:
                for packet in again.demux(video=0):
                    if packet.pts is not None and packet.dts is not None and packet.time_base:
                        shift = round(start / packet.time_base)
                        packet.pts, packet.dts, packet.stream = packet.pts + shift, packet.dts + shift, stream
                        target.mux(packet)
    return file
