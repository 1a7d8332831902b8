"""Find or make a video that browsers play, and whose clock is the one that fsar's times refer to."""

import math
from collections.abc import Callable, Iterator
from fractions import Fraction
from itertools import chain
from pathlib import Path

import av
import numpy as np
from av.video.stream import VideoStream

from fsar.files import replacing
from fsar.pipeline.video.clip import Pixels
from fsar.pipeline.video.container import open_video, stated_duration
from fsar.pipeline.video.sampling import Sample, sample_video
from fsar.pipeline.video.sequential import FrameReader
from fsar.progress import Progress
from fsar.stores.fingerprint import stamp
from fsar.stores.listing import Source

PREVIEW_FPS = 30
"""A preview has at most this many frames a second."""

_MP4 = ("mov", {"h264"}, {"aac", "mp3"})
_BROWSER_FORMATS = {
    ".mp4": _MP4,
    ".m4v": _MP4,
    ".mov": _MP4,
    ".webm": ("matroska", {"vp8", "vp9"}, {"opus", "vorbis"}),
}
"""The container, video codecs and audio codecs that all common browsers play, by the file's extension."""
_LATEST_START = 0.01
"""Seconds. fsar counts from the first frame and a browser from 0, so that frame may come no later."""
_IDR = 5
_ENCODER_OPTIONS = {"preset": "veryfast", "crf": "28", "g": "60", "bf": "0", "colorspace": "smpte170m"}
_TICK = Fraction(1, 90_000)


def playable(video: Path, seconds: float, previews: Path) -> Path:
    """Return `video` if browsers play it, or else a small silent copy in the folder `previews`.

    A copy is named after the video's path, size and modification time, so it is made only once.
    """
    if video.is_file() and _browsers_play(video):
        return video
    preview = previews / f"{stamp(Source(str(video.resolve())))}.mp4"
    if not preview.exists():
        title = f"Converting {video.name} for the browser"
        with Progress(title, math.ceil(seconds), unit="seconds") as progress, replacing(preview) as draft:
            samples = sample_video(Source(str(video)), rate=PREVIEW_FPS, progress=lambda: None)
            _encode(samples, draft, progress.advance)
    return preview


def _browsers_play(video: Path) -> bool:
    if (expected := _BROWSER_FORMATS.get(video.suffix.lower())) is None:
        return False
    container_name, video_codecs, audio_codecs = expected
    with open_video(str(video)) as (container, stream):
        sounds = [each.codec_context for each in container.streams.audio]
        if not (
            container.format.name.startswith(container_name)
            and len(container.streams.video) == 1
            and stream.codec_context.codec.canonical_name in video_codecs
            and all(sound and sound.codec.canonical_name in audio_codecs for sound in sounds)
            and stated_duration(container, stream)  # a browser cannot seek in a live WebM
        ):
            return False
        reader = FrameReader(str(video), container, stream)
        packets = reader.packets()
        opening = next(packets)
        _, first = next(reader.frames(chain([opening], packets)))
        matrix = first.side_data.get("DISPLAYMATRIX")
        is_mirrored = matrix is not None and (
            np.linalg.det(np.frombuffer(bytes(matrix), np.int32).reshape(3, 3)[:2, :2]) < 0
        )
        return bool(
            first.format.name in ("yuv420p", "yuvj420p")
            and not (opening.is_discard or is_mirrored or reader.order_only)
            and abs((reader.origin or 0) * reader.tick) <= _LATEST_START
            and (container_name != "mov" or _key_frames_are_idr(video, stream))
        )


def _key_frames_are_idr(video: Path, stream: VideoStream) -> bool:
    """Check a sample of the H.264 key frames. After a seek to another kind, browsers fail or show noise."""
    keys = [entry for entry in stream.index_entries if entry.is_keyframe]
    length_bytes = int.from_bytes((stream.codec_context.extradata or b"")[4:5]) % 4 + 1
    with video.open("rb") as file:
        for entry in keys[:: len(keys) // 32 + 1]:
            file.seek(entry.pos)
            packet, kinds = memoryview(file.read(entry.size)), set()
            while len(packet) > length_bytes:  # each NAL unit follows its length, and begins with its kind
                kinds.add(packet[length_bytes] % 32)
                packet = packet[length_bytes + int.from_bytes(packet[:length_bytes]) :]
            if _IDR not in kinds:
                return False
    return bool(keys)


def _encode(samples: Iterator[Sample], target: Path, advance: Callable[[int], None]) -> None:
    """Write H.264 in which each sample comes on screen when the one before it leaves."""
    first = next(samples)
    with target.open("wb") as file, av.open(file, "w", format="mp4") as container:
        stream = container.add_stream("libx264", rate=PREVIEW_FPS, options=_ENCODER_OPTIONS)
        assert isinstance(stream, VideoStream)
        encoder = stream.codec_context
        encoder.height, encoder.width = (side + side % 2 for side in first.pixels.shape[:2])
        encoder.pix_fmt, encoder.time_base, encoder.thread_count = "yuv420p", _TICK, 1
        time, latest = 0.0, -1

        def write(pixels: Pixels, seconds: float) -> None:
            nonlocal latest
            frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
            latest = max(round(seconds / _TICK), latest + 1)
            frame.pts, frame.time_base = latest, _TICK
            container.mux(stream.encode(frame))

        for sample in chain([first], samples):
            write(sample.pixels, time)
            advance(math.ceil(sample.until) - math.ceil(time))
            time = sample.until
        write(sample.pixels, time - 0.5 / PREVIEW_FPS)  # or a long last frame would end early
        container.mux(stream.encode())
