import torch

from fsar.train.parts.alignment import Alignment, nearest_patch


def test_points_take_the_patch_that_they_lie_on():
    points = torch.tensor([[-1, -1], [1, 1], [-0.51, 0.01], [-0.49, -0.01], [1.01, 0], [0, -7]])
    index, inside = nearest_patch(points, rows=2, columns=4)
    assert index[:4].tolist() == [0, 7, 4, 1]
    assert inside.tolist() == [True] * 4 + [False] * 2


def test_tokens_come_from_the_embedded_grid_and_are_zero_outside():
    torch.manual_seed(0)
    patches, tracks = torch.randn(2, 3, 4, 4, 6).half(), 2.4 * torch.rand(2, 3, 9, 2) - 1.2
    align = Alignment((3, 4, 4, 6), width=6)
    grid = patches + align.space.weight.view(4, 4, 6) + align.time.view(3, 1, 1, 6)
    expected = torch.nn.functional.grid_sample(
        grid.flatten(0, 1).permute(0, 3, 1, 2), tracks.view(6, 9, 1, 2), mode="nearest", align_corners=False
    )
    assert (expected == 0).any()
    torch.testing.assert_close(align(patches, tracks), expected.view(2, 3, 6, 9).mT)
