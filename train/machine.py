"""Where a head runs, in what precision, and how much memory its data may take."""

import resource
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, Self, TypeVar

import psutil
import torch
from torch import Tensor

from fsar.errors import FsarError
from fsar.hardware import out_of_memory as out_of_memory
from fsar.hardware import pick_device, pick_precision, release_memory
from fsar.settings import CheckedSettings, Range

_Result = TypeVar("_Result")

_CGROUP_FILES = {  # the controller as /proc/self/cgroup names it: its folder, limit and unreclaimable use
    "": ("", "memory.max", "anon"),
    "memory": ("memory", "memory.limit_in_bytes", "total_rss"),
}


@dataclass(frozen=True, kw_only=True)
class MachineSettings(CheckedSettings):
    """These may change when a run is resumed or scored."""

    device: str = "auto"
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    memory: Annotated[float | None, Range(0)] = None
    """The GiB of features that may be kept in memory; 0 streams them. None: half of the free memory."""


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
        """The size of a batch's input: small enough for a CPU's caches, or large enough to fill a GPU."""
        return (256 if self.cuda else 16) << 20

    def autocast(self) -> AbstractContextManager[object]:
        mixed = self.precision == "bfloat16"
        return torch.autocast(self.device.type, torch.bfloat16) if mixed else nullcontext()

    def send(self, tensor: Tensor) -> Tensor:
        """Copy to the device without waiting for it."""
        if self.cuda and not tensor.is_cuda:
            tensor = tensor.pin_memory()
        return tensor.to(self.device, non_blocking=self.cuda)

    def free_bytes(self) -> int:
        """The free memory of the device."""
        if not self.cuda:
            return free_memory()
        unused = torch.cuda.memory_reserved(self.device) - torch.cuda.memory_allocated(self.device)
        return torch.cuda.mem_get_info(self.device)[0] + unused

    def storage_device(self, size: int, step_bytes: int = 0) -> torch.device | None:
        """Choose where to keep `size` bytes of features: on the GPU, on the CPU, or on disk (None).

        `step_bytes` of the device's memory are left free for a training step.
        """
        if self.memory is not None and size > self.memory * 2**30:
            return None
        left = self.free_bytes() - step_bytes
        if self.cuda:
            if size <= left / 2:
                return self.device
            left = free_memory()
        return torch.device("cpu") if size <= left * (0.5 if self.memory is None else 1) else None

    @contextmanager
    def session(self) -> Iterator[None]:
        """Restore the caller's random state on exit, and turn running out of memory into a clear error."""
        with torch.random.fork_rng(devices=[self.device] if self.cuda else []):
            try:
                yield
            except (MemoryError, RuntimeError) as error:
                if not out_of_memory(error):
                    raise
                raise FsarError(
                    f"The work on {self.device} ran out of memory. Stop other programs that use it and run "
                    "the same command again, or use fewer --points, --ways or `queries`."
                ) from error

    def seed(self, seed: int) -> None:
        """Seed torch's random generators. Call it inside `session`, which restores them."""
        torch.default_generator.manual_seed(seed)
        if self.cuda:
            torch.cuda.default_generators[self.device.index].manual_seed(seed)


@dataclass
class AdaptiveBatcher:
    """Runs work in batches of `size` items, and halves that size whenever memory runs out."""

    size: int

    def map(self, work: Callable[[slice], _Result], count: int) -> Iterator[tuple[slice, _Result]]:
        """Yield each slice of `count` items with its result. `work` may be retried, so it must be pure."""
        start = 0
        while start < count:
            part = slice(start, min(start + self.size, count))
            try:
                result = work(part)
            except Exception as error:
                if not out_of_memory(error) or part.stop - start == 1:
                    raise
            else:
                yield part, result
                start = part.stop
                continue
            self.size = (part.stop - start) // 2
            release_memory()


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
