"""A linear layer that trains at the CPU's full rate in float32.

torch gives a float32 `matmul` to MKL and a convolution to oneDNN, which is twice as fast on AMD processors.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

MIN_MULTIPLICATIONS = 2**27
"""For a smaller product, packing the weights for oneDNN costs more than it saves."""
BATCH = 16
"""On one thread, torch uses oneDNN only for batches of at least this many images."""


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`functional.linear`, computed as a 1 × 1 convolution where that is faster."""
    if not (
        x.is_cpu
        and x.dtype == torch.float32
        and x.numel() * len(weight) >= MIN_MULTIPLICATIONS
        and not torch.is_autocast_enabled("cpu")
        and torch.backends.cpu.get_cpu_capability().startswith("AVX")
    ):
        return functional.linear(x, weight, bias)
    rows = x.reshape(-1, x.shape[-1])
    padded = functional.pad(rows, (0, 0, 0, short)) if (short := -len(rows) % BATCH) else rows
    # The images have their channels last, so nothing is copied.
    images = padded.view(BATCH, -1, 1, x.shape[-1]).permute(0, 3, 1, 2)
    out = functional.conv2d(images, weight[..., None, None], bias).permute(0, 2, 3, 1).flatten(0, 2)
    return (out[: len(rows)] if short else out).view(*x.shape[:-1], -1)


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)
