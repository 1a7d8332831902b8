"""Trajectory-aligned tokens: each point takes the patch that it lies on."""

import torch
from torch import Tensor, nn


def nearest_patch(tracks: Tensor, rows: int, columns: int) -> tuple[Tensor, Tensor]:
    """For points (..., 2) with the frame's edges at ±1: the row-major patch, and whether they are inside."""
    x, y = tracks.unbind(-1)
    column = ((x + 1) * (columns / 2)).clamp(0, columns - 1).long()
    row = ((y + 1) * (rows / 2)).clamp(0, rows - 1).long()
    return row * columns + column, (tracks.abs() <= 1).all(-1)


def take_patches(patches: Tensor, index: Tensor) -> Tensor:
    """The patches (V, T, H, W, C) at `index` (V, T, M), still in their stored type: (V, T, M, C)."""
    videos, frames, rows, columns, channels = patches.shape
    first = torch.arange(videos * frames, device=index.device).view(videos, frames, 1) * (rows * columns)
    return patches.reshape(-1, channels).index_select(0, (first + index).flatten()).view(*index.shape, -1)


class Alignment(nn.Module):
    """Trokens' Eq. 1, Align(F^RGB, P), on a patch grid with learned space and time embeddings.

    With `align_corners`, as in the released code, ±1 is the centre of an outer patch instead of its edge.
    """

    def __init__(self, patches: tuple[int, ...], width: int, *, align_corners: bool = False) -> None:
        super().__init__()
        frames, rows, columns, channels = patches
        zoom = 1 - 1 / torch.tensor([columns, rows]) if align_corners else torch.ones(2)
        self.zoom: Tensor
        self.register_buffer("zoom", zoom, persistent=False)
        self.project = nn.Identity() if width == channels else nn.Linear(channels, width)
        self.space = nn.Embedding(rows * columns, width)
        self.time = nn.Parameter(torch.empty(frames, 1, width))
        nn.init.normal_(self.space.weight, std=0.02)
        nn.init.normal_(self.time, std=0.02)

    def forward(self, patches: Tensor, tracks: Tensor) -> Tensor:
        """(V, T, H, W, C) and (V, T, M, 2) to (V, T, M, width). A point outside the frame gets zeros."""
        index, inside = nearest_patch(tracks * self.zoom, patches.shape[2], patches.shape[3])
        tokens: Tensor = self.space(index) + self.time + self.project(take_patches(patches, index).float())
        return tokens * inside[..., None]
