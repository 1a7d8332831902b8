"""CoTracker3's iterations, for both directions of time at once and in chunks of bounded size.

The package tracks backwards by running everything again on the flipped video. But its transformer learns the
order of the frames from only two inputs, the time embedding and the steps to the next and previous frames. So
here the backward pass flips those, and shares the frames, their features and the first correlations.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from fsar.cores import map_on_cores, part_size
from fsar.pipeline.trackers.cotracker3.features import encode, neighbourhoods
from fsar.pipeline.trackers.cotracker3.kernels import (
    fused_mlp,
    products,
    speed_up_encoder,
    speed_up_transformer,
)
from fsar.pipeline.trackers.cotracker3.model import ITERATIONS

OCTAVES = 10  # the number of frequencies in the Fourier features of a point's steps


@dataclass(frozen=True, kw_only=True)
class Chunks:
    """How much is computed at once. Small chunks fit a CPU's cache, and large ones save GPU launches."""

    batch_frames: int  # the total over a batch of videos; a longer video is tracked alone
    encoder_frames: int
    correlation_tokens: int  # a token is one point in one frame and direction
    transformer_tokens: int


class Network:
    """Replaces some layers of `model` in place. The model must already be on its device."""

    def __init__(self, model: Any, dtype: torch.dtype, chunks: Chunks) -> None:
        speed_up_encoder(model.fnet, dtype, single_frames=chunks.encoder_frames == 1)
        speed_up_transformer(model.updateformer, dtype)
        model.corr_mlp = fused_mlp(model.corr_mlp, dtype)
        self.model, self.chunks = model, chunks
        device = model.time_emb.device
        self.extent = torch.tensor(model.model_resolution[::-1], device=device) / model.stride
        self.octaves = 2.0 ** torch.arange(OCTAVES, device=device)

    def __call__(self, videos: Sequence[Tensor], queries: Tensor, backward: Sequence[bool]) -> Tensor:
        """Estimates (B, N, D, F, 3): x and y in the model's pixels, and the probability of being visible.

        A video is uint8 (F, H, W, 3), `queries` (B, N, 3) are (frame, x, y) in the model's pixels, and
        `backward` has a flag for each of the D passes.
        """
        model, frames = self.model, len(videos[0])
        batch, points, _ = queries.shape
        pyramid = encode(model, videos, self.chunks.encoder_frames)

        # From here on the first axis is B × N. `state` holds x and y in cells, then two logits.
        maps = torch.arange(batch * frames, dtype=torch.int32, device=queries.device).view(batch, 1, frames)
        maps = maps.expand(-1, points, -1).reshape(-1, 1, frames)
        start, origin = queries[..., 0].flatten().int(), queries[..., 1:].flatten(0, 1) / model.stride
        templates = [
            neighbourhoods(level, maps[:, 0, 0] + start, origin / 2**i) for i, level in enumerate(pyramid)
        ]
        state = functional.pad(origin, (0, 2))[:, None, None].repeat(1, len(backward), frames, 1)
        time_embedding = model.interpolate_time_embed(state, frames)[0]
        time_embedding = torch.stack(
            [time_embedding.flip(0) if flag else time_embedding for flag in backward]
        )

        width = model.updateformer.hidden_size
        tokens = state.new_empty(batch * points, len(backward), frames, width)
        step = part_size(len(state), self.chunks.correlation_tokens // (len(backward) * frames), state.device)
        parts = [slice(first, first + step) for first in range(0, len(state), step)]

        def make_tokens(passes: int, part: slice) -> None:
            xy = state[part, :passes, :, :2]
            correlations = [
                self._correlate(level, maps[part], xy / 2**i, template[part])
                for i, (level, template) in enumerate(zip(pyramid, templates, strict=True))
            ]
            tokens[part] = self._embed(state[part], correlations, time_embedding, backward)

        for iteration in range(ITERATIONS):
            map_on_cores(partial(make_tokens, len(backward) if iteration else 1), parts, state.device)
            state += self._update(torch.unflatten(tokens, 0, (batch, points))).flatten(0, 1)
        estimates = torch.cat([state[..., :2] * model.stride, state[..., 2:3].sigmoid()], -1)
        return torch.unflatten(estimates, 0, (batch, points))

    def _correlate(self, level: Tensor, maps: Tensor, xy: Tensor, template: Tensor) -> Tensor:
        """The embedded 49 × 49 correlations between each estimate and its query, (N, D, F, C)."""
        volume = products(neighbourhoods(level, maps, xy).flatten(1, 3), template)
        embedded: Tensor = self.model.corr_mlp(volume.view(*xy.shape[:-1], -1))
        return embedded

    def _embed(
        self, state: Tensor, correlations: list[Tensor], time_embedding: Tensor, backward: Sequence[bool]
    ) -> Tensor:
        """The transformer's tokens (N, D, F, C)."""
        moves = state[..., :2].diff(dim=2) / self.extent
        steps = torch.cat([functional.pad(-moves, (0, 0, 0, 1)), functional.pad(moves, (0, 0, 1, 0))], -1)
        steps = torch.stack([steps[:, d].roll(2 * flag, -1) for d, flag in enumerate(backward)], 1)
        phases = (self.octaves[:, None] * steps[..., None, :]).flatten(-2)
        correlations = [level.expand(*state.shape[:-1], -1).float() for level in correlations]
        inputs = torch.cat([state[..., 2:], *correlations, steps, phases.sin(), phases.cos()], -1)
        tokens: Tensor = self.model.updateformer.input_transform(inputs.add_(time_embedding))
        return tokens

    def _update(self, tokens: Tensor) -> Tensor:
        """Run the transformer in place on tokens (B, N, D, F, C), for the state's update (B, N, D, F, 4)."""
        former, limit = self.model.updateformer, self.chunks.transformer_tokens
        batch, points, passes, frames, width = tokens.shape
        # The virtual points start alike in every frame, so their first time block needs only one frame.
        virtual = former.time_blocks[0](former.virual_tracks[0])[:, None].repeat(batch, 1, passes, frames, 1)
        by_track = (kind.view(-1, frames, width) for kind in (tokens, virtual))
        tracks = [kind.split(part_size(len(kind), limit // frames, tokens.device)) for kind in by_track]
        frames_at_once = part_size(passes * frames, limit // (batch * points), tokens.device)
        by_frame = (kind.flatten(2, 3).transpose(1, 2).split(frames_at_once, 1) for kind in (tokens, virtual))
        scenes = list(zip(*by_frame, strict=True))
        for depth in range(len(former.time_blocks)):
            map_on_cores(
                partial(self._along_time, depth), tracks[0] + (tracks[1] if depth else ()), tokens.device
            )
            map_on_cores(partial(self._across_points, depth), scenes, tokens.device)
        return torch.cat([former.flow_head(tokens), former.vis_conf_head(tokens)], -1)

    def _along_time(self, depth: int, tracks: Tensor) -> None:
        tracks.copy_(self.model.updateformer.time_blocks[depth](tracks))

    def _across_points(self, depth: int, scenes: tuple[Tensor, Tensor]) -> None:
        """Attend across points, in place, in views (B, some frames, N, C) of the real and virtual points."""
        former, (real, virtual) = self.model.updateformer, scenes
        scene = real.flatten(0, 1).contiguous()
        summary = former.space_virtual2point_blocks[depth](virtual.flatten(0, 1).contiguous(), scene)
        summary = former.space_virtual_blocks[depth](summary)
        real.copy_(former.space_point2virtual_blocks[depth](scene, summary).view(real.shape))
        virtual.copy_(summary.view(virtual.shape))
