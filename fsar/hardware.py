"""Choose the device and the precision from the hardware, for extraction and training alike."""

import ctypes
import platform

import torch

from fsar.errors import UsageError

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8


def pick_device(name: str | None = None) -> torch.device:
    """The named device, or for None and "auto" a GPU where there is one."""
    if name in (None, "auto"):
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        device = torch.device(str(name))
        torch.zeros(1, device=device).cpu()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise UsageError(
            f"The device {name!r} cannot be used on this machine. Use cpu, or cuda or cuda:N where there is "
            "a GPU, or leave --device out."
        ) from error
    return device


def pick_precision(device: torch.device) -> str:
    """ "bfloat16" where the hardware has instructions for it, else "float32", which is then the faster."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return "bfloat16" if native else "float32"


def keep_freed_memory() -> None:
    """Have glibc reuse freed blocks. By default it maps each large tensor anew, and faults in every page."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
        libc.mallopt(_M_ARENA_MAX, 1)
