import os
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

from fsar.errors import FsarError, UsageError, VideoError
from fsar.pipeline.video import decode as decode_module
from fsar.pipeline.video.decode import DECODERS, decode, duration, require_decoder
from fsar.stores.listing import Source
from tests.factories.videos import moving_texture, write_video
from tests.pipeline.video.kinds import KINDS, X264
from tests.pipeline.video.numbered import encode, numbered, numbers


def read(path, start=None, end=None, decoder="pyav"):
    return decode(Source(str(path), start, end), fps=10, decoder=decoder)


@pytest.fixture(params=DECODERS)
def decoder(request):
    if request.param == "decord":
        pytest.importorskip("decord")
    return request.param


@pytest.mark.parametrize("name", ["long.mp4", "long.mkv", "long.mov", "long.avi", "long.ts"])
def test_a_window_reads_only_its_part_of_the_file(tmp_path, name):
    path = encode(tmp_path / name, 3000, options=X264 | {"preset": "ultrafast"})
    read(path, 10, 12)  # a transport stream is read through once, to look for joins
    steps = []
    clip = decode(Source(path, 90, 92), fps=10, progress=lambda: steps.append(1))
    assert numbers(clip) == list(range(2700, 2760, 3))
    assert duration(Source(path), progress=lambda: steps.append(1)) == pytest.approx(100, abs=0.002)
    assert len(steps) < 900
    assert duration(Source(path, 90)) == pytest.approx(10, abs=0.002)
    assert duration(Source(path, 90, 92)) == 2


@pytest.mark.parametrize("name", ["v.mp4", "v.mkv"])
def test_a_changing_rate_is_sampled_by_time(tmp_path, name, decoder):
    times = [*(np.arange(50) / 50), *(1 + np.arange(11) / 10)]
    clip = read(encode(tmp_path / name, 61, times=times), decoder=decoder)
    assert numbers(clip) == [*range(0, 50, 5), *range(50, 61)]


def test_a_part_of_a_file(tmp_path, decoder):
    clip = read(encode(tmp_path / "v.mp4", 120, options=X264), 2, 3, decoder)
    assert numbers(clip) == list(range(60, 90, 3))
    assert clip.times[0] == pytest.approx(2)


@pytest.mark.parametrize("name", ["v.mp4", "v.ts", "v.webm", "v.avi"])
def test_a_start_past_the_end(tmp_path, name):
    path = write_video(tmp_path / name, codec="libx264" if name == "v.ts" else None)
    with pytest.raises(VideoError, match=r"ends at 0\.64 s, before the clip's start"):
        read(path, 30)


@pytest.mark.parametrize(("start", "end"), [(-1, 2), (2, 2), (float("nan"), None)])
def test_impossible_times(tmp_path, start, end):
    with pytest.raises(VideoError, match="an end after it"):
        read(write_video(tmp_path / "v.mp4"), start, end)


@pytest.mark.parametrize("mirror", [False, True])
@pytest.mark.parametrize("turns", range(4))
def test_the_display_matrix_is_applied(tmp_path, turns, mirror, decoder):
    stored = moving_texture(8, (96, 64), (0, 0))
    path = encode(
        tmp_path / "phone.mp4", stored, options={"crf": "5"},
        prepare=lambda stream: stream.set_display_rotation(90 * turns, hflip=mirror),
    )  # fmt: skip
    if mirror and decoder == "decord":
        with pytest.raises(VideoError, match="--decoder pyav"):
            read(path, decoder=decoder)
        return
    upright = np.rot90(stored[0], turns)[:, :: -1 if mirror else 1]
    clip = read(path, decoder=decoder)
    assert clip.size == upright.shape[1::-1]
    assert np.abs(clip.frames[0].astype(int) - upright).mean() < 12


@pytest.mark.parametrize(("count", "expected"), [(1, [0] * 8), (4, [0, 0, 1, 1, 2, 2, 3, 3])])
def test_short_clips_repeat_frames(tmp_path, count, expected, decoder):
    assert numbers(read(encode(tmp_path / "v.mp4", count), decoder=decoder)) == expected


@pytest.mark.parametrize(("size", "kept"), [((97, 33), (97, 33)), ((3840, 2160), (640, 360))])
def test_odd_and_large_sizes(tmp_path, size, kept):
    clip = read(encode(tmp_path / "v.avi", [numbered(1234, size)], "mjpeg", pix_fmt="yuvj420p"))
    assert (clip.size, clip.frames.shape) == (size, (8, kept[1], kept[0], 3))
    assert numbers(clip) == [1234] * 8


def test_a_blank_clip(tmp_path):
    assert not read(write_video(tmp_path / "v.mp4", np.zeros((30, 32, 32, 3), np.uint8))).frames.any()


def test_a_gif(tmp_path):
    first, *rest = (Image.fromarray(numbered(n)) for n in range(20))
    first.save(tmp_path / "v.gif", save_all=True, append_images=rest, duration=100, loop=0)
    assert numbers(read(tmp_path / "v.gif")) == list(range(20))
    assert numbers(read(tmp_path / "v.gif", 1)) == list(range(10, 20))


