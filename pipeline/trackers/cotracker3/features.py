"""The frames' feature pyramid, and the 7 × 7 neighbourhoods that are read from it."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from fsar.cores import map_on_cores

RADIUS = 3


def encode(model: Any, videos: Sequence[Tensor], frames_at_once: int) -> list[Tensor]:
    """Encode uint8 videos (F, H, W, 3) into a pyramid whose levels are (B × F, height, width, C)."""
    weight = model.fnet.conv1.weight
    total = sum(len(video) for video in videos)
    height, width = (side // model.stride for side in model.model_resolution)
    pyramid = [
        weight.new_empty(total, height >> level, width >> level, model.latent_dim)
        for level in range(model.corr_levels)
    ]

    def encode_part(part: tuple[Tensor, int]) -> None:
        frames, first = part
        pixels = frames.permute(0, 3, 1, 2).float()
        pixels = functional.interpolate(pixels, model.model_resolution, mode="bilinear", align_corners=True)
        features = model.fnet((pixels / 127.5 - 1).to(weight.dtype)).float()
        features = features * features.square().sum(1, keepdim=True).clamp_min(1e-12).rsqrt()
        for level, maps in enumerate(pyramid):
            features = functional.avg_pool2d(features, 2) if level else features
            maps[first : first + len(frames)] = features.permute(0, 2, 3, 1)

    parts = [part for video in videos for part in torch.split(video, frames_at_once)]
    map_on_cores(
        encode_part, list(zip(parts, accumulate(map(len, parts), initial=0), strict=False)), weight.device
    )
    return pyramid


def neighbourhoods(maps: Tensor, frame: Tensor, xy: Tensor) -> Tensor:
    """Bilinear samples (..., 49, C) around `xy` (..., 2) in the maps numbered `frame` (...), x-major.

    A sample is a weighted sum of four rows of the maps, which is what an embedding bag computes: one pass
    over contiguous channels. The 49 samples share their four weights, and the maps' border is repeated.
    """
    _, height, width, channels = maps.shape
    corner = xy.floor()
    steps = torch.arange(-RADIUS, RADIUS + 2, dtype=torch.int32, device=xy.device)
    cells = corner.clamp(-width, 2 * width).int()[..., None] + steps
    x, y = cells[..., 0, :].clamp(0, width - 1), cells[..., 1, :].clamp(0, height - 1)
    grid = x[..., :, None] + ((frame[..., None] * height + y) * width)[..., None, :]
    rows = torch.stack([grid[..., :-1, :-1], grid[..., :-1, 1:], grid[..., 1:, :-1], grid[..., 1:, 1:]], -1)

    right, below = (xy - corner).unbind(-1)
    left, above = 1 - right, 1 - below
    weights = torch.stack([left * above, left * below, right * above, right * below], -1).to(maps.dtype)
    weights = weights[..., None, None, :].expand(rows.shape).reshape(-1, 4)
    samples = functional.embedding_bag(
        rows.reshape(-1, 4), maps.view(-1, channels), mode="sum", per_sample_weights=weights
    )
    return samples.view(*xy.shape[:-1], -1, channels)
