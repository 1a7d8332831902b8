import torch

from fsar.train.heads.fused.motion_signature import DIRECTIONS
from fsar.train.heads.fused.version1.cues import CueSettings, fixed_cues
from fsar.train.heads.fused.version1.patch_moves import patch_moves


def crossing():
    """A still picture of 4 × 16 patches. A thing crosses its second row to the right, two patches a frame."""
    looks = torch.eye(65)
    patches = looks[:64].view(1, 1, 4, 16, 65).repeat(1, 8, 1, 1, 1)
    patches[0, torch.arange(8), 1, 2 * torch.arange(8)] = looks[64]
    return patches.half()


def test_only_the_thing_that_moves_has_a_move():
    steps = patch_moves(crossing(), 64)
    counted = steps.visibility[..., 0] > 0
    assert counted.sum(-1).tolist() == [[1] * 7]
    torch.testing.assert_close(steps.moves[counted], torch.tensor([0.25, 0]).expand(7, 2))
    torch.testing.assert_close(steps.positions[counted][0], torch.tensor([-1 + 3 / 16, -0.25]))
    torch.testing.assert_close(steps.visibility[counted], torch.full((7, 1), 0.75), atol=0.03, rtol=0)


def test_the_path_follows_what_the_tracker_lost():
    tracks = torch.zeros(1, 8, 5, 2)
    features = {"patches": crossing(), "tracks": tracks, "visible": torch.ones(1, 8, 5, dtype=torch.bool)}
    on, off = (
        fixed_cues(features, torch.ones(1, 8, 1), CueSettings(match_patches=on))["path"]
        for on in (True, False)
    )
    torch.testing.assert_close(on[0], torch.eye(2 * DIRECTIONS)[0].expand(8, -1), atol=1e-3, rtol=0)
    assert not off.any()
