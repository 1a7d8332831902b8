import time
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

from fsar.errors import VideoError
from fsar.pipeline.video.decode import decode, duration
from fsar.stores.listing import Source
from tests.factories.videos import moving_texture, write_frames, write_video
from tests.pipeline.video.numbered import numbered, numbers


@pytest.mark.parametrize("fps", [10, 12])
def test_every_frame_in_natural_order_without_litter(tmp_path, fps):
    write_frames(tmp_path, map(numbered, range(25)), "img_{}.PNG")
    for name in ("._img_1.PNG", "Thumbs.db", "notes.txt"):
        (tmp_path / name).write_text("litter")
    assert numbers(decode(Source(str(tmp_path)), fps=fps)) == list(range(25))


@pytest.mark.parametrize("rate", ["30", "29.97\n", "30000/1001", "\ufeff30\r\n"])
def test_times_follow_the_stated_rate(tmp_path, rate):
    write_frames(tmp_path, map(numbered, range(75)))
    (tmp_path / "fps.txt").write_text(rate, "utf-8")
    assert numbers(decode(Source(str(tmp_path), 1.01, 2), fps=10)) == list(range(30, 60, 3))
    assert numbers(decode(Source(str(tmp_path)), fps=10)) == list(range(0, 75, 3))
    assert duration(Source(str(tmp_path))) == pytest.approx(2.5, abs=0.01)


def test_times_need_a_stated_rate(tmp_path):
    folder = str(write_frames(tmp_path))
    with pytest.raises(VideoError, match=r"need a frame rate.*fps\.txt"):
        duration(Source(folder))
    for start, end in [(1, None), (None, 1)]:
        with pytest.raises(VideoError, match=r"need a frame rate.*fps\.txt"):
            decode(Source(folder, start, end), fps=10)


@pytest.mark.parametrize("rate", ["", "0", "-30", "nan", "30/0", "29,97", "1e999999999"])
def test_a_rate_that_is_no_number_above_zero(tmp_path, rate):
    (write_frames(tmp_path) / "fps.txt").write_text(rate)
    with pytest.raises(VideoError, match=r"not as a number above 0.*fps\.txt"):
        decode(Source(str(tmp_path)), fps=10)


def test_optical_flow_beside_the_frames_is_left_out(tmp_path):
    for first, series in [(0, "img"), (100, "flow_x"), (200, "flow_y")]:
        write_frames(tmp_path, map(numbered, range(first, first + 10)), series + "_{:05}.jpg")
    assert numbers(decode(Source(str(tmp_path)), fps=10)) == list(range(10))


@pytest.mark.parametrize(
    "names",
    [
        ("rgb{}.png", "depth{}.png"),
        ("{}.jpg", "{}.png"),
        ("flow_x_{}.jpg", "flow_y_{}.jpg"),
        ("cam1_{:05}.jpg", "cam2_{:05}.jpg"),
        ("{}_0.jpg", "{}_1.jpg"),
    ],
)
def test_other_mixed_series_are_refused(tmp_path, names):
    for name in names:
        write_frames(tmp_path, name=name)
    with pytest.raises(VideoError, match="mixes several series"):
        decode(Source(str(tmp_path)), fps=10)


@pytest.mark.parametrize(
    "names",
    [
        [str(n / 4) for n in range(12)],
        [f"{n / 4:g}" for n in range(12)],
        [f"take1.{n}" for n in range(5, 17)],
        [f"cam2_10-00-{n // 4:02}-{n % 4:02}" for n in range(12)],
        [f"{1700000000 + n // 4}_{n % 4}" for n in range(2, 14)],
        [f"frame{n}_at{n * 33}" for n in range(12)],
    ],
)
def test_one_series_with_several_numbers_plays_in_order(tmp_path, names):
    for number, name in enumerate(names):
        Image.fromarray(numbered(number)).save(tmp_path / f"{name}.png")
    assert numbers(decode(Source(str(tmp_path)), fps=10)) == list(range(12))


