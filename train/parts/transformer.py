"""The two halves of a transformer layer, each with its LayerNorm in front and without its residual sum."""

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from fsar.errors import UsageError
from fsar.train.parts.linear import Linear
from fsar.train.parts.precision import full_precision

SHORT = 16
"""CUDA's fused attention pads a sequence to 128 tokens, and takes at most 65,535 of them: too few tracks."""
HIDDEN = -1e4
"""Added to a hidden key's attention logit. It is finite, so a sequence without any key gives no NaN."""


def zeroed(layer: nn.Linear) -> nn.Linear:
    """Start a layer at zero, so that the residual branch which it ends changes nothing until trained."""
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


def initialise_as_vit(model: nn.Module) -> None:
    """Give every linear layer normal weights with a deviation of 0.02, and zero biases."""
    for layer in model.modules():
        if isinstance(layer, nn.Linear):
            nn.init.normal_(layer.weight, std=0.02)
            nn.init.zeros_(layer.bias)


class SelfAttention(nn.Module):
    """MSA(LN(x)) along the last axis but one of (..., L, width). Only the tokens `keys` (..., L) are keys."""

    def __init__(self, width: int, heads: int, *, qkv_bias: bool = True) -> None:
        super().__init__()
        if width % heads:
            raise UsageError(
                f"The setting `heads` is {heads}, which does not divide the model's width of {width}. "
                "Choose a number that does."
            )
        self.heads = heads
        self.norm = nn.LayerNorm(width)
        self.qkv = Linear(width, 3 * width, bias=qkv_bias)
        self.out = Linear(width, width)

    def forward(self, x: Tensor, keys: Tensor | None = None) -> Tensor:
        q, k, v = self._split(x)
        if q.is_cpu and q.requires_grad:  # along a track, bfloat16's backward pass takes five times as long
            with full_precision(q):
                bias = _key_bias(keys, torch.float32)
                mixed = scaled_dot_product_attention(q.float(), k.float(), v.float(), bias).to(q.dtype)
        elif not q.is_cpu and q.shape[-2] <= SHORT:
            mixed = _softmax(q, k, keys).to(v.dtype) @ v
        else:
            mixed = scaled_dot_product_attention(q, k, v, _key_bias(keys, q.dtype))
        out: Tensor = self.out(mixed.transpose(1, 2).reshape(x.shape))
        return out

    def weights(self, x: Tensor, keys: Tensor | None = None) -> Tensor:
        """The softmax that the fused kernel never shows: (..., heads, L, L)."""
        q, k, _ = self._split(x)
        softmax = _softmax(q, k, keys)
        return softmax.view(*x.shape[:-2], *softmax.shape[1:])

    def _split(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        qkv = self.qkv(self.norm(x)).reshape(-1, x.shape[-2], 3, self.heads, x.shape[-1] // self.heads)
        q, k, v = (part.transpose(1, 2) for part in qkv.unbind(2))
        return q, k, v


def _key_bias(keys: Tensor | None, dtype: torch.dtype) -> Tensor | None:
    return None if keys is None else (~keys).reshape(-1, 1, 1, keys.shape[-1]).to(dtype) * HIDDEN


def _softmax(q: Tensor, k: Tensor, keys: Tensor | None) -> Tensor:
    logits: Tensor = q @ k.mT * q.shape[-1] ** -0.5
    bias = _key_bias(keys, logits.dtype)
    return (logits if bias is None else logits + bias).softmax(-1)


class FeedForward(nn.Sequential):
    """FFN(LN(x)): two linear layers with a GELU between them."""

    def __init__(self, width: int, hidden: int, *, norm: bool = True, dropout: float = 0.0) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width) if norm else nn.Identity()
        self.up = Linear(width, hidden)
        self.gelu = nn.GELU()
        self.hidden_dropout = nn.Dropout(dropout)
        self.out = Linear(hidden, width)
        self.out_dropout = nn.Dropout(dropout)
