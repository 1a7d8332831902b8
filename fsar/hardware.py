"""Choose the device and the precision from the hardware, for extraction and training alike."""

import ctypes
import gc
import platform
import re

import torch

from fsar.errors import FsarError, UsageError

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8
_OUT_OF_MEMORY = re.compile(
    "out of memory"  # CUDA, ROCm and MPS
    "|STATUS_ALLOC_FAILED|ALLOCATION_FAILED"  # cuBLAS, cuDNN and others
    "|allocate memory|not enough memory|bad_alloc"  # torch on a CPU
    "|Insufficient memory"  # OpenCV
)


def pick_device(name: str | None = None) -> torch.device:
    """The named device. None and "auto" choose a GPU if there is one."""
    if name is None or name == "auto":
        device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        _require_kernels(device)
        return device
    try:
        device = torch.device(name)
        _require_kernels(device)
        torch.zeros(1, device=device).cpu()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise UsageError(
            f"The device {name!r} cannot be used on this machine. Use cpu, or cuda or cuda:N where there is "
            "a GPU, or leave --device out."
        ) from error
    return device


def _require_kernels(device: torch.device) -> None:
    """Refuse a GPU that is older or newer than those which this build of torch was compiled for."""
    builds = " ".join(torch.cuda.get_arch_list()) if device.type == "cuda" else ""
    if not (built := [divmod(int(code), 10) for code in re.findall(r"sm_(\d+)", builds)]):
        return
    major, minor = torch.cuda.get_device_capability(device)
    too_old = (major, minor) < min(built)
    if too_old or (major > max(built)[0] and "compute_" not in builds):  # PTX also runs on newer GPUs
        wheels = "https://download.pytorch.org/whl/" + ("cu126" if too_old else "cu130")
        raise FsarError(
            f"torch {torch.__version__} cannot run on the {torch.cuda.get_device_name(device)} (compute "
            f"capability {major}.{minor}). Install a build that can, with `pip install --force-reinstall "
            f"torch torchvision --index-url {wheels}`, or use --device cpu."
        )


def pick_precision(device: torch.device) -> str:
    """Choose bfloat16 where the hardware has instructions for it. Elsewhere float32 is faster."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16")
    return "bfloat16" if native else "float32"


def out_of_memory(error: BaseException) -> bool:
    """Whether memory ran out, on any device. Most libraries say so only in the text of an ordinary error."""
    ordinary = isinstance(error, RuntimeError | OSError) or type(error).__module__ == "cv2"
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or (
        ordinary and _OUT_OF_MEMORY.search(str(error)) is not None
    )


def release_memory() -> None:
    """Free unused memory. After a failure, call this outside `except`, since the error holds tensors."""
    gc.collect()  # an error from another thread holds its tensors in a reference cycle
    torch.cuda.empty_cache()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def keep_freed_memory() -> None:
    """Make glibc reuse freed memory. By default, every page of each large tensor costs a page fault.

    This cannot be undone, so only our commands and Ray workers call it, never the library.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
        libc.mallopt(_M_ARENA_MAX, 1)
