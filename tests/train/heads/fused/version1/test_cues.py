import math

import pytest
import torch

from fsar.train.heads.fused.version1.cue_weights import fit_weights, trial_episodes
from fsar.train.heads.fused.version1.cues import CueSettings, change, fixed_cues, variation


def dino_cue(picture, tracks, visible, **on):
    """Of a still picture (H, W), whose numbers say which of four things each patch shows."""
    features = {
        "patches": torch.eye(4)[torch.tensor(picture)][None, None].repeat(1, 8, 1, 1, 1).half(),
        "tracks": tracks,
        "visible": torch.tensor(visible).bool().expand(1, 8, -1),
    }
    settings = dict.fromkeys(("weigh_points", "avoid_edges", "favour_middle"), False) | on
    return fixed_cues(features, torch.ones(1, 8, 1), CueSettings(**settings))["dino"][0, 0]


def assert_in_proportion(cue, shares):
    torch.testing.assert_close(cue, torch.tensor(shares) / math.hypot(*shares), atol=1e-3, rtol=0)


def test_the_dino_cue_looks_at_all_that_resembles_a_moving_point():
    picture = [[0, 1, 1], [2, 2, 0]]
    tracks = torch.tensor([[-0.9, -0.5], [0.0, -0.5], [0.7, -0.5], [-0.7, 0.5], [0.0, 0.5]]).repeat(
        1, 8, 1, 1
    )
    tracks[0, :, (0, 4), 0] += 0.03 * torch.arange(8)[:, None]
    visible = [1, 1, 1, 1, 0]
    assert_in_proportion(dino_cue(picture, tracks, visible), [1.0, 1, 1, 0])
    # A third of the patches hold all the motion, so each has three times the average.
    assert_in_proportion(dino_cue(picture, tracks, visible, weigh_points=True), [3.05, 0.05, 0.05, 0])


def test_what_the_edges_show_too_hardly_counts():
    picture = [[0, 0, 0, 0], [0, 1, 2, 0], [0, 3, 0, 2], [0, 0, 3, 0]]
    cue = dino_cue(picture, torch.zeros(1, 8, 1, 2), [1], avoid_edges=True)
    assert_in_proportion(cue, [0.11, 1, 0.02, 0.02])


def test_the_middle_of_the_picture_counts_most():
    side = math.exp(-8 / 9)  # at x = ±2/3, with a deviation of 1/2
    cue = dino_cue([[0, 1, 2]], torch.zeros(1, 8, 1, 2), [1], favour_middle=True)
    assert_in_proportion(cue, [side, 1, side, 0])


def test_a_clip_with_no_visible_point_is_taken_as_still():
    assert_in_proportion(
        dino_cue([[0, 1, 1]], torch.zeros(1, 8, 1, 2), [0], weigh_points=True), [1.0, 2, 0, 0]
    )


@pytest.mark.parametrize("mover", [0, 2])
def test_the_speed_cue_counts_a_moving_point_by_its_share_of_the_foreground(mover):
    places = (-0.8, -0.4, 0, 0.4, 0.8)
    tracks = torch.tensor([[x, 0.0] for x in places]).repeat(1, 8, 1, 1)
    tracks[0, :, mover, 1] += 0.03 * torch.arange(8)
    features = {
        "patches": torch.ones(1, 8, 1, 5, 4).half(),
        "tracks": tracks,
        "visible": torch.ones(1, 8, 5, dtype=torch.bool),
    }
    shares = fixed_cues(features, torch.ones(1, 8, 1), CueSettings())["speed"][0, 0].square()
    bell = [math.exp(-2 * x * x) for x in places]
    assert shares.sum().item() == pytest.approx(bell[mover] / sum(bell), abs=1e-3)


def test_variation_is_a_band_of_the_covariance_over_time():
    frames = torch.randn(1, 8, 20, generator=torch.Generator().manual_seed(0))
    covariance = frames[0].T.cov()
    band = [covariance[i, i - shift].item() for shift in range(1, 9) for i in range(20)]
    assert_in_proportion(variation(frames)[0, 0], band)
    assert_in_proportion(variation(3 + frames.roll(3, 1))[0, 0], band)
    assert variation(0.3 + 1e-5 * frames).abs().max() < 0.01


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
