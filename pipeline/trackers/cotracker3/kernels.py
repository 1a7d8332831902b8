"""Faster replacements for the package's layers, with the same weights and results."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from fsar.pipeline.kernels import attention, onednn_linear, uses_onednn

TYPICAL_ROWS = 1024  # the size of input for which oneDNN packs the weights


def products(rows: Tensor, columns: Tensor) -> Tensor:
    """(P, R, C) and (P, S, C) → every dot product (P, R, S)."""
    if columns.dtype == torch.float32 and uses_onednn(columns):  # a bfloat16 `matmul` already uses oneDNN
        return torch.stack([onednn_linear(left, right) for left, right in zip(rows, columns, strict=True)])
    return rows @ columns.mT


class FusedLinear(nn.Module):
    """A linear layer in `dtype`, then GELU if `gelu` names its approximation ("none" is exact)."""

    def __init__(self, layer: nn.Linear, dtype: torch.dtype, gelu: str | None = None) -> None:
        super().__init__()
        self.weight, self.bias, self.gelu = layer.weight.detach().to(dtype), layer.bias.to(dtype), gelu
        self.onednn = uses_onednn(self.weight)
        if self.onednn:  # or oneDNN would pack the weights again at every call
            self.weight = torch.ops.mkldnn._reorder_linear_weight(self.weight, TYPICAL_ROWS)

    def forward(self, x: Tensor) -> Tensor:
        x = x.to(self.weight.dtype)
        if self.onednn:
            return onednn_linear(x, self.weight, self.bias, self.gelu)
        x = functional.linear(x, self.weight, self.bias)
        return functional.gelu(x, approximate=self.gelu) if self.gelu else x


def fused_mlp(mlp: Any, dtype: torch.dtype) -> nn.Module:
    return nn.Sequential(FusedLinear(mlp.fc1, dtype, mlp.act.approximate), FusedLinear(mlp.fc2, dtype))


class FusedAttention(nn.Module):
    """Has the signature of the package's attention. `attn_bias` is unused, since no point is masked."""

    def __init__(self, layer: Any, dtype: torch.dtype) -> None:
        super().__init__()
        self.heads: int = layer.heads
        self.query, self.key_value = FusedLinear(layer.to_q, dtype), FusedLinear(layer.to_kv, dtype)
        self.out = FusedLinear(layer.to_out, dtype)

    def forward(self, x: Tensor, context: Tensor | None = None, attn_bias: Tensor | None = None) -> Tensor:
        parts = self.query(x), *self.key_value(x if context is None else context).chunk(2, -1)
        query, key, value = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in parts)
        result: Tensor = self.out(attention(query, key, value).transpose(1, 2).flatten(2))
        return result


class FrameNorm(nn.Module):
    """Instance norm of a single frame (1, C, H, W). Unlike torch's, it keeps the channels last."""

    def forward(self, x: Tensor) -> Tensor:
        return functional.batch_norm(x, None, None, training=True)


def speed_up_encoder(encoder: Any, dtype: torch.dtype, *, single_frames: bool) -> None:
    encoder.to(dtype)
    if single_frames:
        encoder.to(memory_format=torch.channels_last)
        for name, module in list(encoder.named_modules(remove_duplicate=False)):
            if isinstance(module, nn.InstanceNorm2d):
                encoder.set_submodule(name, FrameNorm())


def speed_up_transformer(former: Any, dtype: torch.dtype) -> None:
    """The residual stream, its norms and the output heads stay in float32."""
    former.input_transform = FusedLinear(former.input_transform, dtype)
    for block in [*former.time_blocks, *former.space_virtual_blocks]:
        block.attn, block.mlp = FusedAttention(block.attn, dtype), fused_mlp(block.mlp, dtype)
    for block in [*former.space_virtual2point_blocks, *former.space_point2virtual_blocks]:
        block.cross_attn, block.mlp = FusedAttention(block.cross_attn, dtype), fused_mlp(block.mlp, dtype)
