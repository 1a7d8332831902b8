import pytest
import torch

from fsar.train.heads.fused.version1.supports import MOST_SHOTS, effective_shots, variety
from fsar.train.parts.matching import unit


@pytest.mark.parametrize(("shots", "expected"), [(1, 1), (2, 2), (5, 5), (40, MOST_SHOTS)])
def test_unrelated_supports_all_count(shots, expected):
    supports = unit(torch.randn(1, 5, shots, 4096, generator=torch.Generator().manual_seed(0)))
    assert effective_shots(supports.mean(2)).item() == pytest.approx(expected, rel=0.05)


@pytest.mark.parametrize("ways", [1, 3])
def test_prototypes_that_are_all_the_same_give_one(ways):
    assert effective_shots(unit(torch.ones(1, ways, 7))).item() == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize(("cosine", "expected"), [(1, 0), (0.95, 0.25), (0.5, 1)])
def test_variety_grows_with_the_angle_between_two_supports(cosine, expected):
    pair = torch.tensor([[[1, 0], [cosine, (1 - cosine**2) ** 0.5]]])  # their variance is 1 − cosine
    assert variety(pair).item() == pytest.approx(expected, abs=1e-5)
