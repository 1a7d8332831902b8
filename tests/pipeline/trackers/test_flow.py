from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from fsar.pipeline.trackers.flow import VERSIONS, FlowTracker
from tests.pipeline.trackers.scenes import pixel_error, scene, texture


@pytest.fixture(scope="module")
def scenes():
    return list(zip(*(scene(seed) for seed in range(16)), strict=True))


@pytest.fixture(scope="module", params=VERSIONS, ids="version {}".format)
def tracker(request):
    return FlowTracker(version=request.param)


@pytest.fixture(scope="module")
def tracked(tracker, scenes):
    return tracker.track(*scenes[:2])


@pytest.mark.parametrize("end", [0, -1], ids=["backwards", "forwards"])
def test_visible_points_end_within_4_pixels(scenes, tracked, end):
    _, queries, truth, visible = scenes
    close = np.array([pixel_error(t.xy, xy)[end] < 4 for t, xy in zip(tracked, truth, strict=True)])
    followed = np.array(queries)[..., 0] != np.arange(14)[end]
    really = close[followed & np.array(visible)[:, end]].mean()
    said = close[followed & np.array([t.visible[end] for t in tracked])].mean()
    print(f"within 4 px: {really:.1%} of the visible points, {said:.1%} of those marked visible")
    assert min(really, said) >= 0.9


def test_covered_points_are_marked_and_others_are_not(scenes, tracked):
    truth, visible, said = np.array(scenes[2]), np.array(scenes[3]), np.array([t.visible for t in tracked])
    covered = ~visible & ((truth > 0) & (truth < [319, 239])).all(-1)
    print(
        f"marked hidden: {1 - said[covered].mean():.1%} of covered, {1 - said[visible].mean():.1%} of visible"
    )
    assert covered.sum() > 500
    assert said[covered].mean() < 0.3
    assert said[visible].mean() > 0.95


def pan(frames, step):
    picture = texture(np.random.default_rng(0), 240, 320 + frames * step).astype(np.uint8)
    return np.stack([picture[:, t * step : t * step + 320] for t in range(frames)])


def test_a_point_that_leaves_the_picture_goes_on_hidden(tracker):
    (tracks,) = tracker.track([pan(10, 16)], [np.array([[2, -0.65, 0]], np.float32)])
    assert tracks.xy[:, 0, 0] == pytest.approx(-0.45 - 0.1 * np.arange(10), abs=0.02)
    assert tracks.visible[:, 0].tolist() == [True] * 6 + [False] * 4


def test_a_point_is_found_again_after_passing_behind_a_post(tracker):
    video = pan(12, 8)
    video[:, :, 140:164] = 0
    (tracks,) = tracker.track([video], [np.array([[0, 0.2, 0]], np.float32)])
    assert not tracks.visible[4:7].any()
    assert tracks.visible[9:].all()
    assert tracks.xy[-1, 0] == pytest.approx([0.2 - 11 * 0.05, 0], abs=0.01)


@pytest.mark.parametrize("shape", [(240, 320), (8, 600), (1, 1)])
def test_points_stand_still_in_a_blank_video(tracker, shape):
    (tracks,) = tracker.track([np.zeros((4, *shape, 3), np.uint8)], [np.array([[1, 0.5, -0.5]], np.float32)])
    np.testing.assert_allclose(tracks.xy[:, 0], [[0.5, -0.5]] * 4, atol=1e-4)
    assert tracks.visible.all()


def test_threads_may_share_a_tracker(tracker, scenes, tracked):
    with ThreadPoolExecutor(4) as pool:
        again = pool.map(lambda video, asked: tracker.track([video], [asked])[0], *scenes[:2])
    for first, second in zip(tracked, again, strict=True):
        np.testing.assert_array_equal(first.xy, second.xy)
