import math

import pytest
import torch

from fsar.train.parts.matching import Match, bi_mhm, frame_distances, in_step, mvfa, otam, otam_one_way


def otam_by_cells(d, smoothing):
    def softmin(*values):
        return -smoothing * math.log(sum(math.exp(-value / smoothing) for value in values))

    padded = [[0, *row, 0] for row in d.tolist()]
    last = len(padded[0]) - 1
    gamma = [[0.0] * (last + 1) for _ in padded]
    for m in range(1, last + 1):
        gamma[0][m] = gamma[0][m - 1] + padded[0][m]
    for row in range(1, len(padded)):
        for m in range(1, last + 1):
            above = [gamma[row - 1][m]] if m in (1, last) else []
            gamma[row][m] = padded[row][m] + softmin(gamma[row - 1][m - 1], gamma[row][m - 1], *above)
    return gamma[-1][-1]


@pytest.mark.parametrize(
    ("smoothing", "expected"), [(0.5, [-4.2178, 4.2036, -0.3733]), (0.1, [-0.8436, 7.2508, 0.0])]
)
def test_otam_gives_the_values_of_clip_fsars_code(smoothing, expected):
    d = torch.stack([torch.zeros(8, 8), torch.ones(8, 8), 1 - torch.eye(8)])
    assert otam_one_way(d, smoothing).tolist() == pytest.approx(expected, abs=2e-4)


@pytest.mark.parametrize("shape", [(8, 8), (4, 4), (2, 2), (1, 1), (3, 7), (5, 1)])
@pytest.mark.parametrize("smoothing", [0.1, 0.5])
def test_otam_equals_the_recurrence_in_both_directions(shape, smoothing):
    d = 2 * torch.rand(3, *shape, generator=torch.Generator().manual_seed(0))
    expected = [otam_by_cells(one, smoothing) + otam_by_cells(one.T, smoothing) for one in d]
    assert otam(d, smoothing).tolist() == pytest.approx(expected, abs=1e-4)


def test_otam_has_the_right_gradient_and_does_not_underflow():
    d = torch.rand(4, 4, dtype=torch.float64, generator=torch.Generator().manual_seed(0), requires_grad=True)
    assert torch.autograd.gradcheck(lambda x: otam(x, 0.5), d)
    far = torch.full((8, 8), 2.0, requires_grad=True)
    distance = otam(far, 0.01)
    distance.backward()
    assert distance.item() == pytest.approx(32, abs=0.2)
    assert far.grad.sum().item() == pytest.approx(16, abs=0.01)


def test_otam_sees_order_and_bi_mhm_does_not():
    same = 1 - torch.eye(8)
    assert otam(same.flip(0), 0.1) > otam(same, 0.1) + 10
    assert bi_mhm(same.flip(0)) == bi_mhm(same) == 0


def test_bi_mhm_sums_the_nearest_frames_both_ways():
    d = torch.tensor([[1.0, 5, 3], [4, 2, 6]])
    assert bi_mhm(d) == (1 + 2) + (1 + 2 + 3)


def test_frame_distances_are_float32_cosines_under_autocast():
    torch.manual_seed(0)
    query, prototypes = torch.randn(2, 3, 4, 16), torch.randn(2, 5, 6, 16)
    with torch.autocast("cpu"):
        d = frame_distances(query, prototypes)
    pairs = torch.cosine_similarity(query[:, :, None, :, None], prototypes[:, None, :, None], dim=-1)
    torch.testing.assert_close(d, 1 - pairs)


def test_a_blank_frame_is_at_distance_one():
    assert frame_distances(torch.zeros(1, 1, 1, 4), torch.ones(1, 1, 1, 4)).item() == 1


def test_mvfa_is_the_weighted_sum_of_the_levels():
    levels = [Match(torch.ones(1, 1), bi_mhm), Match(torch.tensor([[2.0, 9], [9, 4]]), in_step, 0.25)]
    assert mvfa(levels).item() == 2 + 0.25 * 3
