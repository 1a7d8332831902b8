import math

import pytest
import torch

from fsar.train.parts.motion import InterMotion, IntraMotion, displacement, hod


def test_displacement_spans_delta_frames_and_is_zero_before():
    x = torch.tensor([0.0, 1, 4, 9])
    tracks = torch.stack([x, -x], -1).view(1, 4, 1, 2)
    assert displacement(tracks, 2)[0, :, 0].tolist() == [[0, 0], [0, 0], [4, -4], [8, -8]]


@pytest.mark.parametrize(
    ("degrees", "expected"),
    [(0, [2, 0, 0, 0]), (22.5, [1.5, 0.5, 0, 0]), (180, [0, 0, 2, 0]), (-9, [1.8, 0, 0, 0.2])],
)
def test_hod_gives_the_nearer_bin_more(degrees, expected):
    step = 2 * torch.tensor([math.cos(math.radians(degrees)), math.sin(math.radians(degrees))])
    assert hod(step, 4).tolist() == pytest.approx(expected, abs=1e-5)


def test_a_steps_bins_sum_to_its_length():
    steps = torch.randn(3, 8, 5, 2, generator=torch.Generator().manual_seed(0))
    steps[0] = 0
    torch.testing.assert_close(hod(steps, 32).sum(-1), steps.norm(dim=-1))


def plain_fc(module, descriptor):
    x = module.fc(descriptor)
    return module.norm(module.out(x * torch.sigmoid(1.702 * x))) if module.out else x


@pytest.mark.parametrize("mlp", [False, True])
def test_the_factored_layer_equals_a_linear_layer_on_all_offsets(mlp):
    torch.manual_seed(0)
    inter = InterMotion(7, points=5, mlp=mlp)
    tracks, visible = torch.randn(2, 3, 5, 2), torch.rand(2, 3, 5) > 0.3
    both = visible[:, :, :, None] & visible[:, :, None]
    d = ((tracks[:, :, :, None] - tracks[:, :, None]) * both[..., None]).flatten(-2)
    plain, factored = plain_fc(inter, d), inter(tracks, visible)
    torch.testing.assert_close(factored, plain)
    gradients = [torch.autograd.grad(y.sin().sum(), list(inter.parameters())) for y in (plain, factored)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("mlp", [False, True])
def test_intra_motion_projects_the_histograms(mlp):
    torch.manual_seed(0)
    intra, tracks = IntraMotion(6, bins=8, delta=2, mlp=mlp), torch.randn(2, 4, 3, 2)
    torch.testing.assert_close(intra(tracks), plain_fc(intra, hod(displacement(tracks, 2), 8)))
