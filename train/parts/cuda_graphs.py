"""CUDA graphs for a metric of many small kernels, which in training spends its time launching them."""

import threading
from collections.abc import Callable
from functools import lru_cache

import torch
from torch import Tensor

_WARM_UP = 3
_replaying = threading.Lock()


def replayed(metric: Callable[[Tensor, float], Tensor], d: Tensor, setting: float) -> Tensor:
    """`metric(d, setting)`, from (..., L, M) to (...). In GPU training, one launch also gives the gradient.

    Scoring has no need of this, since its batches of episodes make each kernel large.
    """
    if not (d.is_cuda and d.requires_grad):
        return metric(d, setting)
    with _replaying, torch.cuda.device(d.device):
        value, slope = _captured(metric, setting, d.shape, d.device)(d.detach())
    return with_slope(d, value, slope)


def value_and_slope(
    metric: Callable[[Tensor, float], Tensor], d: Tensor, setting: float
) -> tuple[Tensor, Tensor]:
    """Each value depends on its own matrix alone, so one backward pass gives the derivatives of all."""
    d = d.detach().requires_grad_()
    value = metric(d, setting)
    return value.detach(), torch.autograd.grad(value.sum(), d)[0]


def with_slope(d: Tensor, value: Tensor, slope: Tensor) -> Tensor:
    """`value`, as a function of `d` whose derivative is `slope`."""
    return value + ((d - d.detach()) * slope).sum((-2, -1))


@lru_cache(maxsize=32)
def _captured(
    metric: Callable[[Tensor, float], Tensor], setting: float, shape: torch.Size, device: torch.device
) -> Callable[[Tensor], tuple[Tensor, Tensor]]:
    given, graph = torch.zeros(shape, device=device), torch.cuda.CUDAGraph()
    working, side = torch.cuda.current_stream(), torch.cuda.Stream()  # type: ignore[no-untyped-call]
    side.wait_stream(working)
    with torch.cuda.stream(side):
        for _ in range(_WARM_UP):
            value_and_slope(metric, given, setting)
    # By default a capture fails when any thread allocates, and the reader's does.
    with torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"):
        value, slope = value_and_slope(metric, given, setting)
    working.wait_stream(side)

    def replay(d: Tensor) -> tuple[Tensor, Tensor]:
        given.copy_(d)
        graph.replay()
        return value.clone(), slope.clone()  # the next replay overwrites both

    return replay
