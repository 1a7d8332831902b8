"""MVP-Shot's Progressive Semantic-Tailored Interaction (its section III-C).

The paper gives no initial weights. Ours start every residual branch at zero, so that an untrained PSTI is the
frames pooled in pairs.
"""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

from fsar.train.parts.settings import HeadSettings
from fsar.train.parts.transformer import FeedForward, SelfAttention, zeroed

Interaction = Literal["sti", "multi-modal", "single-modal"]
LEVELS = (1, 2, 3)


@dataclass(frozen=True, kw_only=True)
class VelocitySettings(HeadSettings):
    """The velocity levels, and what happens at each."""

    psti: bool = True
    """Without PSTI, each level averages pairs of tokens of the level before."""
    mvfa: bool = True
    """Without MVFA, only level 1 is matched."""
    levels: tuple[int, ...] = LEVELS
    """The levels that are matched: 1 has a token for each frame, 2 and 3 half and a quarter as many."""
    alpha: tuple[float, ...] = (1.0, 1.0, 1.0)
    """The weights of levels 1, 2 and 3."""
    interaction: Interaction = "sti"
    """`sti` is the whole block, `multi-modal` its transformer only, and `single-modal` that without text."""

    def __post_init__(self) -> None:
        super().__post_init__()
        distinct = len(set(self.levels) & set(LEVELS))
        self.expect("levels", 0 < len(self.levels) == distinct, "one or more of 1, 2 and 3, each once")
        positive = all(0 < a < float("inf") for a in self.alpha)
        self.expect("alpha", len(self.alpha) == 3 and positive, "three positive weights, for levels 1, 2, 3")
        self.expect("levels", self.mvfa or 1 in self.levels, "a list with level 1 where `mvfa` is off")

    def matched(self) -> dict[int, float]:
        """α_n of each level n that is matched."""
        return {n: self.alpha[n - 1] for n in (sorted(self.levels) if self.mvfa else (1,))}


def pairs(x: Tensor) -> Tensor:
    """Neighbouring tokens: (..., T, C) to (..., ⌈T / 2⌉, 2, C). An odd last token is paired with itself."""
    if x.shape[-2] % 2:
        x = torch.cat([x, x[..., -1:, :]], -2)
    return torch.unflatten(x, -2, (-1, 2))


def pooled_levels(x: Tensor, count: int) -> list[Tensor]:
    """The first `count` velocity levels of (..., T, C) without PSTI: the tokens, pooled in pairs."""
    levels = [x]
    while len(levels) < count:
        levels.append(pairs(levels[-1]).mean(-2))
    return levels


class STI(nn.Module):
    """One Semantic-Tailored Interaction block: the temporal relation and channel correction networks."""

    def __init__(self, width: int, heads: int, *, channels: bool) -> None:
        super().__init__()
        self.msa = SelfAttention(width, heads)
        self.ffn = FeedForward(width, 4 * width)
        zeroed(self.msa.out)
        zeroed(self.ffn.out)
        self.mlp = None
        if channels:
            self.mlp = nn.Sequential(nn.Linear(2 * width, width), nn.ReLU(), zeroed(nn.Linear(width, width)))

    def forward(self, x: Tensor, q: Tensor | None) -> tuple[Tensor, Tensor | None]:
        """Frames X_in (V, T, C) and text q_in (V, 1, C) to X_out and q̄. Without text, Eq. 5 takes zeros."""
        frames = x.shape[1]
        joined = x if q is None else torch.cat([x, q], 1)
        joined = joined + self.msa(joined)  # Eqs. 1, 2
        joined = joined + self.ffn(joined)  # Eq. 3
        x, q = joined[:, :frames], None if q is None else joined[:, frames:]
        if self.mlp:
            x_g = x.mean(1, keepdim=True)  # Eq. 4
            p_g = self.mlp(torch.cat([x_g, torch.zeros_like(x_g) if q is None else q], -1))  # Eqs. 5, 6
            x = x + p_g  # Eq. 7
        return x, q


class ProgressiveConnection(nn.Module):
    """Eqs. 8 and 9: X_in^{n+1} = Linear(TM(X_out^n) + Downsample(X_in^n)), with half the tokens."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.pooling = nn.Parameter(torch.zeros(2, 1))
        self.linear = zeroed(nn.Linear(width, width))

    def forward(self, x_in: Tensor, x_out: Tensor) -> Tensor:
        merged = pairs(x_out).mean(-2) + (pairs(x_in) * self.pooling.softmax(0)).sum(-2)
        out: Tensor = merged / 2 + self.linear(merged)  # the linear layer, written as I / 2 + W
        return out


class PSTI(nn.Module):
    """An STI block for each velocity level up to the last that is matched; each one's text feeds the next."""

    def __init__(self, settings: VelocitySettings, width: int, heads: int) -> None:
        super().__init__()
        count, channels = max(settings.matched()), settings.interaction == "sti"
        self.takes_text = settings.interaction != "single-modal"
        self.blocks = nn.ModuleList(STI(width, heads, channels=channels) for _ in range(count))
        self.connections = nn.ModuleList(ProgressiveConnection(width) for _ in range(count - 1))

    def forward(self, x: Tensor, text: Tensor | None) -> list[Tensor]:
        """X_out^n (V, T / 2^(n−1), C) of each level, for frames (V, T, C) and a support's text (V, C)."""
        q = text[:, None] if text is not None and self.takes_text else None
        levels: list[Tensor] = []
        for n, block in enumerate(self.blocks):
            if n:
                x = self.connections[n - 1](x, levels[-1])
            out, q = block(x, q)
            levels.append(out)
        return levels
