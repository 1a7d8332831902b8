import os

import numpy as np
import pytest

from fsar.jobs.review import playable as module
from fsar.jobs.review.playable import playable
from fsar.pipeline.video.decode import decode, duration
from fsar.stores.listing import Source
from tests.factories.videos import moving_texture, write_frames
from tests.pipeline.video.kinds import KINDS, ODD, write_kind
from tests.pipeline.video.numbered import encode, numbered, numbers


def shown(video):
    return playable(video, duration(Source(str(video))), video.parent / "previews")


def every_frame(video):
    return decode(Source(str(video)), fps=1000, frames=1)


def number_on_screen(video, time):
    return numbers(decode(Source(str(video), time, time + 0.001), fps=10, frames=1))[0]


@pytest.mark.parametrize("name", sorted({*KINDS, *ODD} - {"palette.avi"}))
def test_only_plain_h264_and_webm_are_linked_and_a_preview_keeps_each_frames_time(tmp_path, name):
    times = write_kind(video := tmp_path / name, [numbered(n) for n in range(55)])
    result = shown(video)
    plain = ("h264.mp4", "faststart.mp4", "sound.mp4", "overstated.mp4", "vp9.webm")
    assert (result == video) == (name in plain)
    assert [number_on_screen(result, times[n] + 0.002) for n in (0, 1, 17, 54)] == [0, 1, 17, 54]
    assert shown(result) == result


def test_a_fast_video_is_thinned_but_keeps_the_frame_before_a_pause(tmp_path):
    times = np.r_[np.arange(42) / 100, 3 + np.arange(20) / 100]
    preview = shown(encode_to(tmp_path / "screen.mkv", len(times), fps=100, times=times))
    assert len(every_frame(preview).times) < 30
    assert [number_on_screen(preview, time) for time in (0, 2.9, 3.001)] == [0, 41, 42]


@pytest.mark.parametrize("rate", [0.4, 7, 29.97])
def test_a_folder_of_frames_plays_at_its_rate_to_its_end(tmp_path, rate):
    count = round(5 * rate)
    folder = write_frames(tmp_path / "frames", [numbered(n, (97, 33)) for n in range(count)])
    (folder / "fps.txt").write_text(str(rate))
    clip = decode(Source(str(shown(folder)), 1.8, 4.5), fps=1000, frames=1)
    frames = range(int(1.8 * rate), int(4.5 * rate) + 1)
    assert list(dict.fromkeys(numbers(clip))) == list(frames)
    assert [number_on_screen(shown(folder), (n + 0.5) / rate) for n in frames[::7]] == list(frames[::7])


@pytest.mark.parametrize(("codec", "mirror"), [("libx265", False), ("libx264", True)])
def test_a_preview_is_upright_and_small(tmp_path, codec, mirror):
    stored = moving_texture(3, (32, 24), (0, 0)).repeat(30, 1).repeat(30, 2)
    video = encode_to(
        tmp_path / "phone.mov", stored, codec, options={"preset": "ultrafast"},
        prepare=lambda stream: stream.set_display_rotation(90, hflip=mirror),
    )  # fmt: skip
    preview = every_frame(shown(video))
    assert preview.size == (480, 640)
    assert np.abs(preview.frames[0].astype(int) - every_frame(video).frames[0]).mean() < 6


def test_a_preview_is_made_once_and_again_when_the_video_changes(tmp_path, monkeypatch):
    video = encode_to(tmp_path / "a.avi", 10, "mpeg4")
    first = shown(video)
    with monkeypatch.context() as patch:
        patch.setattr(module, "_encode", None)
        assert shown(video) == first
    encode_to(video, [numbered(n) for n in range(50, 60)], "mpeg4")
    os.utime(video, (1e9, 1e9))
    assert number_on_screen(shown(video), 0) == 50


def test_an_interrupted_preview_leaves_nothing_behind(tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(module.Progress, "advance", interrupt)
    with pytest.raises(KeyboardInterrupt):
        shown(encode_to(tmp_path / "a.avi", 10, "mpeg4"))
    assert list((tmp_path / "previews").iterdir()) == []


def encode_to(path, *arguments, **options):
    encode(path, *arguments, **options)
    return path
