import math

import pytest
import torch

from fsar.train.heads.fused.motion_signature import (
    DIRECTIONS,
    Steps,
    path_signature,
    resample_time,
    speed_signature,
)

STEADY = torch.linspace(0, 1, 8)


def clip(first, second, *, places=((-0.4, 0.0), (0.4, 0.0)), camera=0):
    """Two objects of 12 crowded points each, on paths (8, 2), over a background of only 16."""
    background = torch.cartesian_prod(*[torch.linspace(-0.9, 0.9, 4)] * 2).expand(8, -1, -1)
    body = 0.02 * torch.randn(12, 2, generator=torch.Generator().manual_seed(0))
    objects = [
        torch.tensor(at) + body + path[:, None] for at, path in zip(places, (first, second), strict=True)
    ]
    tracks = (torch.cat([background, *objects], 1) + camera)[None]
    return Steps.of(tracks, torch.ones(tracks.shape[:3], dtype=torch.bool))


def line(x, y, progress=STEADY):
    return progress[:, None] * torch.tensor([x, y])


def without_camera(steps):
    return steps.minus(steps.camera())


def alike(a, b):
    return torch.cosine_similarity(path_signature(a), path_signature(b), dim=-1).mean().item()


def test_the_camera_is_found_although_most_points_are_on_the_objects():
    shake = 0.05 * torch.randn(8, 1, 2, generator=torch.Generator().manual_seed(0))
    still, shaken = (clip(line(0, 0.5), line(0, 0.5), camera=camera) for camera in (0, shake))
    torch.testing.assert_close(without_camera(shaken).moves, still.moves, atol=1e-3, rtol=0)


def test_all_motion_of_one_heading_falls_in_its_bin():
    signature = path_signature(clip(line(0, 0.5), line(0, 0.5)))[0]
    expected = torch.zeros(8, 2 * DIRECTIONS)
    expected[:, DIRECTIONS // 4] = 1
    torch.testing.assert_close(signature, expected, atol=0.01, rtol=0)


def test_the_path_ignores_place_size_and_timing():
    def turn(size, progress):
        return line(size, 0, (2 * progress).clamp(max=1)) + line(0, size, (2 * progress - 1).clamp(min=0))

    slow, fast = turn(0.2, STEADY), turn(0.5, (STEADY * 7 / 4 - 0.5).clamp(0, 1))
    assert alike(clip(slow, slow), clip(fast, fast, places=((0.1, -0.7), (0.0, 0.2)))) > 0.9


def test_the_path_tells_order_and_approach_from_separation():
    back = line(0.5, 0, 1 - (2 * STEADY - 1).abs())
    assert alike(clip(back, back), clip(-back, -back)) < 0.1
    assert alike(clip(line(0.2, 0), line(-0.2, 0)), clip(line(-0.2, 0), line(0.2, 0))) < 0


def test_hidden_points_have_no_say():
    steps = clip(line(0.3, 0), line(0, 0.3))
    seen, wild = steps.visibility.clone(), steps.moves.clone()
    seen[:, :, ::3], wild[:, :, ::3] = 0, 5
    for signature in (path_signature, lambda steps: speed_signature(steps, torch.ones(1, 40, 1))):
        a, b = (
            signature(without_camera(Steps(steps.positions, moves, seen))) for moves in (steps.moves, wild)
        )
        torch.testing.assert_close(a, b)


def test_speeds_count_points_and_ignore_left_and_right():
    signature = speed_signature(clip(line(7 * 0.03, 0), line(-7 * 0.03, 0)), torch.ones(1, 40, 1))[0, 0]
    sideways_at_the_middle_speed = 2 * 5 + 2
    assert signature[sideways_at_the_middle_speed].item() == pytest.approx(math.sqrt(24 / 40), abs=1e-3)
    assert signature.square().sum().item() == pytest.approx(24 / 40, abs=1e-3)


def test_points_count_by_their_weights_but_hidden_ones_alike():
    steps = clip(line(7 * 0.03, 0), line(0, 0))
    steps.visibility[:, :, :4] = 0
    weights = torch.tensor([1.0] * 16 + [5] * 12 + [2] * 12).view(1, 40, 1)
    signature = speed_signature(steps, weights)[0, 0]
    assert signature[2 * 5 + 2].item() == pytest.approx(math.sqrt(60 / (12 + 60 + 24)), abs=1e-3)
    assert signature[-1].item() == pytest.approx(math.sqrt(4 / 40))


def test_repacing_gives_each_step_its_share_of_the_slots():
    x = torch.tensor([[[10.0], [99], [20]]])
    assert resample_time(x, torch.tensor([[3.0, 0, 5]]), 4).flatten().tolist() == [10, 15, 20, 20]
