"""Run independent parts of a model's work in parallel, one part on each CPU core.

torch parallelises within each operation, and its threads sleep and wake between operations. With operations
of a millisecond, or on a busy machine, two cores are then little faster than one.
"""

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

import torch

MAX_WORKERS = 8
"""Each running part takes memory. Any further cores go to torch's threads within the parts."""

_Part = TypeVar("_Part")
_Result = TypeVar("_Result")


def use_threads(count: int) -> None:
    """Set the number of threads that torch uses for the calling thread's operations."""
    torch.get_num_threads()  # or torch would undo the next line at its first operation in this thread
    torch.set_num_threads(count)


@contextmanager
def half_of_the_threads() -> Iterator[None]:
    """For small operations beside busy workers. With a thread on every core, they would mostly wait."""
    threads = torch.get_num_threads()
    use_threads(max(threads // 2, 1))
    try:
        yield
    finally:
        use_threads(threads)


def part_size(items: int, limit: int, device: torch.device) -> int:
    """Return a size of at most `limit` that gives the workers of `map_on_cores` nearly equal shares."""
    workers = min(_cores(device), MAX_WORKERS)
    parts = workers * math.ceil(items / max(limit, 1) / workers)
    return math.ceil(items / parts)


def _cores(device: torch.device) -> int:
    return torch.get_num_threads() if device.type == "cpu" else 1


def map_on_cores(
    work: Callable[[_Part], _Result], parts: Sequence[_Part], device: torch.device
) -> list[_Result]:
    """Call `work` on each part, without gradients. On a CPU, use as many cores as torch has threads.

    The caller is one of the workers, so an interruption stops the others after their current part.
    """
    cores = _cores(device)
    workers = min(cores, len(parts), MAX_WORKERS)
    waiting, done = enumerate(parts), {}

    @torch.inference_mode()
    def drain(worker: int) -> None:
        try:
            if workers > 1:
                use_threads((cores + worker) // workers)
            for index, part in waiting:
                done[index] = work(part)
        finally:
            deque(waiting, maxlen=0)

    if workers < 2:
        drain(0)
    else:
        try:
            with ThreadPoolExecutor(workers - 1, "core") as pool:
                others = pool.map(drain, range(1, workers))
                drain(0)
                list(others)
        finally:
            use_threads(cores)
    return [done[index] for index in range(len(parts))]