@pytest.mark.parametrize(
    ("tags", "rgb"),
    [  # Y, Cb, Cr = 120, 100, 180 by each standard's own formula
        ("colormatrix=smpte170m", (204, 90, 65)),
        ("colormatrix=bt709", (214, 99, 62)),
        ("colormatrix=bt709:fullrange=on", (202, 101, 68)),
        ("colormatrix=bt2020nc:colorprim=bt2020:transfer=arib-std-b67", (208, 93, 61)),
    ],
)
def test_colours_follow_the_files_tags(tmp_path, tags, rgb):
    planes = np.broadcast_to(np.uint8([120, 100, 180])[:, None, None], (3, 32, 32)).copy()
    with av.open(tmp_path / "v.h264", "w") as container:
        stream = container.add_stream("libx264", options={"qp": "0", "x264-params": tags})
        encoder = stream.codec_context
        encoder.width, encoder.height, encoder.pix_fmt = 32, 32, "yuv444p"
        container.mux([*stream.encode(av.VideoFrame.from_ndarray(planes, "yuv444p")), *stream.encode()])
    np.testing.assert_allclose(read(tmp_path / "v.h264").frames[0, 16, 16], rgb, atol=2)


@pytest.mark.parametrize("matrix", ["YCgCo", "bt2020c"])
def test_a_colour_space_that_cannot_be_converted_is_named(tmp_path, matrix):
    path = encode(tmp_path / "v.h264", 8, options={"x264-params": f"colormatrix={matrix}"})
    with pytest.raises(VideoError, match=r"v\.h264 is tagged with a colour space"):
        read(path)


def test_a_url_is_named_as_one():
    url = "https://videos.invalid/a.mp4"
    for path in (url, Path(url).absolute()):
        with pytest.raises(VideoError, match=f"^{url} is a URL"):
            read(path)


def test_joined_recordings_of_different_sizes(tmp_path):
    small = encode(tmp_path / "a.ts", 30)
    large = encode(tmp_path / "b.ts", [numbered(n, (192, 64)) for n in range(30, 60)])
    (tmp_path / "v.ts").write_bytes(Path(small).read_bytes() + Path(large).read_bytes())
    clip = read(tmp_path / "v.ts")
    assert (clip.size, numbers(clip)) == ((96, 32), list(range(0, 60, 3)))


@pytest.mark.parametrize(
    "name", ["-a b.c.mp4", "data:é#?%d.mp4", "(x)[y]!&;+~@.mp4", os.fsdecode(b"caf\xe9.mp4")]
)
def test_odd_relative_names(tmp_path, monkeypatch, name):
    Path(encode(tmp_path / "v.mp4", 8)).rename(tmp_path / name)
    monkeypatch.chdir(tmp_path)
    assert numbers(read(name)) == list(range(8))


@pytest.mark.parametrize("name", ["v.mkv", "v.flv", "v.mp4"])
def test_sound_that_outlasts_the_picture_is_no_fault(tmp_path, name):
    path = encode(tmp_path / name, 30, sound=4)
    assert numbers(read(path)) == list(range(0, 30, 3))
    assert duration(Source(path)) == pytest.approx(1, abs=0.04)


def test_sound_alone_and_with_a_cover(tmp_path, decoder):
    def as_cover(stream):
        stream.disposition = av.stream.Disposition.attached_pic

    plain = encode(tmp_path / "a.mp4", 0, sound=1)
    covered = encode(tmp_path / "b.mp4", 1, "mjpeg", pix_fmt="yuvj420p", sound=1, prepare=as_cover)
    for path in (plain, covered):
        with pytest.raises(VideoError, match="has no video in it"):
            read(path, decoder=decoder)


@pytest.mark.parametrize(
    "text",
    [
        "<html>Not found</html>",
        "ffconcat version 1.0\nfile real.ts\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nreal.ts\n#EXT-X-ENDLIST\n",
    ],
)
def test_text_and_playlists_are_not_videos(tmp_path, text, decoder):
    encode(tmp_path / "real.ts", 8)
    (tmp_path / "v.mp4").write_text(text)
    with pytest.raises(VideoError, match="is not a video"):
        read(tmp_path / "v.mp4", decoder=decoder)


def test_what_is_no_file_to_read(tmp_path):
    (tmp_path / "empty.mp4").touch()
    os.mkfifo(tmp_path / "pipe.mp4")
    Image.new("RGB", (32, 32)).save(tmp_path / "photo.mp4", "PNG")
    reasons = {"empty": "is empty", "pipe": "is a pipe", "gone": "No such file", "photo": "is not a video"}
    for name, reason in reasons.items():
        with pytest.raises(VideoError, match=f"{name}.mp4.*{reason}"):
            read(tmp_path / f"{name}.mp4")


