"""Extract and write one shard. The same code runs in this process and on a Ray actor.

Two tasks run at once, so that one shard is written while the next is extracted.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from fsar.errors import VideoError
from fsar.hardware import pick_device
from fsar.jobs.extract.batch_runner import BatchRunner, VideoFeatures, VideoRequest
from fsar.jobs.extract.plan import ExtractionJob, ShardTask, TaskRow
from fsar.pipeline.datasets.names import normalise_name
from fsar.pipeline.extractor import Extractor
from fsar.stores.chunks import read_row
from fsar.stores.fingerprint import digest
from fsar.stores.location import locate
from fsar.stores.manifest import Commit
from fsar.stores.schema import LayerName
from fsar.stores.shards import write_constant, write_shard


class ShardWorker:
    """Keeps the models loaded between tasks. `run` may be called from several threads at once."""

    def __init__(self, job: ExtractionJob, device: str | None = None, *, cores: int | None = None) -> None:
        self._job = job
        self._location = locate(job.cache)
        extractor = Extractor(job.spec, pick_device(device))
        self._runner = BatchRunner(extractor, videos=job.videos, timeout=job.timeout, cores=cores)

    def run(self, task: ShardTask, advance: Callable[[], None] = lambda: None) -> Commit:
        """Write what the task asks for, calling `advance` after each video. The caller commits the result."""
        commit, paths = Commit(), self._job.paths
        constants = {
            layer: self._runner.constant(name, task.prompts) for layer, name in task.constants.items()
        }
        results = self._extract(task, commit, advance)
        with self._location.writing(self._job.holder):
            for layer, name in task.constants.items():
                array_spec = write_constant(self._location, paths[layer], name, constants[layer])
                commit.constants[paths[layer]] = {name: array_spec}
            for layer, path in paths.items():
                if rows := {row: result[layer] for row, result in results.items() if layer in result}:
                    for array in self._job.arrays[layer]:
                        shard = {row: arrays[array] for row, arrays in rows.items()}
                        write_shard(
                            self._location, path, array, shard, keep_others=layer in task.partly_written
                        )
                    commit.written[path] = sorted(rows)
        return commit

    def close(self) -> None:
        self._runner.close()

    def _extract(
        self, task: ShardTask, commit: Commit, advance: Callable[[], None]
    ) -> dict[int, VideoFeatures]:
        """Return the features of each row. The failures of videos are recorded in `commit`."""

        def request(row: TaskRow) -> VideoRequest:
            # Hash the video only for its first layer, so that any later change is noticed.
            if not row.has_digest:
                commit.digests[row.row] = digest(row.source)
            return VideoRequest(
                id=row.id, source=row.source, layers=row.layers, patches=self._cached_patches(row)
            )

        results = {}
        for row, outcome in zip(task.rows, self._runner.extract(map(request, task.rows)), strict=True):
            if isinstance(outcome, VideoError):
                # The message names the file, and a file name may not be valid UTF-8.
                reason = normalise_name(str(outcome))
                for layer in row.layers:
                    commit.failed.setdefault(self._job.paths[layer], {})[row.row] = reason
            else:
                results[row.row] = outcome
            advance()
        return results

    def _cached_patches(self, row: TaskRow) -> NDArray[np.float16] | None:
        spec = self._job.spec
        needed = spec.settings.clusters_patches and any(layer.kind == "motion" for layer in row.layers)
        if not (needed and row.has_patches and spec.settings.storage == "float16"):
            return None
        path, array_spec = self._job.paths[LayerName("appearance")], spec.arrays("appearance")["patches"]
        return read_row(self._location, path, "patches", array_spec, row.row)
