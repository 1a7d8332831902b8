"""The interface of a worker pool, a pool that runs in this process, and the choice between it and Ray."""

import json
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path

from fsar.errors import UsageError
from fsar.jobs.extract.plan import ExtractionJob, ShardTask
from fsar.stores.manifest import Commit

TASKS_IN_FLIGHT = 2


@dataclass(frozen=True, kw_only=True)
class PoolSettings:
    ray: bool | None = None
    """Whether to use Ray. By default it is used with several workers, several GPUs or a `RAY_ADDRESS`."""
    workers: int | None = None
    device: str | None = None
    gpus_per_worker: float | None = None
    cpus_per_worker: float | None = None

    def __post_init__(self) -> None:
        if self.workers is not None and self.workers < 1:
            raise UsageError(f"--workers is {self.workers}; it must be at least 1.")
        if self.ray is False and self.needs_ray:
            raise UsageError(
                "Several workers, or a share of the hardware for each, need Ray: leave out --no-ray."
            )

    @property
    def needs_ray(self) -> bool:
        return (self.workers or 1) > 1 or self.gpus_per_worker is not None or self.cpus_per_worker is not None


class WorkerPool(ABC):
    @abstractmethod
    def precision(self) -> str:
        """Return the precision that suits the workers' hardware."""

    @abstractmethod
    def run(
        self, job: ExtractionJob, tasks: Sequence[ShardTask], advance: Callable[[int], None]
    ) -> Generator[Commit]:
        """Yield each task's result as soon as it is ready.

        `advance` is called with the number of videos just finished. Closing the generator stops the work.
        """


class LocalPool(WorkerPool):
    def __init__(self, device: str | None) -> None:
        self._device = device

    def precision(self) -> str:
        from fsar.hardware import pick_device, pick_precision

        return pick_precision(pick_device(self._device))

    def run(
        self, job: ExtractionJob, tasks: Sequence[ShardTask], advance: Callable[[int], None]
    ) -> Generator[Commit]:
        from fsar.jobs.extract.shard import ShardWorker

        worker = ShardWorker(job, self._device)
        with ThreadPoolExecutor(TASKS_IN_FLIGHT, "shard") as threads:
            try:
                for done in as_completed(
                    [threads.submit(worker.run, task, lambda: advance(1)) for task in tasks]
                ):
                    yield done.result()
            finally:
                threads.shutdown(wait=False, cancel_futures=True)
                worker.close()


def choose_pool(settings: PoolSettings) -> WorkerPool:
    if not wants_ray(settings):
        return LocalPool(settings.device)
    from fsar.jobs.ray.pool import RayPool

    return RayPool(settings)


def wants_ray(settings: PoolSettings) -> bool:
    if settings.ray is not None:
        return settings.ray
    if settings.needs_ray or os.environ.get("RAY_ADDRESS"):
        return True
    if settings.workers == 1 or settings.device not in (None, "auto", "cuda"):
        return False
    import torch

    return torch.cuda.device_count() > 1


def require_persistent_paths(paths: Mapping[str, str | Path | None]) -> None:
    """In a Ray job, refuse paths inside its temporary working directory. The keys of `paths` are flags."""
    if not (job := os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR")):
        return
    copied = json.loads(job).get("runtime_env", {}).get("working_dir")
    for flag, given in paths.items():
        if given is None or "://" in str(given):
            continue
        path = Path(given).expanduser()
        if not path.is_absolute() or (copied and path.is_relative_to(Path.cwd())):
            raise UsageError(
                f"{flag} is {given}, and a Ray job runs in a temporary copy of the working directory, which "
                f"is deleted after it. Give {flag} as an absolute path on a disk that every node shares."
            )
