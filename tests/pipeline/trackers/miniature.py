"""A miniature CoTracker3 with seeded weights, and the tracks that the package computes with it.

`package_tracks` gives the weights to the package's own predictor, model, transformer and layers.
`miniature` holds the same weights under the same names for our tracker, and needs no package. Its attention
layers and MLPs have no forward pass, so only our fused ones can run them. The two share one small encoder.

To write the file again, with the package installed: `python -m tests.pipeline.trackers.miniature`.
"""

import zlib
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn.functional import interpolate, layer_norm

FILE = Path(__file__).with_name("cotracker-tracks.npz")
RESOLUTION = (64, 96)
CHANNELS, LIKENESS, WIDTH, DEPTH, VIRTUAL = 8, 6, 96, 2, 3
INPUTS = 2 + 4 * LIKENESS + 84
CASES = {  # frames, height, width, and the frames that points start on
    "both ways": (5, 45, 70, [0, 1, 2, 3, 4]),
    "upright": (5, 90, 51, [1, 3]),
    "forwards": (3, 45, 70, [0]),
    "backwards": (3, 45, 70, [2]),
}


def seeded(name, *shape):
    """Normal noise from NumPy's legacy generator, whose numbers never change."""
    return torch.tensor(
        np.random.RandomState(zlib.crc32(name.encode())).normal(size=shape), dtype=torch.float32
    )


def inputs(case):
    """A video of drifting blotches, and queries (frame, x, y), of which two are in corners."""
    frames, height, width, starts = CASES[case]
    picture = interpolate(seeded(case, 1, 3, 12, 12), (height + 20, width + 20), mode="bicubic")[0]
    video = torch.stack([picture[:, 2 * t :, 3 * t :][:, :height, :width] for t in range(frames)])
    xy = seeded(f"{case} points", 12, 2).mul(0.6).tanh()
    xy[:2] = torch.tensor([[-1, -1], [1, 1]])
    queries = np.column_stack([np.resize(starts, len(xy)), xy.numpy()]).astype(np.float32)
    return (128 + 60 * video).clamp(0, 255).byte().permute(0, 2, 3, 1).contiguous().numpy(), queries


def group(**members):
    module = nn.Module()
    for name, member in members.items():
        setattr(module, name, member)
    return module


def mlp(inputs, hidden, outputs, gelu):
    return group(fc1=nn.Linear(inputs, hidden), act=nn.GELU(gelu), fc2=nn.Linear(hidden, outputs))


class Block(nn.Module):
    """A pre-norm transformer block."""

    def __init__(self, cross=False):
        super().__init__()
        sizes = {"to_q": WIDTH, "to_kv": 2 * WIDTH, "to_out": WIDTH}
        attention = group(heads=2, **{name: nn.Linear(WIDTH, size) for name, size in sizes.items()})
        self.add_module("cross_attn" if cross else "attn", attention)
        self.norm_context = nn.LayerNorm(WIDTH) if cross else None
        self.mlp = mlp(WIDTH, WIDTH, WIDTH, "tanh")

    def forward(self, x, context=None):
        normed = layer_norm(x, [WIDTH], eps=1e-6)
        x = x + (
            self.attn(normed) if context is None else self.cross_attn(normed, self.norm_context(context))
        )
        return x + self.mlp(layer_norm(x, [WIDTH], eps=1e-6))


def miniature():
    def blocks(cross):
        return nn.ModuleList(Block(cross) for _ in range(DEPTH))

    encoder = nn.Sequential()
    encoder.conv1, encoder.norm = nn.Conv2d(3, CHANNELS, 5, stride=4, padding=2), nn.InstanceNorm2d(CHANNELS)
    transformer = group(
        hidden_size=WIDTH,
        input_transform=nn.Linear(INPUTS, WIDTH),
        virual_tracks=nn.Parameter(torch.empty(1, VIRTUAL, 1, WIDTH)),
        time_blocks=blocks(False),
        space_virtual_blocks=blocks(False),
        space_virtual2point_blocks=blocks(True),
        space_point2virtual_blocks=blocks(True),
        flow_head=nn.Linear(WIDTH, 2),
        vis_conf_head=nn.Linear(WIDTH, 2),
    )
    model = group(
        fnet=encoder,
        corr_mlp=mlp(49 * 49, 16, LIKENESS, "none"),
        updateformer=transformer,
        model_resolution=RESOLUTION,
        stride=4,
        latent_dim=CHANNELS,
        corr_levels=4,
        time_emb=nn.Buffer(seeded("time", 1, 5, INPUTS)),
        interpolate_time_embed=lambda state, frames: seeded("time", 1, frames, INPUTS).to(state.device),
    )
    model.eval().requires_grad_(False)
    for name, weight in model.named_parameters():
        weight.copy_(seeded(name, *weight.shape) * (weight[0].numel() ** -0.5 if weight.ndim > 1 else 0.3))
    model.corr_mlp.fc1.weight *= 3
    # Small moves and weak high frequencies, or rounding errors would grow from one iteration to the next.
    transformer.flow_head.weight *= 0.05
    transformer.flow_head.bias *= 0.05
    transformer.input_transform.weight[:, -80:] *= 0.3
    transformer.vis_conf_head.weight *= 0.3
    transformer.vis_conf_head.bias[0] = -0.4  # about half of the points are then visible
    return model


def package_tracks():
    """For each case, (F, M, 3): x and y in the video's pixels, and 1 where the point is visible."""
    from cotracker.models.core.cotracker.blocks import Mlp
    from cotracker.models.core.cotracker.cotracker import EfficientUpdateFormer
    from cotracker.predictor import CoTrackerPredictor

    small, predictor = miniature(), CoTrackerPredictor(None)
    model = predictor.model
    predictor.interp_shape = model.model_resolution = RESOLUTION
    model.fnet, model.latent_dim, model.interpolate_time_embed = (
        small.fnet,
        CHANNELS,
        small.interpolate_time_embed,
    )
    model.corr_mlp = Mlp(49 * 49, 16, LIKENESS)
    model.updateformer = EfficientUpdateFormer(
        DEPTH, DEPTH, INPUTS, WIDTH, 2, 4, 1, VIRTUAL, linear_layer_for_vis_conf=True
    )
    model.load_state_dict(small.state_dict() | {"time_emb": model.time_emb})
    found = {}
    for case in CASES:
        video, queries = map(torch.tensor, inputs(case))
        queries[:, 1:] = ((queries[:, 1:] + 1) * torch.tensor(video.shape[2:0:-1]) - 1) / 2
        xy, visible = predictor(
            video.permute(0, 3, 1, 2).float()[None], queries[None], backward_tracking=True
        )
        found[case] = torch.cat([xy, visible[..., None]], -1)[0].numpy()
    return found


if __name__ == "__main__":
    np.savez(FILE, **package_tracks())
