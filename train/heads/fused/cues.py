"""What `fused` knows of a video without training: a few vectors of length 1."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from fsar.train.heads.base import Embedding, Features
from fsar.train.heads.fused.foreground import along_tracks, foreground
from fsar.train.heads.fused.motion_signature import JITTER, Steps, resample_time, speed_signature
from fsar.train.parts.matching import unit
from fsar.train.parts.precision import full_precision
from fsar.train.parts.psti import pairs

MIN_CHANGE = 0.01
"""A smaller change of a unit vector is noise, and is not scaled up."""
STAGES = 4
"""`path` cuts the action into this many parts."""


def cue_vectors(features: Features, frames: Tensor, frozen: Features | None = None) -> Embedding:
    """The vectors (V, width) that are compared, and `spread` (V,). `frames` (V, T, D) are CLIP's."""
    with full_precision(frames):
        return with_clip(frozen or frozen_cues(features), frames)


def frozen_cues(features: Features) -> Embedding:
    """All that does not depend on CLIP, which a run may tune."""
    return _patch_cues(features) | flow_cues(features["flow"])


def with_clip(frozen: Features, frames: Tensor) -> Embedding:
    """Complete the `frozen_cues` with CLIP's `frames` (V, T, D)."""
    frames = unit(frames)
    changes = torch.cat([frozen["actor_change"], change(frames.detach())], -1)
    return {**frozen, "clip": unit(frames.mean(1)), "change": unit(changes.flatten(1))}


@torch.no_grad()
def _patch_cues(features: Features) -> Embedding:
    patches, tracks, visible = features["patches"], features["tracks"], features["visible"]
    steps = Steps.of(tracks, visible)
    camera = steps.camera()
    steps = steps.minus(camera)
    weights, tokens = foreground(features, steps), patches.flatten(2, 3).float()
    actor, scene = (weights[:, :, None] @ tokens)[:, :, 0], tokens.mean((1, 2))
    on_actor = along_tracks(weights.view(*patches.shape[:4], 1), tracks, visible)
    power = torch.linalg.vector_norm(tokens, dim=-1).square().mean((1, 2))
    speeds = unit(speed_signature(steps, on_actor).mean(1)), camera_speed(steps, camera)
    return {
        "dino": unit(actor.sum(1)),
        "actor_change": change(unit(actor)),
        "speed": unit(torch.cat(speeds, -1)),
        "scene": unit(scene),
        # The share of the patches' power that is variance. It is the unit for distances under this encoder.
        "spread": 1 - scene.square().sum(-1) / power.clamp_min(1e-12),
    }


def camera_speed(steps: Steps, camera: Tensor) -> Tensor:
    """How fast the whole picture moves sideways, down, up, nearer and away, or that it is still: (V, 6).

    A hand-held camera follows the action, and sometimes its motion is the action.
    """
    middle = (steps.visibility * steps.positions).sum(2, keepdim=True) / steps.visibility.sum(
        2, keepdim=True
    ).clamp_min(1)
    offsets = steps.visibility * (steps.positions - middle)
    zoom = (offsets * steps.moves).sum((2, 3)) / offsets.square().sum((2, 3)).clamp_min(JITTER)
    x, y = camera[:, :, 0].unbind(-1)
    speeds = torch.stack([x.abs(), y, -y, zoom, -zoom, torch.full_like(x, JITTER)], -1)
    return unit(speeds.clamp_min(0).mean(1).sqrt())


def change(frames: Tensor) -> Tensor:
    """The direction in which each pair of frames (V, T, C) departs from the clip's mean: (V, T / 2, C).

    What stays the same, such as the place and the person, drops out. Opening and closing are opposites.
    """
    return normalize(pairs(frames).mean(2) - frames.mean(1, keepdim=True), dim=-1, eps=MIN_CHANGE)


@torch.no_grad()
def flow_cues(flow: Tensor) -> Embedding:
    """From the dense layer (V, steps, rows, columns, fields, directions). Steps of zeros change nothing."""
    flow = flow.float()
    roots = flow.sqrt()
    ends = torch.zeros_like(roots[:, :1])
    totals = torch.stack([roots.sum(1), roots.diff(dim=1, prepend=ends, append=ends).abs().sum(1)], 1)
    return {"gait": _gait(totals), "mirrored": _gait(mirror(totals)), "path": _path(flow[..., 0, :])}


def mirror(flow: Tensor) -> Tensor:
    """The histograms (..., rows, columns, fields, directions) that the mirrored clip would have."""
    backwards = flow.flip(-3, -1).roll(1, -1)  # the angle a becomes −a
    # Mirroring negates x, so a becomes 180° − a. In field 2, the gradient of x, it negates the other part.
    fields = list(backwards.roll(flow.shape[-1] // 2, -1).unbind(-2))
    fields[2] = backwards[..., 2, :]
    return torch.stack(fields, -2)


def _gait(totals: Tensor) -> Tensor:
    """Which parts move which way, and how often that changes, in any order. Each field counts the same."""
    return unit(unit(totals.movedim(-2, 2).flatten(3)).flatten(1))


def _path(flow: Tensor) -> Tensor:
    """Stage by stage, at any speed: where each quarter of the window moves, and how much it spreads out."""
    *_, cells, directions = flow.shape
    offsets = torch.arange(cells, device=flow.device) - (cells - 1) / 2
    lower = (2 * offsets / cells + 0.5).clamp(0, 1)
    halves = torch.stack([1 - lower, lower])
    headings = torch.einsum("vsrcd,ar,bc->vsabd", flow, halves, halves).flatten(2)
    angles = torch.arange(directions, device=flow.device) * (2 * torch.pi / directions)
    away = offsets[:, None, None] * angles.sin() + offsets[:, None] * angles.cos()
    amount = headings.sum(-1, keepdim=True) + 1e-20
    shares = torch.cat([headings, flow.flatten(2) @ away.view(-1, 1)], -1) / amount
    stages = resample_time(shares, amount[..., 0].sqrt(), STAGES)
    return unit(torch.cat([stages[..., :-1].clamp_min(0).sqrt(), stages[..., -1:]], -1).flatten(1))
