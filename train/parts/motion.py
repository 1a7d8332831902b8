"""Trokens' relational motion modelling (its section 4.3): within a trajectory, and between trajectories."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, pad, silu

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


class RelativePositions(nn.Module):
    """FC(d), where d_t^m holds the 2M offsets x_m − x_m′, zero where either point is hidden.

    The layer is linear in the offsets, so d is never built: with v for visibility,
    FC(d_t^m) = v_m (x_m · Σ v_m′ W_m′ − Σ v_m′ x_m′ · W_m′) + b, and both sums are shared by a frame's points.
    """

    def __init__(self, points: int, width: int) -> None:
        super().__init__()
        self.fc = nn.Linear(2 * points, width)

    def forward(self, tracks: Tensor, visible: Tensor) -> Tensor:
        """(V, T, M, 2) and (V, T, M) to (V, T, M, width)."""
        v = visible[..., None].float()
        x = tracks * v
        with full_precision(tracks):
            on_x = torch.einsum("vtm,hmc->vtch", v[..., 0], self.fc.weight.unflatten(1, (-1, 2)))
            on_v = -linear(x.flatten(2), self.fc.weight)[:, :, None]
        of_frame = torch.cat([on_x, on_v, self.fc.bias.expand_as(on_v)], 2)
        return torch.cat([x, v, torch.ones_like(v)], -1) @ of_frame


class MotionOutput(nn.Module):
    """What the released model has after a motion module's first layer: QuickGELU, Linear, LayerNorm."""

    def __init__(self, hidden: int, width: int) -> None:
        super().__init__()
        self.fc = nn.Linear(hidden, width)
        self.norm = nn.LayerNorm(width)

    def forward(self, x: Tensor) -> Tensor:
        """QuickGELU(x) is SiLU(1.702 x) / 1.702: one kernel, with the division moved into the weights."""
        normed: Tensor = self.norm(linear(silu(1.702 * x), self.fc.weight / 1.702, self.fc.bias))
        return normed


def _output(width: int, mlp: bool) -> tuple[int, nn.Module]:
    """The width of a motion module's first layer, and what follows that layer."""
    return (4 * width, MotionOutput(4 * width, width)) if mlp else (width, nn.Identity())


class IntraMotion(nn.Module):
    """F_intra = FC(f_HoD(P)), or the same of the plain displacement where `bins` is None."""

    def __init__(self, width: int, *, bins: int | None, delta: int, mlp: bool) -> None:
        super().__init__()
        self.bins, self.delta = bins, delta
        hidden, output = _output(width, mlp)
        self.fc = nn.Sequential(nn.Linear(bins or 2, hidden), output)

    def forward(self, tracks: Tensor) -> Tensor:
        """(V, T, M, 2) to (V, T, M, width)."""
        steps = displacement(tracks, self.delta)
        features: Tensor = self.fc(hod(steps, self.bins) if self.bins else steps)
        return features


class InterMotion(nn.Module):
    """F_inter = FC(d)."""

    def __init__(self, width: int, *, points: int, mlp: bool) -> None:
        super().__init__()
        hidden, self.output = _output(width, mlp)
        self.offsets = RelativePositions(points, hidden)

    def forward(self, tracks: Tensor, visible: Tensor) -> Tensor:
        """(V, T, M, 2) and (V, T, M) to (V, T, M, width)."""
        features: Tensor = self.output(self.offsets(tracks, visible))
        return features
