"""The pairs that are drawn are those that the metric counts."""

from functools import partial
from itertools import product

import pytest
import torch

from fsar.jobs.pictures.alignment import align
from fsar.train.parts.matching import Match, bi_mhm, in_step, metric_named, otam

DISTANCES = torch.tensor([[0.5, 0.4, 0.1], [0.2, 0.6, 0.7], [0.3, 0.9, 0.8]])


def aligned(distances, metric):
    return align(distances.numpy(), Match(distances, metric).metric_name)


@pytest.mark.parametrize("shape", [(1, 1), (1, 4), (4, 1), (5, 7), (64, 64)])
@pytest.mark.parametrize("metric", [bi_mhm, metric_named("otam", 1e-6), partial(otam, smoothing=1e-6)])
def test_the_pairs_add_up_to_the_metric(shape, metric):
    d = torch.rand(shape, generator=torch.Generator().manual_seed(0))
    total = sum(d[pair].item() for pair in aligned(d, metric).pairs)
    assert total == pytest.approx(metric(d).item(), abs=1e-3)


def test_bi_mhm_pairs_each_frame_with_its_nearest():
    found = aligned(DISTANCES, bi_mhm)
    assert (set(found.pairs), found.paths) == ({(0, 1), (0, 2), (1, 0), (2, 0)}, [])
    assert found.mean_similarity == pytest.approx(1 - (0.1 + 0.2 + 0.3 + 0.2 + 0.4 + 0.1) / 6)


def test_in_step_is_the_diagonal_and_another_metric_has_only_its_similarities():
    assert aligned(DISTANCES, in_step).pairs == [(0, 0), (1, 1), (2, 2)]
    found = aligned(DISTANCES, lambda d: in_step(d).log())
    assert (found.pairs, found.paths, found.similarity.tolist()) == ([], [], (1 - DISTANCES).tolist())


def cheapest(d):
    """Of all ways through the columns that stay in a row or go down one."""
    rows, columns = d.shape
    ways = (
        [start + sum(moves[:column]) for column in range(columns)]
        for start in range(rows)
        for moves in product((0, 1), repeat=columns - 1)
    )
    return min((w for w in ways if w[-1] < rows), key=lambda w: float(d[w, range(columns)].sum()))


@pytest.mark.parametrize("seed", range(5))
def test_otam_paths_are_the_cheapest_of_all(seed):
    d = torch.rand(5, 6, generator=torch.Generator().manual_seed(seed))
    found = aligned(d, metric_named("otam", 0.5))
    assert found.paths[0] == [(q, s) for s, q in enumerate(cheapest(d))]
    assert found.paths[1] == list(enumerate(cheapest(d.T)))
    assert set(found.pairs) == {*found.paths[0], *found.paths[1]}


def test_a_still_clip_has_one_path_each_way():
    found = aligned(torch.full((8, 8), 0.25), metric_named("otam", 0.5))
    assert [len(path) for path in found.paths] == [8, 8]
    assert found.mean_similarity == pytest.approx(0.75)
