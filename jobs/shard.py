"""The shard function: decode, extract and write one task. It is the same here and on a Ray actor.

Decoders run ahead in child processes, the CPU's share of a video runs behind in threads, and with two
tasks in flight one writes while the other has the models.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from itertools import islice
from queue import SimpleQueue

import cv2
import torch

from fsar.errors import FsarError, VideoError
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

TASKS_IN_FLIGHT = 2
_GPU_BATCH = 8
_MOST_DECODERS = 8

Finisher = Callable[[], dict[LayerName, Arrays]]


class Stopped(Exception):
    """The worker was closed in the middle of a task."""


class ShardWorker:
    """Holds the models between tasks. `run` may be called from `TASKS_IN_FLIGHT` threads at once."""

    def __init__(self, job: Job, device: str | None = None, *, cores: int | None = None) -> None:
        keep_freed_memory()
        cv2.setNumThreads(1)  # our own threads share out the videos
        self._job = job
        self._location = locate(job.cache)
        self._extractor = Extractor(job.recipe, pick_device(device))
        on_cpu = self._extractor.device.type == "cpu"
        cores = cores or os.cpu_count() or 1
        helpers = min(max(cores // 4 if on_cpu else cores, 1), _MOST_DECODERS)
        self._batch = 1 if on_cpu else _GPU_BATCH  # on a CPU, larger batches only lose the cache
        self._ahead = self._batch + helpers
        decoder = job.recipe.settings.decoder
        self._decoders = [
            IsolatedDecoder(fps=job.recipe.fps, decoder=decoder, timeout=job.timeout) for _ in range(helpers)
        ]
        self._idle_decoders: SimpleQueue[IsolatedDecoder] = SimpleQueue()
        for each in self._decoders:
            self._idle_decoders.put(each)
        self._decoding = ThreadPoolExecutor(helpers, "decode")
        self._finishing = ThreadPoolExecutor(helpers, "finish")
        self._models = threading.Lock()
        self._closed = False

    def run(self, task: Task, advance: Callable[[], None] = lambda: None) -> Commit:
        """Write what the task asks for, calling `advance` after each video. The caller commits the result."""
        commit = Commit()
        results = self._extract(task.rows, commit, advance)
        with_constants = {}
        for layer, name in task.constants.items():
            with self._models:
                with_constants[layer] = name, self._extractor.constant(name, task.prompts)
        self._location.require_holder(self._job.holder)
        for layer, (name, value) in with_constants.items():
            path = self._job.paths[layer]
            commit.constants[path] = {name: write_constant(self._location, path, name, value)}
        for layer, path in self._job.paths.items():
            if rows := {row: result[layer] for row, result in results.items() if layer in result}:
                for array in self._job.recipe.arrays(layer.kind):
                    values = {row: arrays[array] for row, arrays in rows.items()}
                    write_shard(self._location, path, array, values, keep_others=layer in task.partly_written)
                commit.written[path] = sorted(rows)
        return commit

    def close(self) -> None:
        """Stop the tasks in flight at their next video, and the decoders now."""
        self._closed = True
        for pool in (self._decoding, self._finishing):
            pool.shutdown(wait=False, cancel_futures=True)
        for decoder in self._decoders:
            decoder.close()

    def _extract(
        self, rows: Sequence[TaskRow], commit: Commit, advance: Callable[[], None]
    ) -> dict[int, dict[LayerName, Arrays]]:
        results: dict[int, dict[LayerName, Arrays]] = {}

        def fail(row: TaskRow, error: VideoError) -> None:
            for layer in row.layers:
                commit.failed.setdefault(self._job.paths[layer], {})[row.row] = str(error)
            advance()

        def finish(row: TaskRow, finisher: Finisher) -> None:
            try:
                results[row.row] = finisher()
            except VideoError as error:
                fail(row, error)
            else:
                advance()

        waiting = iter(rows)
        decoding = deque(
            (row, self._decoding.submit(self._decode, row, commit)) for row in islice(waiting, self._ahead)
        )

        def decoded() -> Iterator[tuple[TaskRow, Request]]:
            while decoding:
                row, future = decoding.popleft()
                decoding.extend(
                    (r, self._decoding.submit(self._decode, r, commit)) for r in islice(waiting, 1)
                )
                try:
                    yield row, future.result()
                except VideoError as error:
                    fail(row, error)

        finishing: list[Future[None]] = []
        requests = decoded()
        with self._models:
            while not self._closed and (batch := list(islice(requests, self._batch))):
                finishers = self._start([request for _, request in batch])
                finishing += [
                    self._finishing.submit(finish, r, f) for (r, _), f in zip(batch, finishers, strict=True)
                ]
        if self._closed:
            raise Stopped
        for future in finishing:
            future.result()
        return results

    def _decode(self, row: TaskRow, commit: Commit) -> Request:
        commit.digests[row.row] = digest(row.source)  # first, so that a change from here on shows next time
        decoder = self._idle_decoders.get()
        try:
            clip = decoder.decode(row.source)
        finally:
            self._idle_decoders.put(decoder)
        request = Request(id=row.id, source=row.source, clip=clip, layers=row.layers)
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
        except (MemoryError, RuntimeError) as error:
            if not isinstance(error, MemoryError | torch.OutOfMemoryError) and "allocate memory" not in str(
                error
            ):
                raise
        torch.cuda.empty_cache()
        if len(batch) > 1:
            half = self._batch = len(batch) // 2
            return self._start(batch[:half]) + self._start(batch[half:])
        message = (
            f"{batch[0].source.path} does not fit in the memory of {self._extractor.device}. Free some, or use "
            "fewer workers on each device, and run the same command again."
        )

        def out_of_memory() -> dict[LayerName, Arrays]:
            raise VideoError(message)

        return [out_of_memory]


def require_same_weights(job: Job) -> None:
    """On another machine, the same names and paths must lead to the same weights."""
    recipe = replace(job.recipe)  # without what the driver found
    for layer, record in job.records.items():
        if not layer.view and recipe.record(layer).get("weights") != record.get("weights"):
            raise FsarError(
                f"A worker has other weights for the {layer} layer than the driver. Put the same files on "
                "every node."
            )
