"""Videos whose frames show their own number, in any codec and with any timestamps."""

from fractions import Fraction

import av
import numpy as np

BITS = 12


def numbered(number, size=(96, 32)):
    """The number in binary, as black and white columns."""
    width, height = size
    row = ((number >> (np.arange(width) * BITS // width)) & 1) * 255
    return np.broadcast_to(row[None, :, None], (height, width, 3)).astype(np.uint8).copy()


def numbers(clip):
    _, height, width, _ = clip.frames.shape
    bits = clip.frames[:, height // 2, ((np.arange(BITS) + 0.5) * width / BITS).astype(int), 1] > 128
    return (bits @ (1 << np.arange(BITS))).tolist()


def encode(
    path, frames=60, codec="libx264", *, fps=30, pix_fmt="yuv420p", times=None, options=None, muxer=None,
    sound=0, prepare=lambda stream: None,
):  # fmt: skip
    """`frames` is a count or the pictures; `times` their seconds; `sound` seconds of silence."""
    pictures = [numbered(n) for n in range(frames)] if isinstance(frames, int) else frames
    with av.open(f"file:{path}", "w", container_options=muxer or {}) as container:
        audio = container.add_stream("aac", rate=8000, layout="mono") if sound else None
        if len(pictures):
            quiet = {"x265-params": "log-level=none"} if codec == "libx265" else {}
            stream = container.add_stream(codec, rate=fps, options=quiet | (options or {}))
            stream.codec_context.height, stream.codec_context.width = pictures[0].shape[:2]
            stream.codec_context.pix_fmt = pix_fmt
            stream.codec_context.thread_count = 1
            if times is not None:
                stream.codec_context.time_base = Fraction(1, 1000)
            prepare(stream)
            for index, picture in enumerate(pictures):
                frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(picture), format="rgb24")
                if times is not None:
                    frame.pts, frame.time_base = round(times[index] * 1000), Fraction(1, 1000)
                container.mux(stream.encode(frame))
            container.mux(stream.encode())
        if audio:
            silence = av.AudioFrame.from_ndarray(np.zeros((1, 8000 * sound), np.float32), "fltp", "mono")
            silence.sample_rate, silence.pts = 8000, 0
            container.mux([*audio.encode(silence), *audio.encode()])
    return str(path)
