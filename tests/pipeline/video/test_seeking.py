"""Seeking and predicted frame times must give the same result as sequential decoding."""

import av
import numpy as np
import pytest

from fsar.errors import VideoError
from fsar.pipeline.video.clip import choose_frames
from fsar.pipeline.video.container import open_video
from fsar.pipeline.video.decode import decode, duration
from fsar.pipeline.video.sequential import FrameReader
from fsar.stores.listing import Source
from tests.factories.videos import moving_texture
from tests.pipeline.video.kinds import KINDS, ODD, ORDINARY, RATE, write_kind

COUNT = 350
PICTURES = moving_texture(COUNT, (96, 64), (1, 1))
PICTURES[:, :8, :, 0] = np.arange(COUNT)[:, None, None] // 8 * 5  # so that no two frames are alike
UNEVEN = ["h264.mp4", "h264.mkv", "h264.ts", "vp9.webm"]


def rgb(frame):
    return frame.to_ndarray(format="rgb24", interpolation="AREA")


def plain_pixels(path):
    with av.open(path) as container:
        return np.stack([rgb(frame) for frame in container.decode(video=0)])


@pytest.mark.parametrize(
    ("name", "uneven"), [*((name, False) for name in KINDS | ODD), *((name, True) for name in UNEVEN)]
)
def test_any_part_and_the_whole_equal_plain_decoding(tmp_path, name, uneven):
    random, path = np.random.default_rng(list(name.encode())), tmp_path / name
    gaps = random.choice([1, 2, 20], COUNT - 1, p=[0.7, 0.28, 0.02]) / RATE
    times = write_kind(path, PICTURES, np.cumsum([0, *gaps]) if uneven else None)
    pixels = plain_pixels(path)
    with open_video(str(path)) as opened:
        streamed = [(time, rgb(frame)) for time, frame in FrameReader(name, *opened).frames()]
    np.testing.assert_allclose([time for time, _ in streamed], times, atol=1e-6)
    np.testing.assert_array_equal([picture for _, picture in streamed], pixels)
    assert duration(Source(str(path))) == pytest.approx(times[-1] + 1 / RATE)

    starts = [*random.uniform(0, times[-1], 6), 1, 6, 6.96, times[-1]]  # 1 and 6 are key frames
    parts = [(start, start + random.uniform(0.1, 2), 10) for start in starts]
    for start, end, fps in [(None, None, 10), (None, None, 0.7), (None, 3, 10), (11.5, None, 10), *parts]:
        source, steps = Source(str(path), start, end), []
        clip = decode(source, fps=fps, progress=lambda steps=steps: steps.append(1))
        chosen = choose_frames(times, source, fps)
        np.testing.assert_allclose(clip.times, times[chosen], atol=1e-6, err_msg=str(source))
        np.testing.assert_array_equal(clip.frames, pixels[chosen], err_msg=str(source))
        if start is None and end is None:
            assert len(steps) < 3 * COUNT  # each packet is looked at once and decoded once
        if name in ORDINARY and start == 11.5 and not uneven and not name.endswith(".ts"):
            assert len(steps) < COUNT  # it did seek


@pytest.mark.parametrize("name", ["h264.mp4", "open-gop.MP4", "mpeg4.avi", "trimmed.mp4", "wmv2.wmv"])
def test_decord_is_right_or_refuses(tmp_path, name):
    pytest.importorskip("decord")
    path = tmp_path / name
    times, pixels = write_kind(path, PICTURES[:100]), plain_pixels(path).astype(np.int16)
    for source in (Source(str(path)), Source(str(path), 2.3, 3.4)):
        try:
            clip = decode(source, fps=10, decoder="decord")
        except VideoError:
            assert name in ("trimmed.mp4", "wmv2.wmv")
            continue
        nearest = [np.abs(pixels - frame).mean((1, 2, 3)).argmin() for frame in clip.frames]
        assert nearest == choose_frames(times, source, 10).tolist()
