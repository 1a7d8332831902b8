"""Extract shards on a pool of Ray actors."""

import socket
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

import ray

from fsar.errors import CacheError, FsarError
from fsar.jobs.extract.plan import ExtractionJob, ShardTask
from fsar.jobs.extract.workers import TASKS_IN_FLIGHT, LocalPool, PoolSettings, WorkerPool
from fsar.jobs.ray.cluster import map_tasks, spread, uses_private_ray
from fsar.progress import say
from fsar.stores.location import locate
from fsar.stores.manifest import Commit

_VIDEOS_CHECKED = 16


class RayPool(WorkerPool):
    def __init__(self, settings: PoolSettings) -> None:
        self._settings = settings
        self._device = "cpu" if settings.gpus_per_worker == 0 else settings.device

    def precision(self) -> str:
        if uses_private_ray():
            return _precision(self._device)
        (precision,) = map_tasks(_precision, [self._device], self._settings)
        return precision

    def run(
        self, job: ExtractionJob, tasks: Sequence[ShardTask], advance: Callable[[int], None]
    ) -> Generator[Commit]:
        paths = [row.source.path for task in tasks for row in task.rows]
        sample = [path for path in paths[:: len(paths) // _VIDEOS_CHECKED + 1] if Path(path).exists()]
        set_up = partial(_set_up, job, self._device, sample)
        with closing(spread(set_up, tasks, self._settings, in_flight=TASKS_IN_FLIGHT)) as results:
            for index, commit in results:
                yield commit
                if tasks[index].rows:
                    advance(len(tasks[index].rows))


def _precision(device: str | None) -> str:
    return LocalPool(device).precision()


def _set_up(
    job: ExtractionJob, device: str | None, videos: Sequence[str], cores: int
) -> Callable[[ShardTask], Commit]:
    """Set up an actor. Before loading a model, check that its node sees the same files as the driver."""
    host = socket.gethostname()
    try:
        locate(job.cache).require_holder(job.holder)
    except CacheError as error:
        raise CacheError(
            f"A worker on {host} does not see the cache {job.cache} as the driver does. Name a --cache on a "
            "disk that every node mounts at that path, or an s3:// address."
        ) from error
    for video in videos:
        if not Path(video).exists():
            raise FsarError(
                f"A worker on {host} cannot see {video}. Put --data on a disk that every node mounts at that "
                "path, or copy it to that path on each."
            )
    _require_same_weights(job, host)

    from fsar.hardware import keep_freed_memory, pick_device
    from fsar.jobs.extract.shard import ShardWorker

    keep_freed_memory()
    device = device if ray.get_gpu_ids() else "cpu"
    if device != "cpu" and pick_device(device).type != "cuda":
        say(f"Ray gave a worker on {host} a GPU that torch cannot use, so that worker computes on the CPU.")
    return ShardWorker(job, device, cores=cores).run


def _require_same_weights(job: ExtractionJob, host: str) -> None:
    """Check that the model names and paths give the same weights on this node as on the driver."""
    for layer, record in job.records.items():
        try:
            same = layer.view or job.spec.record(layer).get("weights") == record.get("weights")
        except FsarError as error:
            raise FsarError(f"A worker on {host} lacks weights that the driver has. {error}") from error
        if not same:
            raise FsarError(
                f"A worker on {host} has other weights for the {layer} layer than the driver. Put the same "
                "files on every node."
            )
