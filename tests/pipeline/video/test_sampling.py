"""Reading a recording in order gives the frames that a clip of it would have, with linear work."""

import errno
from itertools import islice

import av
import numpy as np
import pytest

from fsar.errors import TransientVideoError, UsageError, VideoError
from fsar.pipeline.video import sequential
from fsar.pipeline.video.decode import decode, duration
from fsar.pipeline.video.isolated import IsolatedDecoder
from fsar.pipeline.video.sampling import sample_arrays, sample_video
from fsar.stores.listing import Source
from tests.factories.videos import moving_texture, write_frames, write_video
from tests.pipeline.video.kinds import RATE, write_kind
from tests.pipeline.video.numbered import encode

PICTURES = moving_texture(200, (96, 64), (1, 1))
PICTURES[:, :8, :, 0] = np.arange(200)[:, None, None] // 8 * 5  # so that no two frames are alike


def by_tick(samples):
    return {tick: sample.pixels for sample in samples for tick in sample.ticks}


@pytest.mark.parametrize(
    "name", ["h264.mp4", "fragments.mp4", "live.webm", "bare.h264", "h264.avi", "frames"]
)
def test_the_frames_are_those_of_a_clip_and_a_later_start_gives_the_same(tmp_path, name):
    path, steps = tmp_path / name, []
    if name == "frames":
        (write_frames(path, PICTURES) / "fps.txt").write_text(str(RATE))
    else:
        write_kind(path, PICTURES)
    samples = list(sample_video(Source(str(path)), rate=10, progress=lambda: steps.append(1)))
    whole = by_tick(samples)

    np.testing.assert_array_equal(
        [whole[tick] for tick in range(80)], decode(Source(str(path)), fps=10).frames
    )
    assert samples[-1].until == pytest.approx(duration(Source(str(path))))
    assert len(steps) <= len(PICTURES)  # each packet is read once
    later = by_tick(sample_video(Source(str(path), 5.3), rate=10, progress=lambda: None))
    assert 0 < min(later) <= 53
    np.testing.assert_array_equal([later[t] for t in range(53, 80)], [whole[t] for t in range(53, 80)])


def test_a_frame_stays_on_screen_through_a_pause(tmp_path):
    path = encode(tmp_path / "paused.mkv", 4, fps=10, times=[0, 0.1, 60, 60.1])
    samples = sample_video(Source(path), rate=10, progress=lambda: None)
    assert [each.ticks for each in samples][:3] == [range(1), range(1, 600), range(600, 601)]


def test_a_program_may_reuse_its_buffer():
    def camera(buffer):
        for picture in PICTURES[:30]:
            buffer[:] = picture
            yield buffer

    ticks = by_tick(list(sample_arrays(camera(PICTURES[0].copy()), 30, 10)))
    np.testing.assert_array_equal([ticks[tick] for tick in range(10)], PICTURES[:30:3])


@pytest.mark.parametrize(
    "frames", [PICTURES[:2] / 255, PICTURES[0], PICTURES[:2].transpose(0, 3, 1, 2), "a.mp4"]
)
def test_other_arrays_are_refused(frames):
    with pytest.raises(VideoError, match=r"uint8 arrays of shape \(height, width, 3\)"):
        list(sample_arrays(frames, 30, 10))
    with pytest.raises(UsageError, match="fps is 0"):
        sample_arrays(frames, 0, 10)


def test_a_nearly_black_16_bit_video_is_refused(tmp_path):
    path = encode(tmp_path / "dark.mkv", PICTURES[:20] // 32, "ffv1", pix_fmt="gray16le")
    with pytest.raises(VideoError, match="nearly black"):
        list(sample_video(Source(path), rate=10, progress=lambda: None))


@pytest.mark.parametrize(
    ("code", "kind", "words"),
    [
        (errno.EIO, TransientVideoError, "cannot be read: Input/output error"),
        (errno.EINVAL, VideoError, "is damaged"),
        (errno.EPERM, VideoError, "is damaged"),
    ],
)
def test_a_disk_that_fails_midway_is_not_reported_as_damage(tmp_path, monkeypatch, code, kind, words):
    def failing(*arguments, real=sequential.demux):
        yield from islice(real(*arguments), 30)
        av.error.err_check(-code)

    monkeypatch.setattr(sequential, "demux", failing)
    with pytest.raises(VideoError, match=words) as caught:
        list(sample_video(Source(encode(tmp_path / "a.mp4")), rate=10, progress=lambda: None))
    assert caught.type is kind


def test_a_folder_that_goes_away_midway_may_be_tried_again(tmp_path):
    (write_frames(tmp_path / "frames", PICTURES[:20]) / "fps.txt").write_text("10")
    samples = sample_video(Source(str(tmp_path / "frames")), rate=10, progress=lambda: None)
    next(samples)
    (tmp_path / "frames").rename(tmp_path / "away")
    with pytest.raises(TransientVideoError, match="cannot be read: No such file"):
        list(samples)


FAULTS = """
import os, time
from fsar.pipeline.video import sampling

def faulty(source, progress, real=sampling.frames_around):
    for time_, frame in real(source, progress):
        if time_ > 1 and "crash" in os.path.basename(source.path):
            os.kill(os.getpid(), 9)
        time.sleep(600 * (time_ > 1 and "hang" in os.path.basename(source.path)))
        yield time_, frame

sampling.frames_around = faulty
"""


def test_a_decoder_that_hangs_or_crashes_midway_fails_one_recording(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(FAULTS)
    monkeypatch.syspath_prepend(tmp_path)
    good, *bad = (
        Source(str(write_video(tmp_path / f"{n}.mp4", PICTURES[:50]))) for n in ("good", "hang", "crash")
    )
    with IsolatedDecoder(fps=10) as decoder:
        hanging, crashing = (decoder.sample(source, 10) for source in bad)
        assert len(list(islice(hanging, 10))) == 10
        decoder._child._socket.settimeout(0.1)  # only now, since good frames are slow on a busy machine
        with pytest.raises(TransientVideoError, match=r"hang\.mp4 hung"):
            next(hanging)
        assert len(list(islice(crashing, 10))) == 10
        with pytest.raises(TransientVideoError, match=r"crash\.mp4 crashed"):
            next(crashing)
        abandoned = decoder.sample(good, 10)
        next(abandoned)
        abandoned.close()
        assert [each.ticks.start for each in decoder.sample(good, 10)][:20] == list(range(20))
