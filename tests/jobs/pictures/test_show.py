"""`fsar show` on a cache that was extracted from real files."""

import os
import pickle

import av
import numpy as np
import pytest
import torch
from PIL import Image

from fsar.jobs.pictures.frames import frames_of
from fsar.jobs.pictures.masks import find_masks
from fsar.stores.cache import open_cache
from tests.factories.caches import make_cache
from tests.factories.videos import moving_texture, write_video
from tests.jobs.extract.test_run import fsar

ID = "wave/left hand"
BRIGHTNESS = np.arange(15) * 15 + 20


@pytest.fixture(scope="module")
def home(tmp_path_factory, tiny_flags):
    """Two videos and a broken one, with grid points and published tracks as variants."""
    folder = tmp_path_factory.mktemp("show")
    write_video(folder / f"data/test/{ID}.mp4", moving_texture(15, (96, 64)), fps=10)
    write_video(
        folder / "data/test/wave/fade.mp4",
        np.ones((15, 32, 32, 3), "u1") * BRIGHTNESS.astype("u1")[:, None, None, None],
        fps=10,
    )
    (folder / "data/test/wave/broken.mp4").write_text("not a video")
    theirs = {
        "pred_tracks": torch.tensor([[10.0, 10], [50, 30]]).expand(15, 2, 2).clone(),
        "pred_visibility": torch.ones(15, 2, dtype=torch.bool),
        "obj_ids": torch.tensor([0, 1]),
    }
    (folder / "left hand.pkl").write_bytes(pickle.dumps(theirs))
    extract = ["extract", "folder", "--data", folder / "data", "--cache", folder / "cache", "--allow-missing"]
    for more in (
        [],
        ["--variant", "grid", "--sampling", "grid"],
        ["--variant", "theirs", "--tracks-from", folder],
    ):
        fsar(*extract, *tiny_flags, *more)
    return folder


@pytest.fixture
def video(home):
    """The file of `ID`, put back afterwards."""
    path = home / f"data/test/{ID}.mp4"
    content = path.read_bytes()
    yield path
    path.write_bytes(content)


def show(home, out, *more, video_id=ID, status=0):
    return fsar("show", home / "cache", video_id, "-o", out, *more, status=status)


