import math

import pytest
import torch

from fsar.train.parts.motion import MotionOutput, RelativePositions, displacement, hod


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


def test_the_factored_layer_equals_a_linear_layer_on_all_offsets():
    torch.manual_seed(0)
    layer = RelativePositions(points=5, width=7)
    tracks, visible = torch.randn(2, 3, 5, 2), torch.rand(2, 3, 5) > 0.3
    both = visible[:, :, :, None] & visible[:, :, None]
    d = ((tracks[:, :, :, None] - tracks[:, :, None]) * both[..., None]).flatten(-2)
    plain, factored = layer.fc(d), layer(tracks, visible)
    torch.testing.assert_close(factored, plain)
    gradients = [torch.autograd.grad(y.square().sum(), list(layer.parameters())) for y in (plain, factored)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


def test_the_motion_mlp_uses_quick_gelu():
    torch.manual_seed(0)
    output, x = MotionOutput(12, 6), torch.randn(4, 12)
    torch.testing.assert_close(output(x), output.norm(output.fc(x * torch.sigmoid(1.702 * x))))
