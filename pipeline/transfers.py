"""Copy arrays to a device and back. On a GPU the copies are asynchronous, through pinned memory."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Download = Callable[[], NDArray[Any]]
"""Waits for a copy to the host, and returns the array. Any thread may call it."""


class Transfers:
    def __init__(self, device: torch.device) -> None:
        self._device = device
        # One stream for each direction, or an upload would wait behind a download of unfinished results.
        self._streams = (
            [torch.cuda.Stream(device) for _ in range(2)]  # type: ignore[no-untyped-call]
            if device.type == "cuda"
            else None
        )

    def upload(self, array: NDArray[Any]) -> Tensor:
        """Start the copy. Operations that are queued on the device after this call wait for it."""
        host = torch.from_numpy(np.require(array, requirements=("C", "W")))
        if self._streams is None:
            return host.to(self._device)
        working, copying = torch.cuda.current_stream(self._device), self._streams[0]
        with torch.cuda.stream(copying):
            tensor = host.pin_memory().to(self._device, non_blocking=True)
        working.wait_stream(copying)
        tensor.record_stream(working)
        return tensor

    def download(self, tensor: Tensor) -> Download:
        """Start the copy as soon as the device has computed `tensor`."""
        if self._streams is None:
            return lambda: tensor.cpu().numpy()
        tensor, copying = tensor.contiguous(), self._streams[1]
        pinned = torch.empty(tensor.shape, dtype=tensor.dtype, pin_memory=True)
        copying.wait_stream(torch.cuda.current_stream(self._device))
        with torch.cuda.stream(copying):
            pinned.copy_(tensor, non_blocking=True)
        tensor.record_stream(copying)
        copied = copying.record_event()

        def wait() -> NDArray[Any]:
            copied.synchronize()
            return pinned.numpy().copy()  # results are kept for long, and pinned memory is scarce

        return wait