@pytest.mark.parametrize(("value", "kind"), [(0.5, np.float32), (128, np.float32), (2048, np.uint16)])
def test_floats_and_hot_pixels_do_not_darken_the_frames(tmp_path, value, kind):
    values = np.full((64, 64), value, kind)
    values[0, 0] = 65535
    Image.fromarray(values).save(tmp_path / "1.tif")
    assert decode(Source(str(tmp_path)), fps=10).frames[0, 8, 8].tolist() == [128] * 3


@pytest.mark.parametrize("bits", [10, 12, 16])
@pytest.mark.parametrize(("codec", "layout"), [("png", "gray16be"), ("png", "rgb48be"), ("tiff", "rgb48le")])
def test_16_bit_frames_are_scaled_by_the_bits_in_use(tmp_path, bits, codec, layout):
    levels = [10, 20, 40, 80, 120, 160, 200, 255]
    for number, level in enumerate(levels):
        values = np.full((16, 16, 3), level << bits - 8, np.uint16)
        encoder = av.CodecContext.create(codec, "w")
        encoder.width, encoder.height, encoder.pix_fmt = 16, 16, layout
        frame = av.VideoFrame.from_ndarray(values if "rgb" in layout else values[..., 0].copy(), layout)
        (tmp_path / f"{number}.{codec}").write_bytes(bytes(encoder.encode(frame)[0]))
    assert decode(Source(str(tmp_path)), fps=10).frames[:, 8, 8].tolist() == [[level] * 3 for level in levels]


def test_mixed_sizes_and_modes(tmp_path):
    Image.fromarray(numbered(1, (1280, 320))).save(tmp_path / "1.jpg")
    Image.fromarray(numbered(2)).convert("P").save(tmp_path / "2.png")
    Image.fromarray(numbered(3)).convert("RGBA").save(tmp_path / "3.png")
    Image.fromarray(numbered(4)[..., 0].astype(np.uint16) * 200 + 1000).save(tmp_path / "4.png")
    clip = decode(Source(str(tmp_path)), fps=10)
    assert (clip.size, clip.frames.shape) == ((1280, 320), (8, 160, 640, 3))
    assert numbers(clip) == [1, 1, 2, 2, 3, 3, 4, 4]


def test_exif_orientation(tmp_path):
    stored, exif = moving_texture(1)[0], Image.Exif()
    exif[0x0112] = 6  # to be turned clockwise
    Image.fromarray(stored).save(tmp_path / "1.png", exif=exif)
    np.testing.assert_array_equal(decode(Source(str(tmp_path)), fps=10).frames[0], np.rot90(stored, -1))


def test_a_broken_frame_is_named(tmp_path):
    frame = write_frames(tmp_path, name="{}.jpg") / "5.jpg"
    frame.write_bytes(frame.read_bytes()[:900])
    with pytest.raises(VideoError, match=r"5\.jpg cannot be read"):
        decode(Source(str(tmp_path)), fps=10)


def test_a_folder_without_images(tmp_path):
    with pytest.raises(VideoError, match="no images"):
        decode(Source(str(tmp_path)), fps=10)


def test_a_thumbnail_beside_videos_is_not_a_clip(tmp_path):
    write_frames(tmp_path, moving_texture(1), "cover{}.jpg")
    write_video(tmp_path / "take.MP4")
    with pytest.raises(VideoError, match=r"holds videos, such as take\.MP4"):
        decode(Source(str(tmp_path)), fps=10)


def test_a_folder_is_listed_once_for_all_its_parts_until_it_changes(tmp_path, monkeypatch):
    write_frames(tmp_path, map(numbered, range(25)), "{}.png")
    (tmp_path / "fps.txt").write_text("10")
    listings, iterdir = [], Path.iterdir
    monkeypatch.setattr(Path, "iterdir", lambda path: listings.append(path) or iterdir(path))
    for start in (0, 0.5, 1):
        decode(Source(str(tmp_path), start, start + 1), fps=10)
    assert listings == [tmp_path]
    time.sleep(0.02)  # a tick of the file system's clock
    (tmp_path / "5.png").unlink()
    assert duration(Source(str(tmp_path))) == 2.4
