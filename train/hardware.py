"""Where a head runs, in what precision, and how much memory its data may take."""

import resource
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

import psutil
import torch
from torch import Tensor

from fsar.errors import FsarError
from fsar.hardware import pick_device, pick_precision
from fsar.train.config import check_at_least

_CGROUP_FILES = {  # the controller as /proc/self/cgroup names it: its folder, limit and unreclaimable use
    "": ("", "memory.max", "anon"),
    "memory": ("memory", "memory.limit_in_bytes", "total_rss"),
}


@dataclass(frozen=True, kw_only=True)
class MachineSettings:
    """These may change when a run is resumed or scored."""

    device: str = "auto"
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    memory: float | None = None
    """The GiB of features that may be kept in memory; 0 streams them. None: half of what is free."""

    def __post_init__(self) -> None:
        check_at_least(0, memory=self.memory)


@dataclass(frozen=True, kw_only=True)
class Machine:
    device: torch.device
    precision: str
    memory: float | None = None

    @classmethod
    def pick(cls, settings: MachineSettings) -> Self:
        device = pick_device(settings.device)
        if device.type == "cuda" and device.index is None:  # threads do not share a current device
            device = torch.device("cuda", torch.cuda.current_device())
        precision = pick_precision(device) if settings.precision == "auto" else settings.precision
        return cls(device=device, precision=precision, memory=settings.memory)

    @property
    def cuda(self) -> bool:
        return self.device.type == "cuda"

    @property
    def batch_bytes(self) -> int:
        """The input to work on at once: on a CPU what its caches hold, on a GPU what keeps it busy."""
        return (256 if self.cuda else 16) << 20

    def autocast(self) -> AbstractContextManager[object]:
        mixed = self.precision == "bfloat16"
        return torch.autocast(self.device.type, torch.bfloat16) if mixed else nullcontext()

    def send(self, tensor: Tensor) -> Tensor:
        """Copy to the device without waiting for it."""
        if self.cuda and not tensor.is_cuda:
            tensor = tensor.pin_memory()
        return tensor.to(self.device, non_blocking=self.cuda)

    def home_for(self, size: int) -> torch.device | None:
        """Where `size` bytes of features are best kept: on the device, in memory, or (None) on disk."""
        if self.memory is not None and size > self.memory * 2**30:
            return None
        if self.cuda and size <= torch.cuda.mem_get_info(self.device)[0] / 2:
            return self.device
        return torch.device("cpu") if size <= free_memory() * (0.5 if self.memory is None else 1) else None

    @contextmanager
    def session(self) -> Iterator[None]:
        """Leave the caller's random state as it was, and say what to do when memory runs out."""
        with torch.random.fork_rng(devices=[self.device] if self.cuda else []):
            try:
                yield
            except (MemoryError, RuntimeError) as error:
                if not out_of_memory(error):
                    raise
                on_gpu = isinstance(error, torch.OutOfMemoryError)
                raise FsarError(
                    f"{self.device if on_gpu else 'This process'} ran out of memory. Run again with --set "
                    "memory=0, which keeps no features in it, or use fewer --points, --ways or `queries`."
                ) from error

    def seed(self, seed: int) -> None:
        """Seed the generators that `session` guards."""
        torch.default_generator.manual_seed(seed)
        if self.cuda:
            torch.cuda.default_generators[self.device.index].manual_seed(seed)


def out_of_memory(error: Exception) -> bool:
    """On a CPU, torch has no class of error for it."""
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or "allocate memory" in str(error)


def free_memory() -> int:
    """The bytes that this process can still take, under the machine's, its cgroups' and its own limits."""
    used = psutil.Process().memory_info()
    limits = {resource.RLIMIT_AS: used.vms, resource.RLIMIT_DATA: getattr(used, "data", used.rss)}
    room = [
        psutil.virtual_memory().available,
        *cgroup_room(Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")),
    ]
    for kind, taken in limits.items():
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            room.append(limit - taken)
    return max(0, int(min(room)))


def cgroup_room(membership: Path, mount: Path) -> Iterator[int]:
    """What is left under each memory limit of this process's cgroup and its parents, version 1 or 2."""
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controller, path = line.split(":", 2)
        if controller in _CGROUP_FILES:
            folder, limit_file, use = _CGROUP_FILES[controller]
            group = Path(path.lstrip("/"))
            for level in (mount / folder / each for each in (group, *group.parents)):
                try:
                    stat = dict(map(str.split, (level / "memory.stat").read_text().splitlines()))
                    yield int((level / limit_file).read_text()) - int(stat[use])
                except (OSError, ValueError, KeyError):
                    continue  # hidden by a container, or without a limit ("max")
