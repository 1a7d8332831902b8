"""Faster CPU kernels for the frozen models. They have no gradients, so the heads cannot use them.

They call torch's private oneDNN operators, so setup.cfg caps torch's version. With the best public calls, on
an AMD CPU, the tracker took about 13% longer, and the encoders in float32 nearly twice as long.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from fsar.hardware import pick_precision

MAX_KEYS = 1024
"""With more keys, attention's scores would take too much memory to hold them all."""
_SHORT_ROW = 64


def uses_onednn(weight: Tensor) -> bool:
    """oneDNN applies GELU in the same pass, and on AMD CPUs multiplies float32 twice as fast as `matmul`."""
    return (
        weight.device.type == "cpu"
        and torch.backends.mkldnn.is_available()  # type: ignore[no-untyped-call]
        and torch.backends.cpu.get_cpu_capability().startswith("AVX")
        and weight.dtype in (torch.float32, getattr(torch, pick_precision(weight.device)))
    )


def onednn_linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, gelu: str | None = None) -> Tensor:
    """A linear layer, then GELU if `gelu` names its approximation ("none" is exact)."""
    result: Tensor = torch.ops.mkldnn._linear_pointwise(x, weight, bias, "gelu" if gelu else "none", [], gelu)
    return result


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """`scaled_dot_product_attention`. In bfloat16, plain products are twice as fast as torch's CPU kernel."""
    is_plain = attn_mask is None and not (dropout_p or is_causal or enable_gqa) and key.ndim == 4
    if not (is_plain and key.shape[2] <= MAX_KEYS and key.dtype == torch.bfloat16 and uses_onednn(key)):
        return functional.scaled_dot_product_attention(
            query, key, value, attn_mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa
        )
    scores = (query * (scale or query.shape[-1] ** -0.5)).contiguous() @ key.contiguous().mT
    mixed = _softmax(scores) @ value.contiguous()
    return mixed.transpose(1, 2).contiguous().transpose(1, 2)  # torch's layout, on which callers rely


def _softmax(scores: Tensor) -> Tensor:
    """Along the last axis. torch is slow on short rows, so those are transposed to fill the CPU's vectors."""
    if scores.shape[-1] >= _SHORT_ROW:
        return scores.softmax(-1)
    return scores.flatten(0, -2).T.softmax(0).T.reshape(scores.shape)


def _linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    is_plain = input.ndim > 1 and weight.ndim == 2 and not torch.is_autocast_enabled("cpu")
    # oneDNN would silently misread a bias that has gaps or is broadcast.
    is_plain &= bias is None or (bias.shape == weight.shape[:1] and bias.is_contiguous())
    return (onednn_linear if is_plain and uses_onednn(weight) else functional.linear)(input, weight, bias)


_FASTER: dict[object, Callable[..., Tensor]] = {
    functional.linear: _linear,
    torch.ops.aten.linear.default: _linear,
    functional.scaled_dot_product_attention: attention,
    torch.ops.aten.scaled_dot_product_attention.default: attention,
}


class FasterKernels(TorchFunctionMode):
    """Inside `with FasterKernels():`, any model's linear layers and attention use these kernels."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_plain = all(each is Tensor for each in types)
        return (_FASTER.get(func, func) if is_plain else func)(*args, **kwargs or {})
