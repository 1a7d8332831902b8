import time
from pathlib import Path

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


def test_times_count_ten_frames_a_second(tmp_path):
    write_frames(tmp_path, map(numbered, range(25)))
    assert numbers(decode(Source(str(tmp_path), 1, 2), fps=10)) == list(range(10, 20))
    assert duration(Source(str(tmp_path))) == 2.5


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
    listings, iterdir = [], Path.iterdir
    monkeypatch.setattr(Path, "iterdir", lambda path: listings.append(path) or iterdir(path))
    for start in (0, 0.5, 1):
        decode(Source(str(tmp_path), start, start + 1), fps=10)
    assert listings == [tmp_path]
    time.sleep(0.02)  # a tick of the file system's clock
    (tmp_path / "5.png").unlink()
    assert duration(Source(str(tmp_path))) == 2.4
