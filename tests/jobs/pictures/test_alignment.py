"""The pairs that are drawn are those that the metric counts."""

from itertools import product

import pytest
import torch

from fsar.jobs.pictures.alignment import align
from fsar.train.parts.matching import bi_mhm, in_step, metric_named

DISTANCES = torch.tensor([[0.5, 0.4, 0.1], [0.2, 0.6, 0.7], [0.3, 0.9, 0.8]])


@pytest.mark.parametrize("metric", [bi_mhm, lambda d: (bi_mhm(d) / 6 + 0.02).log()])
def test_bi_mhm_pairs_each_frame_with_its_nearest(metric):
    found = align(DISTANCES, metric)
    assert (found.rule, found.pairs, found.paths) == ("Bi-MHM", [(0, 1), (0, 2), (1, 0), (2, 0)], [])
    assert found.similarity == pytest.approx(1 - (0.1 + 0.2 + 0.3 + 0.2 + 0.4 + 0.1) / 6)


def test_in_step_is_the_diagonal_and_a_stranger_has_no_name():
    found = align(DISTANCES, in_step)
    assert (found.rule, found.pairs) == ("in step", [(0, 0), (1, 1), (2, 2)])
    found = align(DISTANCES, torch.amax)
    assert (found.rule, found.pairs) == (None, [(2, 1)])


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
    found = align(d, metric_named("otam", 0.5))
    assert found.rule == "OTAM"
    assert found.paths[0] == [(q, s) for s, q in enumerate(cheapest(d))]
    assert found.paths[1] == list(enumerate(cheapest(d.T)))
    assert set(found.pairs) == {*found.paths[0], *found.paths[1]}


def test_a_still_clip_has_one_path_each_way():
    found = align(torch.full((8, 8), 0.25), metric_named("otam", 0.5))
    assert [len(path) for path in found.paths] == [8, 8]
    assert found.similarity == pytest.approx(0.75)
