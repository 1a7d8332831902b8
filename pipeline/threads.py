"""Share a model's work out among a CPU's cores in whole parts.

torch splits each operation, and its threads sleep and wake between any two. With operations of a millisecond,
or on a busy machine, two cores then do little more than one.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

import cv2
import torch

MOST_AT_ONCE = 8
"""Each part in progress takes memory. Further cores help with the operations within the parts."""

_Part = TypeVar("_Part")
_Result = TypeVar("_Result")

_borrowing = threading.RLock()
_borrowed: list[tuple[int, int]] = []
"""For each borrower, OpenCV's and torch's thread counts from before the first."""


@contextmanager
def thread_counts_borrowed() -> Iterator[None]:
    """For work that shares out the cores itself: OpenCV gets one thread, and `use_threads` may be called.

    Both counts belong to the whole process. The last borrower to leave puts them back.
    """
    with _borrowing:
        _borrowed.append(_borrowed[0] if _borrowed else (cv2.getNumThreads(), torch.get_num_threads()))
        cv2.setNumThreads(1)
    try:
        yield
    finally:
        with _borrowing:
            of_opencv, of_torch = _borrowed.pop()
            if not _borrowed:
                cv2.setNumThreads(of_opencv)
                use_threads(of_torch)


def use_threads(count: int) -> None:
    """Give the calling thread so many of torch's."""
    torch.get_num_threads()  # or torch would undo the next line at its first operation in this thread
    torch.set_num_threads(count)


def map_on_cores(
    work: Callable[[_Part], _Result], parts: Sequence[_Part], device: torch.device
) -> list[_Result]:
    """`work` on each part, without gradients. On a CPU, as many cores do it as the caller has threads.

    The caller is one of the workers, so whatever interrupts it stops the others after their current part.
    """
    cores = torch.get_num_threads() if device.type == "cpu" else 1
    workers = min(cores, len(parts), MOST_AT_ONCE)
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
