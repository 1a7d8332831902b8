import torch

from fsar.train.heads.fused.moving_parts import active_points, cell_motion


def test_the_active_points_are_those_that_move_against_a_panning_camera():
    torch.manual_seed(0)
    times = torch.arange(8.0)[None, :, None, None]
    tracks = torch.rand(1, 1, 12, 2) - 0.5 + times * torch.tensor([0.05, 0])
    tracks[:, :, [7, 2, 9]] += times * torch.tensor([[-0.05, 0.06], [0, 0.05], [0.03, 0]])
    patches = torch.arange(16.0).view(1, 1, 4, 4, 1).expand(1, 8, -1, -1, -1)
    found = active_points({"patches": patches, "tracks": tracks, "visible": torch.ones(1, 8, 12, dtype=bool)})
    assert found["point_index"].tolist() == [[7, 2, 9]]
    torch.testing.assert_close(
        found["point_tracks"][0, :, 1].diff(dim=0), torch.tensor([0, 0.05]).expand(7, 2), atol=2e-3, rtol=0
    )
    column, row = ((tracks[0, :, 2] + 1) * 2).long().T
    assert found["point_patches"][0, :, 1, 0].tolist() == (4 * row + column).tolist()


def test_cell_motion_keeps_place_and_order_and_ignores_pauses_and_size():
    flow = torch.zeros(1, 8, 4, 4, 4, 8)
    flow[0, :4, 0, 1, 0, 0] = flow[0, 4:, 3, 2, 0, 4] = 0.1
    cells = cell_motion(flow, 8)
    assert cells[0].sum(-1).argmax(-1).tolist() == [1] * 4 + [14] * 4
    pause = torch.zeros_like(flow)
    paused = torch.cat([pause, flow[:, :4], pause, flow[:, 4:], pause], 1)
    torch.testing.assert_close(cell_motion(3 * paused, 8), cells, atol=0.05, rtol=0)
    assert not cell_motion(pause, 8).any()
