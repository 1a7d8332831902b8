"""Many kinds of video file, ordinary and odd, by name."""

from fractions import Fraction
from pathlib import Path

import av
import numpy as np

from tests.pipeline.video.numbered import encode

RATE = 25
GOOD = {"qmin": "2", "qmax": "2", "g": "25", "sc_threshold": "1000000000"}
X264 = {"x264-params": "keyint=25:scenecut=0:bframes=3:b-adapt=0"}
OPEN_GOP = {"x264-params": X264["x264-params"] + ":open-gop=1"}
REFRESH = {"x264-params": "keyint=25:scenecut=0:intra-refresh=1"}
X265 = {"codec": "libx265", "options": {"g": "25", "preset": "ultrafast"}}
MPEG2 = {"codec": "mpeg2video", "options": GOOD | {"bf": "2"}}
MPEG4 = {"codec": "mpeg4", "options": GOOD | {"bf": "2"}}
VPX = {"g": "25", "deadline": "realtime"}

ORDINARY = {
    "h264.mp4": {"options": X264},
    "open-gop.MP4": {"options": OPEN_GOP},
    "faststart.mp4": {"options": X264, "muxer": {"movflags": "faststart"}},
    "fragments.mp4": {"options": X264, "muxer": {"movflags": "frag_keyframe+empty_moov"}},
    "sound.mp4": {"options": X264, "sound": 20},
    "h264.mkv": {"options": OPEN_GOP},
    "h264.ts": {"options": X264},
    "h264.flv": {"options": X264},
    "h264.avi": {"options": X264},
    "open-gop.avi": {"options": OPEN_GOP},
    "ten-bit.mov": X265 | {"pix_fmt": "yuv420p10le"},
    "h265.ts": X265,
    "av1.mp4": {"codec": "libsvtav1", "options": {"g": "25", "preset": "12", "svtav1-params": "lp=1"}},
    "vp9.webm": {"codec": "libvpx-vp9", "options": VPX},
    "mpeg4.avi": MPEG4,
    "mpeg4.mp4": MPEG4,
    "mjpeg.avi": {"codec": "mjpeg", "pix_fmt": "yuvj420p"},
    "mpeg2.ts": MPEG2,
    "mpeg2.mxf": MPEG2,
    "wmv2.wmv": {"codec": "wmv2", "options": GOOD},
    "prores.mov": {"codec": "prores", "pix_fmt": "yuv422p10le"},
    "grey.mkv": {"codec": "ffv1", "pix_fmt": "gray"},
    "grey-palette.avi": {"codec": "rawvideo", "pix_fmt": "gray"},
    "raw.y4m": {"codec": "rawvideo"},
}
"""Those in which a part is found by seeking."""
KINDS = ORDINARY | {
    "bare.h264": {"options": X264},
    "open-gop.h264": {"options": OPEN_GOP},
    "bare.hevc": X265,
    "bare.m2v": MPEG2,
    "mpeg2.mpg": MPEG2,
    "live.webm": {"codec": "libvpx", "options": VPX, "muxer": {"live": "1"}},
    "screen.mov": {"codec": "qtrle", "pix_fmt": "rgb24"},
    "intra-refresh.mp4": {"options": REFRESH},
    "intra-refresh.ts": {"options": REFRESH},
    "late.mkv": {"options": X264, "muxer": {"output_ts_offset": "20000"}},
    "late.mp4": {"options": X264, "muxer": {"output_ts_offset": "20000"}},
}


def write_kind(path, pictures, times=None):
    """Write the kind that the path's name stands for. Returns the time at which each frame is shown."""
    steady = np.arange(len(pictures)) / RATE
    if path.name in ODD:
        ODD[path.name](path, pictures)
        return steady
    encode(path, pictures, fps=RATE, times=times, **KINDS[path.name])
    return steady if times is None else times


def _patched(kind, patch):
    def write(path, pictures):
        encode(path, pictures, fps=RATE, **kind)
        path.write_bytes(patch(path.read_bytes()))

    return write


def _without_key_frame_table(data):
    return b"free".join(data.rsplit(b"stss", 1))


def _overstate_mdat(data):
    at = data.index(b"mdat") - 4
    return data[:at] + (int.from_bytes(data[at : at + 4]) + 8).to_bytes(4) + data[at + 4 :]


def _joined(offset):
    def write(path, pictures):
        cut = len(pictures) // 5
        first = encode(path.with_name("a.ts"), pictures[:cut], fps=RATE, options=X264)
        muxer = {"output_ts_offset": str(offset)}
        second = encode(path.with_name("b.ts"), pictures[cut:], fps=RATE, options=X264, muxer=muxer)
        path.write_bytes(Path(first).read_bytes() + Path(second).read_bytes())

    return write


def _copied(restamp, hidden=0):
    """As `ffmpeg -c copy` does. `restamp` gives a packet's new pts and dts, counted in frames."""

    def write(path, pictures):
        whole = encode(path.with_name("whole.mp4"), [*pictures[:hidden], *pictures], fps=RATE, options=X264)
        with av.open(whole) as source, av.open(path, "w") as copy:
            stream = copy.add_stream_from_template(source.streams.video[0])
            for packet in source.demux():
                if packet.size:
                    step = int(Fraction(1, RATE) / packet.time_base)
                    pts, dts = restamp(packet.pts // step, packet.dts // step)
                    packet.pts, packet.dts, packet.stream = pts * step, dts * step, stream
                    copy.mux(packet)

    return write


def _with_palette(path, pictures):
    """The colours change halfway."""
    palettes = np.random.default_rng(0).integers(0, 256, (2, 256, 4), np.uint8)
    with av.open(path, "w") as container:
        stream = container.add_stream("rawvideo", rate=RATE)
        encoder = stream.codec_context
        encoder.height, encoder.width, encoder.pix_fmt = *pictures[0].shape[:2], "pal8"
        for index, picture in enumerate(pictures):
            indexed = (picture[..., 0].copy(), palettes[2 * index // len(pictures)])
            container.mux(stream.encode(av.VideoFrame.from_ndarray(indexed, format="pal8")))


ODD = {
    "palette.avi": _with_palette,
    "joined.ts": _joined(0),
    "joined-later.ts": _joined(600),
    "no-key-frame-table-h265.mp4": _patched(X265, _without_key_frame_table),
    "no-key-frame-table-h264.mp4": _patched(KINDS["h264.mp4"], _without_key_frame_table),
    "no-key-frame-table-mpeg4.mp4": _patched(MPEG4, _without_key_frame_table),
    "no-index.avi": _patched(MPEG4, lambda data: data[: data.rindex(b"idx1")]),
    "overstated.mp4": _patched(KINDS["faststart.mp4"], _overstate_mdat),
    "trimmed.mp4": _copied(lambda pts, dts: (pts - 14, dts - 14), hidden=14),
    "from-a-bare-stream.mp4": _copied(lambda pts, dts: (dts + 2, dts + 2)),
}
