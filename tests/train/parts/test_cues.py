import math

import pytest
import torch

from fsar.train.parts.cue_weights import fit_weights, trial_episodes
from fsar.train.parts.cues import CueSettings, change, fixed_cues, scene


def test_the_dino_cue_looks_at_what_moves():
    patches = torch.eye(4).view(1, 1, 2, 2, 4).expand(1, 8, 2, 2, 4).half()
    tracks = torch.tensor([[-0.9, -0.5], [0.5, -0.5], [-0.5, 0.5], [0.5, 0.5]]).repeat(1, 8, 1, 1)
    tracks[0, :, 0, 0] += 0.05 * torch.arange(8)
    features = {
        "patches": patches,
        "tracks": tracks,
        "visible": torch.tensor([1, 1, 1, 0]).bool().expand(1, 8, 4),
    }
    for weigh, first in ((True, 0.05 + 7 * 0.04**0.5), (False, 0.05)):
        expected = torch.tensor([first, 0.05, 0.05, 0])
        settings = CueSettings(weigh_points=weigh, favour_middle=False)
        cue = fixed_cues(features, torch.ones(1, 8, 1), settings)["dino"][0, 0]
        torch.testing.assert_close(cue, expected / expected.norm(), atol=1e-3, rtol=0)


def test_the_middle_of_the_picture_counts_most():
    patches = torch.eye(3).expand(1, 8, 1, 3, 3)
    expected = torch.tensor([math.exp(-8 / 9), 1, math.exp(-8 / 9)])  # at x = ±2/3, with a deviation of 1/2
    expected /= expected.norm()
    torch.testing.assert_close(scene(patches, 0.5)[0, 0], expected)
    tracks = torch.tensor([[-2 / 3, 0], [0, 0], [2 / 3, 0]]).expand(1, 8, 3, 2)
    features = {"patches": patches, "tracks": tracks, "visible": torch.ones(1, 8, 3, dtype=torch.bool)}
    torch.testing.assert_close(
        fixed_cues(features, torch.ones(1, 8, 1), CueSettings())["dino"][0, 0], expected
    )


def test_change_drops_what_stays_and_turns_round_with_time():
    opening = torch.stack([torch.linspace(0, 0.7, 8), torch.full((8,), 0.7)], -1)[None]
    expected = torch.tensor([[[-1.0, 0], [-1, 0], [1, 0], [1, 0]]])
    torch.testing.assert_close(change(opening), expected, atol=1e-5, rtol=0)
    torch.testing.assert_close(change(opening.flip(1)), -expected, atol=1e-5, rtol=0)
    assert change(0.3 + 1e-5 * opening).abs().max() < 0.01


def test_a_trial_pairs_two_videos_of_each_of_its_classes():
    labels = torch.tensor([4, 0, 2, 0, 4, 2, 7, 0])
    support, query = trial_episodes(labels, 200)
    assert torch.equal(labels[support], labels[query])
    assert (support != query).all()
    assert (labels[support].sort().values == torch.tensor([0, 2, 4])).all()
    assert set(query.flatten().tolist()) == {0, 1, 2, 3, 4, 5, 7}


def test_fitted_weights_are_the_likelihood_ratios_of_gaussian_cues():
    torch.manual_seed(0)
    shift = torch.tensor([2.0, 0.5, 0.0])  # with unit noise, a cue's best weight is its shift
    evidence = torch.randn(2000, 5, 5, 3) + torch.eye(5)[..., None] * shift
    assert fit_weights(evidence, torch.ones(3), 10_000).tolist() == pytest.approx(shift.tolist(), abs=0.08)
    assert fit_weights(evidence, torch.ones(3), 1)[2] > 0.3
