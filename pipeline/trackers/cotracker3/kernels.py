"""Faster replacements for the package's layers, with the same weights and results.

They call torch's private oneDNN operators, so setup.cfg caps torch's version. With the best public calls, the
tracker took about 13% longer in both precisions on an AMD CPU. The heads need gradients, which these lack.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from fsar.hardware import pick_precision

TYPICAL_ROWS = 1024  # the size of input for which oneDNN packs the weights


def uses_onednn(weight: Tensor) -> bool:
    """oneDNN applies GELU in the same pass, and on AMD CPUs multiplies float32 twice as fast as `matmul`."""
    return (
        weight.device.type == "cpu"
        and torch.backends.mkldnn.is_available()  # type: ignore[no-untyped-call]
        and torch.backends.cpu.get_cpu_capability().startswith("AVX")
        and (weight.dtype == torch.float32 or pick_precision(weight.device) == "bfloat16")
    )


def products(rows: Tensor, columns: Tensor) -> Tensor:
    """(P, R, C) and (P, S, C) → every dot product (P, R, S)."""
    if columns.dtype == torch.float32 and uses_onednn(columns):  # a bfloat16 `matmul` already uses oneDNN
        return torch.stack([_onednn(left, right, None) for left, right in zip(rows, columns, strict=True)])
    return rows @ columns.mT


def _onednn(x: Tensor, weight: Tensor, bias: Tensor | None, gelu: str | None = None) -> Tensor:
    result: Tensor = torch.ops.mkldnn._linear_pointwise(x, weight, bias, "gelu" if gelu else "none", [], gelu)
    return result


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
            return _onednn(x, self.weight, self.bias, self.gelu)
        x = functional.linear(x, self.weight, self.bias)
        return functional.gelu(x, approximate=self.gelu) if self.gelu else x


def fused_mlp(mlp: Any, dtype: torch.dtype) -> nn.Module:
    return nn.Sequential(FusedLinear(mlp.fc1, dtype, mlp.act.approximate), FusedLinear(mlp.fc2, dtype))


class FusedAttention(nn.Module):
    """Has the signature of the package's attention. `attn_bias` is unused, since no point is masked."""

    def __init__(self, attention: Any, dtype: torch.dtype) -> None:
        super().__init__()
        self.heads: int = attention.heads
        self.query, self.key_value = FusedLinear(attention.to_q, dtype), FusedLinear(attention.to_kv, dtype)
        self.out = FusedLinear(attention.to_out, dtype)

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
    former.input_transform = FusedLinear(former.input_transform, dtype)
    for block in [*former.time_blocks, *former.space_virtual_blocks]:
        block.attn, block.mlp = FusedAttention(block.attn, dtype), fused_mlp(block.mlp, dtype)
    for block in [*former.space_virtual2point_blocks, *former.space_point2virtual_blocks]:
        block.cross_attn, block.mlp = FusedAttention(block.cross_attn, dtype), fused_mlp(block.mlp, dtype)
