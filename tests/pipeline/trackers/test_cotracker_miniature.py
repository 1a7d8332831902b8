"""Our tracker against tracks that the package computed. All but the last test run without the package."""

from dataclasses import replace
from importlib.util import find_spec

import numpy as np
import pytest

from fsar.pipeline.trackers.cotracker3 import tracker
from fsar.pipeline.trackers.cotracker3.network import Chunks
from tests.pipeline.trackers.miniature import CASES, FILE, inputs, miniature, package_tracks

TINY = Chunks(batch_frames=1, encoder_frames=1, correlation_tokens=60, transformer_tokens=100)
PIXELS = 0.002


@pytest.fixture(autouse=True)
def _miniature_model(monkeypatch):
    monkeypatch.setattr(tracker, "load_model", lambda _: miniature())


def track(videos, queries, precision="float32", chunks=None):
    return tracker.CoTracker(None, device="cpu", precision=precision, chunks=chunks).track(videos, queries)


def compare(case, tracks):
    """Each point's distance from the package's in pixels, and whether the two agree that it is visible."""
    _, height, width, _ = CASES[case]
    with np.load(FILE) as file:
        xy, visible = file[case][..., :2], file[case][..., 2] > 0
    visible &= ((xy > -0.501) & (xy < [width - 0.499, height - 0.499])).all(-1)
    distance = np.linalg.norm(((tracks.xy + 1) * [width, height] - 1) / 2 - xy, axis=-1)
    return distance, tracks.visible == visible


@pytest.mark.parametrize("chunks", [tracker.CPU, TINY, replace(tracker.GPU, encoder_frames=3)])
@pytest.mark.parametrize("onednn", [True, False])
def test_the_tracks_are_the_packages(chunks, onednn, monkeypatch):
    if not onednn:  # as on a GPU
        monkeypatch.setattr("torch.backends.mkldnn.is_available", lambda: False)
    found = track(*zip(*map(inputs, CASES), strict=True), chunks=chunks)
    for case, tracks in zip(CASES, found, strict=True):
        distance, agrees = compare(case, tracks)
        assert distance.max() < PIXELS, case
        assert agrees.all(), case


def test_the_wrong_video_would_be_noticed():
    video, queries = inputs("both ways")
    (wrong,) = track([video[:, ::-1].copy()], [queries])
    distance, agrees = compare("both ways", wrong)
    assert np.median(distance) > 50 * PIXELS
    assert not agrees.all()


def test_bfloat16_stays_close():
    video, queries = inputs("both ways")
    distance, _ = compare("both ways", track([video], [queries], "bfloat16")[0])
    assert PIXELS < distance.max() < 0.5


@pytest.mark.skipif(find_spec("cotracker") is None, reason="needs the cotracker package")
def test_the_file_holds_what_the_package_gives():
    with np.load(FILE) as file:
        assert list(file) == list(CASES)
        for case, tracks in package_tracks().items():
            np.testing.assert_allclose(tracks, file[case], atol=PIXELS)
