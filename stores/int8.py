"""Patches at half the bytes: int8 values, with a float16 scale for each patch."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor


def quantise(patches: Tensor) -> tuple[Tensor, Tensor]:
    """(..., C) to int8 (..., C) and the scale (..., 1) that puts each patch's largest value at ±127."""
    scale = (patches.float().abs().amax(-1, keepdim=True) / 127).clamp_min(1e-4).half()
    return (patches.float() / scale).round().clamp(-127, 127).to(torch.int8), scale


def dequantise(values: NDArray[Any], scale: NDArray[Any], out: NDArray[Any] | None = None) -> NDArray[Any]:
    """The float16 patches. torch does this many times faster than NumPy, which has no float16 kernels."""
    out = np.empty(values.shape, np.float16) if out is None else out
    torch.from_numpy(out).copy_(torch.from_numpy(values)).mul_(torch.from_numpy(scale))
    return out
