"""The shard function: decode, extract and write one task. It is the same here and on a Ray actor.

Batches of videos pass through several lanes at once, so that some decode or track on the CPU while another
has the models. With two tasks in flight, one is written while the lanes work on the other.
"""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import cv2
import torch
from numpy.typing import NDArray
from torch.nn.modules.module import register_module_forward_pre_hook

from fsar.errors import VideoError
from fsar.hardware import keep_freed_memory, pick_device
from fsar.jobs.plan import Job, Task, TaskRow
from fsar.pipeline.extractor import Arrays, Extractor, Request
from fsar.pipeline.video.isolated import IsolatedDecoder
from fsar.stores.chunks import read_rows
from fsar.stores.fingerprint import digest
from fsar.stores.location import locate
from fsar.stores.manifest import Commit
from fsar.stores.schema import LayerName
from fsar.stores.shards import write_constant, write_shard

_GPU_BATCH = 4
_MOST_LANES = 8

Result = dict[LayerName, Arrays]
Finisher = Callable[[], Result]


class ShardWorker:
    """Holds the models between tasks. `run` may be called from several threads at once."""

    def __init__(self, job: Job, device: str | None = None, *, cores: int | None = None) -> None:
        keep_freed_memory()
        cv2.setNumThreads(1)  # the lanes share out the cores
        self._job = job
        self._location = locate(job.cache)
        self._extractor = Extractor(job.recipe, pick_device(device))
        self._torch_threads = torch.get_num_threads()
        settings = job.recipe.settings
        if self._extractor.device.type == "cpu":
            # Cores do more with a video each than with a share of one, but CoTracker lacks the memory.
            cores = cores or self._torch_threads
            light = settings.tracker == "flow" or settings.tracks_from
            at_once = max(min(cores, job.videos, _MOST_LANES), 1) if light else 1
            self._batch, lanes = 1, max(at_once, 2)
        else:
            cores = cores or os.cpu_count() or 1
            at_once, self._batch, lanes = 1, _GPU_BATCH, min(max(cores, 2), _MOST_LANES)
        self._models = threading.Semaphore(at_once)
        self._lane = threading.local()
        self._decoders: list[IsolatedDecoder] = []
        self._lanes = ThreadPoolExecutor(lanes, "lane", self._open_lane, (max(cores // at_once, 1),))
        self._closed = False

    def run(self, task: Task, advance: Callable[[], None] = lambda: None) -> Commit:
        """Write what the task asks for, calling `advance` after each video. The caller commits the result."""
        commit, size = Commit(), self._batch
        constants = {
            layer: self._lanes.submit(self._constant, name, task) for layer, name in task.constants.items()
        }
        batches = [task.rows[start : start + size] for start in range(0, len(task.rows), size)]
        results: dict[int, Result] = {}
        for part in self._lanes.map(lambda rows: self._extract(rows, commit, advance), batches):
            results |= part
        values = {layer: future.result() for layer, future in constants.items()}
        with self._location.writing(self._job.holder):
            self._write(task, results, values, commit)
        return commit

    def _write(
        self, task: Task, results: dict[int, Result], values: dict[LayerName, NDArray[Any]], commit: Commit
    ) -> None:
        paths = self._job.paths
        for layer, name in task.constants.items():
            commit.constants[paths[layer]] = {
                name: write_constant(self._location, paths[layer], name, values[layer])
            }
        for layer, path in paths.items():
            if rows := {row: result[layer] for row, result in results.items() if layer in result}:
                for array in self._job.recipe.arrays(layer.kind):
                    shard = {row: arrays[array] for row, arrays in rows.items()}
                    write_shard(self._location, path, array, shard, keep_others=layer in task.partly_written)
                commit.written[path] = sorted(rows)

    def close(self) -> None:
        """Stop the decoders now, and the tasks in flight at their next step."""
        self._closed = True
        self._lanes.shutdown(wait=False, cancel_futures=True)
        # One video can keep a model busy for minutes on a CPU, so a lane stops at the model's next layer.
        with register_module_forward_pre_hook(self._stop_own_lane):
            self._close_decoders()
            self._lanes.shutdown()
        self._close_decoders()  # any that a lane started meanwhile
        torch.set_num_threads(self._torch_threads)

    def _close_decoders(self) -> None:
        for decoder in self._decoders:
            decoder.close()

    def _stop_own_lane(self, *_: object) -> None:
        if hasattr(self._lane, "decoder"):
            raise CancelledError

    def _open_lane(self, threads: int) -> None:
        torch.get_num_threads()  # or torch would undo the next line at its first operation in this thread
        torch.set_num_threads(threads)
        job = self._job
        self._lane.decoder = IsolatedDecoder(
            fps=job.recipe.fps, decoder=job.recipe.settings.decoder, timeout=job.timeout
        )
        self._decoders.append(self._lane.decoder)

    def _stop_if_closed(self) -> None:
        if self._closed:
            raise CancelledError

    def _constant(self, name: str, task: Task) -> NDArray[Any]:
        with self._models:
            return self._extractor.constant(name, task.prompts)

    def _extract(
        self, rows: Sequence[TaskRow], commit: Commit, advance: Callable[[], None]
    ) -> dict[int, Result]:
        """One batch, from its files to its arrays. A video's failure goes into `commit`."""

        @contextmanager
        def failing_alone(row: TaskRow) -> Iterator[None]:
            try:
                yield
            except VideoError as error:
                self._stop_if_closed()  # closing kills the decoders, which is no fault of the video
                for layer in row.layers:
                    commit.failed.setdefault(self._job.paths[layer], {})[row.row] = str(error)
                advance()

        requests: dict[TaskRow, Request] = {}
        for row in rows:
            # First, so that a change to the file from here on shows next time.
            commit.digests[row.row] = digest(row.source)
            self._stop_if_closed()
            with failing_alone(row):
                requests[row] = self._decode(row)
        with self._models:
            self._stop_if_closed()
            finishers = self._start(list(requests.values()))
        results = {}
        for row, finish in zip(requests, finishers, strict=True):
            with failing_alone(row):
                results[row.row] = self._finish(row, finish)
                advance()
        return results

    def _decode(self, row: TaskRow) -> Request:
        request = Request(
            id=row.id, source=row.source, clip=self._lane.decoder.decode(row.source), layers=row.layers
        )
        recipe = self._job.recipe
        if (
            row.has_patches
            and recipe.settings.clusters_patches
            and any(n.kind == "motion" for n in row.layers)
        ):
            path = self._job.paths[LayerName("appearance")]
            request.appearance = {
                array: read_rows(self._location, path, array, spec, [row.row])[0]
                for array, spec in recipe.arrays("appearance").items()
            }
        return request

    def _start(self, batch: list[Request]) -> list[Finisher]:
        """Run the models. A batch that runs out of memory is halved, and a video that does fails alone."""
        try:
            return self._extractor.start(batch)
        except Exception as error:
            if not _out_of_memory(error):
                raise
        torch.cuda.empty_cache()
        if len(batch) == 1:
            return [_too_large]
        half = self._batch = len(batch) // 2
        return self._start(batch[:half]) + self._start(batch[half:])

    def _finish(self, row: TaskRow, finish: Finisher) -> Result:
        try:
            return finish()
        except Exception as error:
            if not _out_of_memory(error):
                raise
        raise VideoError(
            f"{row.source.path} does not fit in the memory of {self._extractor.device}. Free some, or use "
            "fewer workers on each device, and run the same command again."
        )


def _too_large() -> Result:
    raise MemoryError


def _out_of_memory(error: Exception) -> bool:
    """On a CPU, torch and OpenCV say so only in the words of an ordinary error."""
    words = ("allocate memory", "Insufficient memory")
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or any(w in str(error) for w in words)
