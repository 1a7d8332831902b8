"""What every tracker promises."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from fsar.errors import FsarError, UsageError
from fsar.pipeline.settings import FeatureSettings
from fsar.pipeline.trackers import TRACKERS, Tracker, Tracks
from fsar.pipeline.trackers.base import from_pixels, to_pixels
from fsar.pipeline.trackers.cotracker3 import weights
from fsar.plugins import find_class

QUERIES = np.array([[0, -1, -1], [3, 0.25, -0.5], [7, 1, 1], [5, 0, 0]], np.float32)


def tracker_named(name):
    return find_class(name, TRACKERS, Tracker, "--tracker")


def find_weights(name, file):
    return tracker_named(name).find_weights(file)


@pytest.fixture(params=TRACKERS)
def tracker(request, brief):
    file = request.getfixturevalue("cotracker_weights") if request.param == "cotracker" else None
    file = find_weights(request.param, file)
    return tracker_named(request.param)(file, device="cpu", precision="float32")


def noise(frames, height, width):
    return np.random.default_rng(0).integers(256, size=(frames, height, width, 3), dtype=np.uint8)


def test_tracks_pass_through_their_queries_on_videos_of_any_size(tracker):
    videos = [noise(9, 37, 51), noise(8, 1, 1), noise(8, 640, 3), np.zeros((8, 20, 30, 3), np.uint8)]
    queries = [QUERIES, QUERIES[1:2], QUERIES, QUERIES[:3]]
    for video, asked, tracks in zip(videos, queries, tracker.track(videos, queries), strict=True):
        assert (tracks.xy.shape, tracks.xy.dtype) == ((len(video), len(asked), 2), np.float32)
        assert (tracks.visible.shape, tracks.visible.dtype) == ((len(video), len(asked)), bool)
        assert np.isfinite(tracks.xy).all()
        assert np.abs(tracks.xy[tracks.visible]).max() <= 1
        for point, (frame, *xy) in enumerate(asked):
            assert tracks.xy[int(frame), point].tolist() == xy
            assert tracks.visible[int(frame), point]


def test_the_same_video_gives_the_same_tracks_however_it_is_laid_out(tracker):
    video = noise(8, 40, 60)[::-1, :, ::-1]
    video.flags.writeable = False
    first, second = tracker.track([video, video.copy()], [QUERIES, QUERIES])
    np.testing.assert_array_equal(first.xy, second.xy)
    np.testing.assert_array_equal(first.visible, second.visible)
    assert tracker.track([], []) == []


def test_the_frames_edges_are_at_one():
    pixels, xy = np.array([[-0.5, -0.5], [0, 0], [3.5, 1.5]]), np.array([[-1, -1], [-0.75, -0.5], [1, 1]])
    np.testing.assert_array_equal(from_pixels(pixels, (4, 2)), xy)
    np.testing.assert_array_equal(to_pixels(xy, (4, 2)), pixels)


def test_a_point_beyond_the_edge_is_hidden():
    xy = np.array([[[9, 9]], [[1.01, 0]], [[0, -1]]])
    tracks = Tracks.through(np.zeros((1, 3)), xy, np.array([[False], [True], [True]]))
    assert tracks.visible[:, 0].tolist() == [True, False, True]


def test_the_table_imports_no_torch():
    code = "import sys, fsar.pipeline.trackers; print({'torch', 'cv2'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_wrong_choices_are_refused():
    with pytest.raises(UsageError, match="flow, cotracker"):
        find_weights("raft", None)
    with pytest.raises(UsageError, match="float32, bfloat16"):
        FeatureSettings(tracker_precision="float16")
    with pytest.raises(UsageError, match="--tracker cotracker"):
        find_weights("flow", Path("scaled_offline.pth"))


@pytest.mark.parametrize(
    ("installed", "file", "cause"),
    [(False, None, "pip install"), (True, Path("absent.pth"), "absent.pth"), (True, None, "downloaded")],
)
def test_missing_cotracker_names_both_ways_out(monkeypatch, installed, file, cause):
    def offline(*_, **__):
        raise ConnectionError

    monkeypatch.setattr(weights, "find_spec", lambda _: installed or None)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    with pytest.raises(FsarError, match=cause) as error:
        find_weights("cotracker", file)
    assert "--tracker flow" in str(error.value)
    assert "--tracker-weights FILE" in str(error.value)


def test_cotrackers_weights_are_downloaded_from_one_commit(monkeypatch):
    monkeypatch.setattr(weights, "find_spec", lambda _: True)
    monkeypatch.setattr(
        "huggingface_hub.hf_hub_download",
        lambda repository, file, revision: f"/{repository}/{revision}/{file}",
    )
    assert find_weights("cotracker", None).match(f"/facebook/cotracker3/{'[0-9a-f]' * 40}/scaled_offline.pth")
