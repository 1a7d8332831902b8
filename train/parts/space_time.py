"""The decoupled space-time transformer (Trokens' section 4.4), as released and as the paper describes it.

Both take trajectory tokens (V, T, M, C) and return F_final (V, T, M, C) with the class token (V, C).
Where `keys` (V, T, M) is given, the other tokens are hidden from the attention of every block.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from fsar.train.parts.linear import Linear
from fsar.train.parts.transformer import FeedForward, SelfAttention


def _by_track(x: Tensor, keys: Tensor | None) -> tuple[Tensor, Tensor | None]:
    return x.transpose(1, 2), None if keys is None else keys.transpose(1, 2)


class ParallelBlock(nn.Module):
    """Attention along each track and across each frame's points, side by side and added."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.time = SelfAttention(width, heads)
        self.space = SelfAttention(width, heads)
        self.mlp = FeedForward(width, 4 * width)

    def forward(self, x: Tensor, keys: Tensor | None = None) -> Tensor:
        x = x + self.time(*_by_track(x, keys)).transpose(1, 2) + self.space(x, keys)
        out: Tensor = x + self.mlp(x)
        return out


class SerialBlock(nn.Module):
    """Attention along each track, then across each frame's points and a class token that frames share."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.time = nn.Sequential(SelfAttention(width, heads), Linear(width, width))
        self.space = SelfAttention(width, heads)
        self.mlp = FeedForward(width, 4 * width)

    def forward(self, x: Tensor, token: Tensor, keys: Tensor | None = None) -> tuple[Tensor, Tensor]:
        attention, fc = self.time
        x = x + fc(attention(*_by_track(x, keys))).transpose(1, 2)
        keys = None if keys is None else pad(keys, (1, 0), value=True)
        in_each_frame = token[:, None, None].expand(-1, x.shape[1], 1, -1)
        to_token, to_x = self.space(torch.cat([in_each_frame, x], 2), keys).split([1, x.shape[2]], 2)
        x, token = x + to_x, token + to_token.mean((1, 2))
        return x + self.mlp(x), token + self.mlp(token)


class ReleasedTransformer(nn.Module):
    """The class token passes through every block."""

    def __init__(self, width: int, heads: int, depth: int) -> None:
        super().__init__()
        self.token = nn.Parameter(0.02 * torch.randn(width))
        self.blocks = nn.ModuleList(SerialBlock(width, heads) for _ in range(depth))
        self.norm = nn.LayerNorm(width)

    def forward(self, x: Tensor, keys: Tensor | None = None) -> tuple[Tensor, Tensor]:
        token = self.token.expand(len(x), -1)
        for block in self.blocks:
            x, token = block(x, token, keys)
        return self.norm(x), self.norm(token)


class ProseTransformer(nn.Module):
    """The class token cross-attends to the final embeddings."""

    def __init__(self, width: int, heads: int, depth: int) -> None:
        super().__init__()
        self.token = nn.Parameter(0.02 * torch.randn(width))
        self.blocks = nn.ModuleList(ParallelBlock(width, heads) for _ in range(depth))
        self.norm = nn.LayerNorm(width)
        self.read = nn.MultiheadAttention(width, heads, batch_first=True)

    def forward(self, x: Tensor, keys: Tensor | None = None) -> tuple[Tensor, Tensor]:
        for block in self.blocks:
            x = block(x, keys)
        x = self.norm(x)
        everything = x.flatten(1, 2)
        token, _ = self.read(self.token.expand(len(x), 1, -1), everything, everything, need_weights=False)
        return x, token[:, 0]
