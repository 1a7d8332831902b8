"""Trokens' relational motion modelling (its section 4.3): within a trajectory, and between trajectories."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import pad, silu

from fsar.train.parts.linear import linear
from fsar.train.parts.precision import full_precision


def displacement(tracks: Tensor, delta: int) -> Tensor:
    """(Δx_t, Δy_t) = P_t − P_{t−δ} of tracks (V, T, M, 2), and zero for t < δ."""
    return pad(tracks[:, delta:] - tracks[:, :-delta], (0, 0, 0, 0, delta, 0))


def hod(steps: Tensor, bins: int) -> Tensor:
    """The histogram of oriented displacement of each step (..., 2): (..., bins).

    Bin b is centred on b × 360° / bins. A step's length is shared by the two nearest bins, the nearer
    getting more.
    """
    dx, dy = steps.unsqueeze(-2).unbind(-1)
    length, place = torch.hypot(dx, dy), torch.atan2(dy, dx) * (bins / math.tau)
    lower = place.floor()
    index = torch.cat([lower, lower + 1], -1).long() % bins
    shares = torch.cat([lower + 1 - place, place - lower], -1) * length
    return steps.new_zeros(*steps.shape[:-1], bins).scatter_add_(-1, index, shares)


class MotionLayers(nn.Module):
    """A motion module's FC: one linear layer, or as released, Linear to 4C, QuickGELU, Linear, LayerNorm."""

    def __init__(self, inputs: int, width: int, *, mlp: bool) -> None:
        super().__init__()
        self.fc = nn.Linear(inputs, 4 * width if mlp else width)
        self.out = nn.Linear(4 * width, width) if mlp else None
        self.norm = nn.LayerNorm(width) if mlp else nn.Identity()
        # QuickGELU(x) = SiLU(1.702 x) / 1.702: one kernel, once both factors are moved into the weights.
        self.gain = 1.702 if mlp else 1.0

    def finish(self, x: Tensor) -> Tensor:
        """What follows `fc`, given `gain` times its output."""
        if self.out:
            x = self.norm(linear(silu(x), self.out.weight / self.gain, self.out.bias))
        return x


class IntraMotion(MotionLayers):
    """F_intra = FC(f_HoD(P)), or the same of the plain displacement where `bins` is None."""

    def __init__(self, width: int, *, bins: int | None, delta: int, mlp: bool) -> None:
        super().__init__(bins or 2, width, mlp=mlp)
        self.bins, self.delta = bins, delta

    def forward(self, tracks: Tensor) -> Tensor:
        """(V, T, M, 2) to (V, T, M, width)."""
        steps = displacement(tracks, self.delta)
        descriptor = hod(steps, self.bins) if self.bins else steps
        return self.finish(linear(descriptor, self.gain * self.fc.weight, self.gain * self.fc.bias))


class InterMotion(MotionLayers):
    """F_inter = FC(d), where d_t^m holds the 2M offsets x_m − x_m′, zero where either point is hidden.

    The first layer is linear in the offsets, so d is never built. With v for visibility it gives
    v_m (x_m · Σ v_m′ W_m′ − Σ v_m′ x_m′ · W_m′) + b, and all points of a frame share both sums.
    """

    def __init__(self, width: int, *, points: int, mlp: bool) -> None:
        super().__init__(2 * points, width, mlp=mlp)

    def forward(self, tracks: Tensor, visible: Tensor) -> Tensor:
        """(V, T, M, 2) and (V, T, M) to (V, T, M, width)."""
        v = visible[..., None].float()
        x = tracks * v
        with full_precision(tracks):
            on_x = torch.einsum("vtm,hmc->vtch", v[..., 0], self.fc.weight.view(-1, x.shape[2], 2))
            on_v = -linear(x.flatten(2), self.fc.weight)[:, :, None]
        of_frame = self.gain * torch.cat([on_x, on_v, self.fc.bias.expand_as(on_v)], 2)
        return self.finish(torch.cat([x, v, torch.ones_like(v)], -1) @ of_frame)
