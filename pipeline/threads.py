"""Lend OpenCV's and torch's thread counts to code that runs its own threads."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import cv2
import torch

from fsar.cores import use_threads

_lock = threading.RLock()
_saved_counts: list[tuple[int, int]] = []
"""OpenCV's and torch's original thread counts, once for each open `thread_counts_borrowed`."""


@contextmanager
def thread_counts_borrowed() -> Iterator[None]:
    """For code that runs its own threads: OpenCV gets one thread, and `use_threads` may be called.

    Both thread counts are global to the process, so they are restored when the last such block ends.
    """
    with _lock:
        _saved_counts.append(
            _saved_counts[0] if _saved_counts else (cv2.getNumThreads(), torch.get_num_threads())
        )
        cv2.setNumThreads(1)
    try:
        yield
    finally:
        with _lock:
            opencv_threads, torch_threads = _saved_counts.pop()
            if not _saved_counts:
                cv2.setNumThreads(opencv_threads)
                use_threads(torch_threads)
