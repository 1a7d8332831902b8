"""Points, trails and masks land where they should, in their clusters' colours."""

import numpy as np

from fsar.jobs.pictures.drawing import cluster_colours, draw_masks, draw_tracks
from fsar.jobs.pictures.masks import NO_POINTS, renumber_masks
from fsar.pipeline.points.sampling import semantic_points

BLACK = np.zeros((200, 400, 3), np.uint8)
RED = np.array([[255, 0, 0]], np.uint8)
ACROSS = np.array([[[-0.5, 0.5]], [[0.5, 0.5]]])  # from pixel (99.5, 149.5) to (299.5, 149.5)


def test_a_visible_point_is_a_disc_with_a_trail():
    picture = draw_tracks(BLACK, ACROSS, np.array([[True], [True]]), RED)
    assert picture[150, 300].tolist() == [255, 0, 0]
    assert picture[150, 200, 0] > 200
    assert not picture[:140].any()
    assert not picture[:, :95].any()


def test_a_hidden_point_is_a_ring_without_one():
    picture = draw_tracks(BLACK, ACROSS, np.array([[True], [False]]), RED)
    assert not picture[150, 300].any()
    assert picture[150, 302:306, 0].max() > 100
    assert not picture[:, :290].any()


def test_a_point_lost_far_away_draws_nothing():
    assert not draw_tracks(BLACK, ACROSS * 1e30, np.array([[False], [False]]), RED).any()


def test_masks_take_the_colours_of_their_points():
    numbers = np.zeros((16, 16), int)
    numbers[:8, 8:] = 3
    picture = draw_masks(BLACK, numbers)
    np.testing.assert_allclose(picture[[150, 50], [100, 300]], cluster_colours(np.array([0, 3])) / 2, atol=1)


def test_every_cluster_has_its_own_colour():
    assert len(np.unique(cluster_colours(np.arange(-1, 256)), axis=0)) == 257


def halves(extra):
    """Mask 5 on the left and 2 on the right; mask `extra` has one patch more."""
    found = np.full((8, 16, 16), 5)
    found[..., 8:] = 2
    found[7, 0, 7:9] = extra
    return found


def test_masks_follow_their_points_where_rounding_reorders_their_sizes():
    points = semantic_points(halves(5), 8, "first")
    tracks = np.tile(points.xy, (8, 1, 1))
    for extra in (5, 2):
        numbers = renumber_masks(halves(extra), tracks, points.cluster, "first")
        assert numbers[0, 8, [0, 15]].tolist() == [0, 1]


def test_a_cluster_that_got_no_point_has_no_number():
    points = semantic_points(halves(2), 1, "first")
    numbers = renumber_masks(halves(2), np.tile(points.xy, (8, 1, 1)), points.cluster, "first")
    assert numbers[0, 8, [0, 15]].tolist() == [NO_POINTS, 0]
