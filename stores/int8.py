"""Quantise patch features to half their size: int8 values, with a float16 scale for each patch."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor


def quantise(patches: Tensor) -> tuple[Tensor, Tensor]:
    """Return int8 values (..., C) and the scale (..., 1) that maps each patch's largest magnitude to 127."""
    scale = (patches.float().abs().amax(-1, keepdim=True) / 127).clamp_min(1e-4).half()
    return (patches.float() / scale).round().clamp(-127, 127).to(torch.int8), scale


def dequantise(values: NDArray[Any], scale: NDArray[Any], out: NDArray[Any] | None = None) -> NDArray[Any]:
    """Return the float16 patches. torch is much faster at this than NumPy, which lacks float16 kernels."""
    out = np.empty(values.shape, np.float16) if out is None else out
    torch.from_numpy(out).copy_(torch.from_numpy(values)).mul_(torch.from_numpy(scale))
    return out
