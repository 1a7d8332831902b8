"""The two halves of a transformer layer, each with its LayerNorm in front and without its residual sum."""

from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from fsar.errors import UsageError
from fsar.train.parts.linear import Linear
from fsar.train.parts.precision import full_precision

SHORT = 16
"""CUDA's fused attention pads a sequence to 128 tokens, and takes at most 65,535 of them: too few tracks."""


def zeroed(layer: nn.Linear) -> nn.Linear:
    """Start a layer at zero, so that the residual branch which it ends changes nothing until trained."""
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


class SelfAttention(nn.Module):
    """MSA(LN(x)) along the last axis but one of (..., L, width)."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        if width % heads:
            raise UsageError(
                f"The setting `heads` is {heads}, which does not divide the model's width of {width}. "
                "Choose a number that does."
            )
        self.heads = heads
        self.norm = nn.LayerNorm(width)
        self.qkv = Linear(width, 3 * width)
        self.out = Linear(width, width)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self._split(x)
        if q.is_cpu and q.requires_grad:  # along a track, bfloat16's backward pass takes five times as long
            with full_precision(q):
                mixed = scaled_dot_product_attention(q.float(), k.float(), v.float()).to(q.dtype)
        elif not q.is_cpu and q.shape[-2] <= SHORT:
            mixed = _softmax(q, k).to(v.dtype) @ v
        else:
            mixed = scaled_dot_product_attention(q, k, v)
        out: Tensor = self.out(mixed.transpose(1, 2).reshape(x.shape))
        return out

    def weights(self, x: Tensor) -> Tensor:
        """The softmax that the fused kernel never shows: (..., heads, L, L)."""
        q, k, _ = self._split(x)
        softmax = _softmax(q, k)
        return softmax.view(*x.shape[:-2], *softmax.shape[1:])

    def _split(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        qkv = self.qkv(self.norm(x)).reshape(-1, x.shape[-2], 3, self.heads, x.shape[-1] // self.heads)
        q, k, v = (part.transpose(1, 2) for part in qkv.unbind(2))
        return q, k, v


def _softmax(q: Tensor, k: Tensor) -> Tensor:
    softmax: Tensor = (q @ k.mT * q.shape[-1] ** -0.5).softmax(-1)
    return softmax


class FeedForward(nn.Sequential):
    """FFN(LN(x)): two linear layers with a GELU between them."""

    def __init__(self, width: int, hidden: int, *, norm: bool = True) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width) if norm else nn.Identity()
        self.up = Linear(width, hidden)
        self.gelu = nn.GELU()
        self.out = Linear(hidden, width)