def test_each_format_holds_the_eight_frames(home, tmp_path):
    for name in ("a.gif", "new/a.MP4", "a.png"):
        result = show(home, tmp_path / name)
        assert (result.stdout, result.stderr) == (f"{tmp_path / name}\n", "")
    with Image.open(tmp_path / "a.gif") as gif, Image.open(tmp_path / "a.png") as strip:
        assert gif.n_frames == 8
        assert (strip.width // 280, strip.height // 187) == (8, 2)
    with av.open(tmp_path / "new/a.MP4") as movie:
        assert len(list(movie.decode(video=0))) == 8 + 3


@pytest.mark.parametrize(("frames", "columns", "rows"), [(4, 4, 1), (12, 8, 2), (64, 8, 8)])
def test_a_strip_wraps_after_eight_frames(tmp_path, frames, columns, rows):
    make_cache(tmp_path / "cache", classes={"test": 1}, clips=1, frames=frames, grid=2)
    show(tmp_path, tmp_path / "a.png", video_id="test_00/000")
    with Image.open(tmp_path / "a.png") as strip:
        assert (strip.width // 286, strip.height // 306) == (columns, rows)


def test_the_frames_are_the_cached_ones(home):
    cache = open_cache(home / "cache")
    frames = frames_of(cache, cache.ids.index("wave/fade"), "motion")
    np.testing.assert_allclose(frames.pixels.mean((1, 2, 3)), BRIGHTNESS[::2], atol=3)
    np.testing.assert_allclose(frames.times, np.arange(8) / 5, atol=1e-3)


def test_each_point_starts_on_the_mask_of_its_own_number(home):
    cache = open_cache(home / "cache")
    row = cache.ids.index(ID)
    masks = find_masks(cache, row, "motion")
    tracks, cluster = (cache.read("motion", name, [row])[0] for name in ("tracks", "cluster"))
    assert set(cluster) == set(masks.flat) == {0, 1, 2, 3}
    for point, number in enumerate(cluster):
        frame = (masks == number).sum((1, 2)).argmax()
        x, y = ((tracks[frame, point] + 1) * 8).astype(int)
        assert masks[frame, y, x] == number


@pytest.mark.parametrize("variant", ["grid", "theirs"])
def test_points_that_came_from_no_masks_have_one_row(home, tmp_path, variant):
    assert not show(home, tmp_path / "a.png", "--variant", variant).stderr
    with Image.open(tmp_path / "a.png") as strip:
        assert strip.height // 187 == 1


def test_a_copied_video_is_still_shown(home, video, tmp_path):
    os.utime(video, (1, 1))
    assert not show(home, tmp_path / "a.png").stderr


@pytest.mark.parametrize(
    ("spoil", "said"),
    [(os.unlink, "is no longer there"), (write_video, "has changed since it was extracted")],
)
def test_without_its_video_the_rest_is_drawn(home, video, tmp_path, spoil, said):
    spoil(video)
    assert said in show(home, tmp_path / "a.png").stderr
    with Image.open(tmp_path / "a.png") as strip:
        pixels = np.asarray(strip)
    assert len(pixels) // 280 == 2
    assert (abs(pixels - np.array([42, 42, 42])) < 5).all(-1).mean() > 0.3  # the plain ground
    assert (pixels == (0x3D, 0x9B, 0xFF)).all(-1).any()  # the first cluster's points


@pytest.mark.parametrize(
    ("video_id", "name", "more", "status", "said"),
    [
        ("wave/left_hand", "a.gif", (), 2, "Did you mean 'wave/left hand'"),
        ("wave/0123456789012345", "a.gif", (), 2, "Did you mean 'wave/"),
        ("FADE", "a.gif", (), 2, "Did you mean 'wave/fade'?"),
        ("wave/broken", "a.gif", (), 1, "its extraction failed: "),
        ("wave/fade", "a.gif", ("--variant", "theirs"), 1, "fade.pkl cannot be read"),
        (ID, "a.jpg", (), 2, ".gif, .mp4, .png"),
        (ID, "a.gif", ("--variant", "mine"), 2, "choose from: grid, theirs"),
    ],
)
def test_refusals(home, tmp_path, video_id, name, more, status, said):
    assert said in show(home, tmp_path / name, *more, video_id=video_id, status=status).stderr
    assert not any(tmp_path.iterdir())


def test_the_video_itself_is_not_overwritten(home, video):
    before = video.read_bytes()
    assert "Choose another -o" in show(home, video, status=2).stderr
    assert video.read_bytes() == before


@pytest.mark.parametrize("name", ["holiday.mp4", "holiday.gif", "holiday.png"])
def test_only_an_earlier_picture_is_replaced(home, tmp_path, name):
    out = tmp_path / name
    if out.suffix == ".mp4":
        write_video(out)
    else:
        Image.new("RGB", (8, 8)).save(out)
    mine = out.read_bytes()
    assert "replaces only a file that it wrote" in show(home, out, status=2).stderr
    assert out.read_bytes() == mine

    out.unlink()
    show(home, out)
    first = out.read_bytes()
    show(home, out, "--variant", "grid")
    assert out.read_bytes() != first
    assert list(tmp_path.iterdir()) == [out]
    if out.suffix == ".png":
        with Image.open(out) as picture:
            picture.verify()  # every chunk's CRC


def test_a_video_that_is_not_extracted_yet_says_so(tmp_path):
    make_cache(tmp_path / "cache", classes={"test": 1}, clips=2, unwritten=[1])
    assert "not extracted yet" in show(tmp_path, tmp_path / "a.gif", video_id="test_00/001", status=1).stderr
