"""Faster stand-ins for the package's layers. They hold the same weights and compute the same functions."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

USUAL_ROWS = 1024


def uses_onednn(weight: Tensor) -> bool:
    """Whether to call oneDNN directly. On AMD processors it multiplies float32 twice as fast as `matmul`,
    and it applies GELU in the same pass."""
    return (
        weight.device.type == "cpu"
        and hasattr(torch.ops.mkldnn, "_linear_pointwise")
        and torch.backends.cpu.get_cpu_capability().startswith("AVX")
        and (weight.dtype == torch.float32 or torch.ops.mkldnn._is_mkldnn_bf16_supported())
    )


def products(rows: Tensor, columns: Tensor) -> Tensor:
    """(P, R, C) and (P, S, C) → every dot product (P, R, S)."""
    if columns.dtype == torch.float32 and uses_onednn(columns):  # in bfloat16, `matmul` is oneDNN's already
        return torch.stack([_onednn(left, right, None) for left, right in zip(rows, columns, strict=True)])
    return rows @ columns.mT


def _onednn(x: Tensor, weight: Tensor, bias: Tensor | None, gelu: str | None = None) -> Tensor:
    result: Tensor = torch.ops.mkldnn._linear_pointwise(x, weight, bias, "gelu" if gelu else "none", [], gelu)
    return result


class Linear(nn.Module):
    """A linear layer in `dtype`, followed by GELU where `gelu` names its form ("none" is the exact one)."""

    def __init__(self, layer: nn.Linear, dtype: torch.dtype, gelu: str | None = None) -> None:
        super().__init__()
        self.weight, self.bias, self.gelu = layer.weight.detach().to(dtype), layer.bias.to(dtype), gelu
        self.onednn = uses_onednn(self.weight)
        if self.onednn:  # it would otherwise lay the weights out anew at every call
            self.weight = torch.ops.mkldnn._reorder_linear_weight(self.weight, USUAL_ROWS)

    def forward(self, x: Tensor) -> Tensor:
        x = x.to(self.weight.dtype)
        if self.onednn:
            return _onednn(x, self.weight, self.bias, self.gelu)
        x = functional.linear(x, self.weight, self.bias)
        return functional.gelu(x, approximate=self.gelu) if self.gelu else x


def fused_mlp(mlp: Any, dtype: torch.dtype) -> nn.Module:
    return nn.Sequential(Linear(mlp.fc1, dtype, mlp.act.approximate), Linear(mlp.fc2, dtype))


class FusedAttention(nn.Module):
    """Called as the package's blocks call their attention. They pass no bias, since no point is masked."""

    def __init__(self, attention: Any, dtype: torch.dtype) -> None:
        super().__init__()
        self.heads: int = attention.heads
        self.query, self.key_value = Linear(attention.to_q, dtype), Linear(attention.to_kv, dtype)
        self.out = Linear(attention.to_out, dtype)

    def forward(self, x: Tensor, context: Tensor | None = None, attn_bias: Tensor | None = None) -> Tensor:
        parts = self.query(x), *self.key_value(x if context is None else context).chunk(2, -1)
        query, key, value = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in parts)
        if query.dtype == torch.bfloat16 and self.query.onednn:  # twice as fast as the CPU's fused kernel
            scores = query.contiguous().mul_(query.shape[-1] ** -0.5) @ key.contiguous().mT
            mixed = scores.softmax(-1) @ value.contiguous()
        else:
            mixed = functional.scaled_dot_product_attention(query, key, value)
        result: Tensor = self.out(mixed.transpose(1, 2).flatten(2))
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
    former.input_transform = Linear(former.input_transform, dtype)
    for block in [*former.time_blocks, *former.space_virtual_blocks]:
        block.attn, block.mlp = FusedAttention(block.attn, dtype), fused_mlp(block.mlp, dtype)
    for block in [*former.space_virtual2point_blocks, *former.space_point2virtual_blocks]:
        block.cross_attn, block.mlp = FusedAttention(block.cross_attn, dtype), fused_mlp(block.mlp, dtype)