@pytest.mark.parametrize("share", [0.6, 0.9])
@pytest.mark.parametrize(
    "name", ["mpeg4.avi", "h264.mkv", "vp9.webm", "h264.mp4", "faststart.mp4", "fragments.mp4", "wmv2.wmv"]
)
def test_files_cut_short(tmp_path, name, share, decoder):
    path = Path(encode(tmp_path / name, moving_texture(30, (128, 96), (7, 3)), **KINDS[name]))
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(VideoError, match="is cut short"):
        read(path, decoder=decoder)


@pytest.mark.parametrize("name", ["h264.flv", "h264.mkv", "faststart.mp4", "mpeg4.avi"])
def test_a_download_whose_second_half_is_zeros(tmp_path, name):
    path = Path(encode(tmp_path / name, moving_texture(150, (64, 48), (7, 3)), **KINDS[name]))
    whole = path.read_bytes()
    path.write_bytes(whole[: len(whole) // 2].ljust(len(whole), b"\0"))
    with pytest.raises(VideoError, match=r"is (cut short|damaged)"):
        read(path)


@pytest.mark.parametrize(
    ("ending", "first", "second"),
    [
        ("mkv", {}, {}),
        ("mkv", {"muxer": {"live": "1"}}, {"muxer": {"live": "1"}}),
        ("mp4", {}, {}),
        ("wmv", {"codec": "wmv2"}, {"codec": "wmv2"}),
        ("ts", {}, {"muxer": {"mpegts_start_pid": "512"}}),
        ("ts", {"codec": "mpeg2video"}, {}),
    ],
)
def test_joined_files_that_would_lose_a_part(tmp_path, ending, first, second):
    path = tmp_path / f"v.{ending}"
    path.write_bytes(b"".join(Path(encode(path, **each)).read_bytes() for each in (first, second)))
    with pytest.raises(VideoError, match="several videos joined"):
        read(path)
    with pytest.raises(VideoError, match="several videos joined"):
        duration(Source(str(path)))


def test_a_16_bit_video_that_would_be_nearly_black(tmp_path):
    dark, bright = (
        encode(tmp_path / f"{level}.mkv", [np.full((32, 32, 3), level, np.uint8)], "ffv1", pix_fmt="gray16le")
        for level in (15, 128)
    )
    assert read(bright).frames.mean() == pytest.approx(128, abs=1)
    with pytest.raises(VideoError, match="nearly black"):
        read(dark)


def test_data_after_the_last_box_is_no_fault(tmp_path):
    path = Path(encode(tmp_path / "v.mp4", 8))
    path.write_bytes(path.read_bytes() + b"a trailer of the phone's own")
    assert numbers(read(path)) == list(range(8))


@pytest.mark.parametrize("name", ["v.avi", "v.mkv", "v.mp4"])
def test_tags_need_not_be_utf8(tmp_path, name):
    path = Path(encode(tmp_path / name, 8))
    assert b"Lavf" in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(b"Lavf", "Café".encode("latin-1")))
    assert numbers(read(path)) == list(range(8))


def test_limits(tmp_path):
    with pytest.raises(VideoError, match="8200×16, over the limit of 8192"):
        read(encode(tmp_path / "wide.mp4", [numbered(0, (8200, 16))]))
    long = encode(tmp_path / "long.mkv", 301, times=np.arange(301) * 60)
    with pytest.raises(VideoError, match=r"5\.0 hours, over the limit of 4"):
        read(long)
    assert numbers(read(long, 3600, 4200)) == list(range(60, 70))
    assert duration(Source(long)) == pytest.approx(5 * 3600, abs=60)


def test_real_files(shared, decoder):
    for path in (shared / "data/real-files").iterdir():
        clip = read(path, decoder=decoder)
        assert clip.frames.shape[1:] == (240, 320, 3)
        assert len(clip.frames) == pytest.approx(min(duration(Source(str(path))) * 10, 128), abs=1)


def test_real_files_give_every_third_frame_of_plain_decoding(shared):
    for path in (shared / "data/real-files").iterdir():
        with av.open(path) as container:
            plain = [f.to_ndarray(format="rgb24", interpolation="AREA") for f in container.decode(video=0)]
        np.testing.assert_array_equal(read(path, end=2).frames, plain[:60:3])


def test_one_real_clip_in_five_forms(shared):
    original = read(next((shared / "data/real-files").glob("Golf*"))).frames.astype(np.int16)
    for name in ("plain.mp4", "av1.mp4", "vp9.webm", "rotated.mp4"):
        assert np.abs(read(shared / "data/odd-files" / name).frames - original).mean() < 4
    for name in ("nomoov.mp4", "truncated.avi"):
        with pytest.raises(VideoError, match="is cut short"):
            read(shared / "data/odd-files" / name)


def test_decoders_are_checked(monkeypatch):
    with pytest.raises(UsageError, match="pyav or decord"):
        require_decoder("opencv")
    monkeypatch.setattr(decode_module, "find_spec", lambda name: None)
    with pytest.raises(FsarError, match="pip install decord"):
        require_decoder("decord")
