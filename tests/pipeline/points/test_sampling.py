import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from fsar.pipeline.points.clustering import CLUSTERINGS, cluster_patches
from fsar.pipeline.points.sampling import grid_points, interleave, semantic_points


def scene():
    """A background, a large object, and a small one that appears in frame 2 and is largest in frame 5."""
    clusters = np.zeros((8, 16, 16), int)
    clusters[:, 8:, :6] = 1
    clusters[2:, 3, 12] = 2
    clusters[5, 3:5, 12:14] = 2
    return clusters


def cluster_under(points, clusters):
    column, row = ((points.xy + 1) * 8).astype(int).T
    return clusters[points.frame, row, column]


@pytest.mark.parametrize(("seeding", "frame"), [("largest", 5), ("first", 2)])
def test_a_small_cluster_gets_as_many_points_and_the_remainder(seeding, frame):
    points = semantic_points(scene(), 64, seeding)
    assert np.bincount(points.cluster).tolist() == [21, 21, 22]
    assert set(points.frame[points.cluster == 2]) == {frame}
    np.testing.assert_array_equal(cluster_under(points, scene()), points.cluster)


def test_points_cover_their_mask():
    points = semantic_points(np.zeros((8, 16, 16), int), 64, "largest")
    cells, _, _ = np.histogram2d(*points.xy.T, bins=4, range=[(-1, 1)] * 2)
    assert cells.min() >= 2


def test_points_cover_a_mask_that_is_in_pieces():
    clusters = np.zeros((1, 16, 16), int)
    clusters[0, ::2, ::2] = 1
    points = semantic_points(clusters, 16, "largest")
    assert np.histogram2d(*points.xy[points.cluster == 1].T, bins=2, range=[(-1, 1)] * 2)[0].min() >= 1


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.integers(0, 999), st.integers(1, 20), st.integers(1, 300))
def test_points_are_distinct_and_every_prefix_is_balanced(seed, kinds, count):
    rng = np.random.default_rng(seed)
    clusters = rng.choice(kinds, (8, 16, 16), p=rng.dirichlet(np.full(kinds, 0.2)))
    points = semantic_points(clusters, count, "largest")
    assert len(np.unique(np.column_stack([points.frame, points.xy]), axis=0)) == count
    so_far = np.eye(points.cluster.max() + 1)[points.cluster].cumsum(0)
    assert (np.ptp(so_far, axis=1) <= 1).all()
    assert len(set(zip(points.cluster, cluster_under(points, clusters), strict=True))) == so_far.shape[1]


def test_the_grid_is_even_and_its_prefixes_are_spread():
    points = grid_points(16)
    steps = (-0.75, -0.25, 0.25, 0.75)
    assert set(map(tuple, points.xy.tolist())) == {(x, y) for x in steps for y in steps}
    assert len(np.unique(grid_points(32).xy, axis=0)) == 32
    assert np.histogram2d(*grid_points(256).xy[:32].T, bins=2, range=[(-1, 1)] * 2)[0].min() == 8


def test_interleaving():
    assert interleave(np.array([5, 5, 5, 2, 2, 9])).tolist() == [3, 0, 5, 4, 1, 2]


@pytest.mark.parametrize("method", CLUSTERINGS)
def test_clustering_finds_planted_groups_whatever_their_length_and_batch(method):
    generator = torch.Generator().manual_seed(0)
    truth = torch.from_numpy(scene())
    patches = torch.eye(12)[truth] + 0.002 * torch.randn(2, 8, 16, 16, 12, generator=generator)
    patches *= 1 + 9 * torch.rand(2, 8, 16, 16, 1, generator=generator)
    found = cluster_patches(patches.half(), 3, method)
    assert len(set(zip(found[0].flatten().tolist(), truth.flatten().tolist(), strict=True))) == 3
    assert len(found[0].unique()) == 3
    assert torch.equal(found[1], cluster_patches(patches[1:].half(), 3, method)[0])


@pytest.mark.parametrize("method", CLUSTERINGS)
def test_clustering_takes_identical_patches_and_stays_on_its_device(method):
    assert len(cluster_patches(torch.ones(1, 8, 16, 16, 4), 8, method).unique()) == 1
    assert cluster_patches(torch.empty(2, 8, 16, 16, 4, device="meta"), 8, method).is_meta
