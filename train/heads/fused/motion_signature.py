"""Two descriptions of how things move in a clip, which need no training and ignore the camera and the place.

Lengths are in the tracks' units, half a frame. S = T − 1 is the axis of steps between frames.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from fsar.train.parts.motion import hod
from fsar.train.parts.precision import full_precision

DIRECTIONS = 12
JITTER = 0.01
"""Steps that differ by less than this, about a pixel, are the same to a tracker."""
NEIGHBOURHOOD = 0.15
"""Points this close stand for the same part of the picture."""
SLOWEST, SPEED_RATIO, SPEEDS = 0.003, math.sqrt(10), 5
HEADINGS = 5  # up, down, sideways, and the two slopes between
PATH_WIDTH = 2 * DIRECTIONS
SPEED_WIDTH = HEADINGS * SPEEDS + 1


@dataclass(frozen=True)
class Steps:
    """Each point's moves from frame to frame."""

    positions: Tensor
    """(V, S, M, 2), halfway along the step."""
    moves: Tensor
    """(V, S, M, 2)."""
    visibility: Tensor
    """(V, S, M, 1): how far the move is believed. For a track, 1 where it is visible at both ends."""

    @classmethod
    def of(cls, tracks: Tensor, visible: Tensor) -> "Steps":
        seen = visible[:, 1:] & visible[:, :-1]
        return cls((tracks[:, 1:] + tracks[:, :-1]) / 2, tracks.diff(dim=1), seen[..., None].float())

    def camera(self) -> Tensor:
        """The move (V, S, 1, 2) that the largest part of the picture agrees on.

        Semantic points crowd on small objects, so a point's vote is the area that it stands for.
        """
        with full_precision(self.moves):
            crowd = torch.exp(_squared_gaps(self.positions) / (-2 * NEIGHBOURHOOD**2)) @ self.visibility
            area = self.visibility / crowd.clamp_min(1)
            agreement = (1 + _squared_gaps(self.moves) / JITTER**2).reciprocal()
            winner = (self.visibility * (agreement @ area)).argmax(-2, keepdim=True)
            votes = area * agreement.take_along_dim(winner.mT, -1).square()
            return _weighted_mean(self.moves, votes)

    def minus(self, camera: Tensor | float) -> "Steps":
        return Steps(self.positions, self.moves - camera, self.visibility)

    def concat(self, other: "Steps") -> "Steps":
        """Join the points of these steps and of `other`."""
        both = (
            (self.positions, other.positions),
            (self.moves, other.moves),
            (self.visibility, other.visibility),
        )
        return Steps(*(torch.cat(pair, 2) for pair in both))

    def activity(self) -> Tensor:
        """How much each move counts, (V, S, M, 1): not at all if it is hidden or mere jitter."""
        return self.visibility * (self.polar()[0] - JITTER).clamp_min(0).sqrt()

    def polar(self) -> tuple[Tensor, Tensor]:
        """Each move's length (V, S, M, 1) and unit direction (V, S, M, 2)."""
        length = torch.linalg.vector_norm(self.moves, dim=-1, keepdim=True)
        return length, self.moves / length.clamp_min(1e-6)


def path_signature(steps: Steps) -> Tensor:
    """The directions of motion, in order, whatever their speed: (V, T, PATH_WIDTH).

    For each direction: the share of the motion that goes that way, and how much of it leads away from the
    centre of all that moves (separation) or towards it (approach).
    """
    weight, direction = steps.activity(), steps.polar()[1]
    offset = steps.positions - _weighted_mean(steps.positions, weight)
    distance = torch.linalg.vector_norm(offset, dim=-1, keepdim=True)
    outward = (offset * direction).sum(-1, keepdim=True) / (distance + NEIGHBOURHOOD)
    headings = hod(direction, DIRECTIONS)
    each_step = _weighted_mean(torch.cat([headings, 2 * outward * headings], -1), weight)[:, :, 0]
    return resample_time(each_step, (weight.sum((2, 3)) + 1e-6).sqrt(), each_step.shape[1] + 1)


def speed_signature(steps: Steps, weights: Tensor) -> Tensor:
    """How much moves how fast, the same for a clip and its mirror image: (V, T, SPEED_WIDTH).

    The square roots of the shares of points at each heading and speed, and of the share that is hidden.
    In the former, the points count in proportion to their `weights` (V, M, 1).
    """
    length, direction = steps.polar()
    slope = torch.asin(direction[..., 1:].clamp(-1, 1)) / math.pi + 0.5
    speed = (length / SLOWEST).clamp_min(1e-6).log() / math.log(SPEED_RATIO)
    seen = steps.visibility * (weights / weights.mean(1, keepdim=True).clamp_min(1e-6))[:, None]
    with full_precision(length):
        counts = (seen * _shared(slope * (HEADINGS - 1), HEADINGS)).mT @ _shared(speed, SPEEDS)
    shares = torch.cat([counts.flatten(2) / seen.sum(2).clamp_min(1), 1 - steps.visibility.mean(2)], -1)
    return resample_time(shares, torch.ones_like(shares[..., 0]), shares.shape[1] + 1).clamp_min(0).sqrt()


def resample_time(x: Tensor, durations: Tensor, slots: int) -> Tensor:
    """Resample (V, S, C) into equal slots of a clock on which the steps last `durations` (V, S)."""
    ends = pad(durations.cumsum(1), (1, 0)) * (slots / durations.sum(1, keepdim=True))
    starts = torch.arange(slots, device=x.device)[:, None]
    with full_precision(x):
        return (ends[:, None] - starts).clamp(0, 1).diff(dim=-1) @ x


def _shared(place: Tensor, bins: int) -> Tensor:
    """(..., 1) shared between the two nearest bins. It fades out below the first, and stays in the last."""
    return (1 - (place.clamp_max(bins - 1) - torch.arange(bins, device=place.device)).abs()).clamp_min(0)


def _squared_gaps(points: Tensor) -> Tensor:
    x, y = points.unbind(-1)
    return (x[..., None] - x[..., None, :]).square() + (y[..., None] - y[..., None, :]).square()


def _weighted_mean(x: Tensor, weight: Tensor) -> Tensor:
    """Over points, keeping that axis; zero where nothing has weight."""
    return (weight * x).sum(-2, keepdim=True) / weight.sum(-2, keepdim=True).clamp_min(1e-6)
