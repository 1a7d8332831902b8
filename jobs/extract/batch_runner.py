"""Turn videos into features, while overlapping decoding and other CPU work with the models.

Each batch runs in a thread of its own. While one thread runs the models, the others decode videos or track
points on the CPU.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import islice
from typing import Any

import torch
from numpy.typing import NDArray
from torch.nn.modules.module import register_module_forward_pre_hook

from fsar.cores import use_threads
from fsar.errors import TransientVideoError, VideoError
from fsar.hardware import out_of_memory, release_memory
from fsar.jobs.predict.clips import FrameArray
from fsar.pipeline.extractor import Arrays, DecodedRequest, Extractor
from fsar.pipeline.threads import thread_counts_borrowed
from fsar.pipeline.video.isolated import IsolatedDecoder
from fsar.stores.listing import Source
from fsar.stores.schema import LayerName

_GPU_BATCH = 4
_MAX_THREADS = 8
_BATCHES_AHEAD = 16

VideoFeatures = dict[LayerName, Arrays]
_Finisher = Callable[[], VideoFeatures]


@dataclass(frozen=True, kw_only=True)
class VideoRequest:
    """A `DecodedRequest` whose video is not decoded yet."""

    id: str
    source: Source
    layers: Sequence[LayerName]
    patches: NDArray[Any] | None = None


class BatchRunner:
    """Extracts features in batches.

    Several threads may share one runner. `videos` is the total number of videos that it will be given.
    """

    def __init__(
        self, extractor: Extractor, *, videos: int, timeout: float = 60.0, cores: int | None = None
    ) -> None:
        self._extractor, self._timeout = extractor, timeout
        settings, cores = extractor.spec.settings, cores or torch.get_num_threads()
        if extractor.device.type == "cpu":
            # On a CPU, one video for each core is faster than all cores on one video. CoTracker needs too
            # much memory for that.
            light = not extractor.spec.tracker_type.on_device or settings.tracks_from
            parallel_models = max(min(cores, videos, _MAX_THREADS), 1) if light else 1
            self._batch, pool_size, threads = 1, max(parallel_models, 2), max(cores // parallel_models, 1)
        else:
            parallel_models = threads = 1
            self._batch, pool_size = _GPU_BATCH, min(max(cores, 2), _MAX_THREADS)
        self.threads = pool_size
        self._models = threading.Semaphore(parallel_models)
        self._thread_state = threading.local()
        self._decoders: list[IsolatedDecoder] = []
        self._executor = ThreadPoolExecutor(pool_size, "batch", self._start_thread, (threads,))
        self._closed = False
        self._restore_threads = ExitStack()
        self._restore_threads.enter_context(thread_counts_borrowed())

    def extract(self, requests: Iterable[VideoRequest]) -> Iterator[VideoFeatures | VideoError]:
        """Yield each video's features or its error, in order. Only a few videos are in memory at a time."""
        waiting = iter(requests)
        queue: deque[Future[list[VideoFeatures | VideoError]]] = deque()
        while batch := list(islice(waiting, self._batch)):
            queue.append(self._executor.submit(self._extract, batch))
            if len(queue) > _BATCHES_AHEAD:
                yield from queue.popleft().result()
        while queue:
            yield from queue.popleft().result()

    def submit(self, batch: Sequence[DecodedRequest]) -> Future[list[VideoFeatures | VideoError]]:
        """Start a batch that is already decoded. Submitting more than `threads` at once gains nothing."""
        return self._executor.submit(self._compute, batch)

    def constant(self, name: str, prompts: Sequence[str]) -> NDArray[Any]:
        def compute() -> NDArray[Any]:
            with self._models:
                return self._extractor.constant(name, prompts)

        return self._executor.submit(compute).result()

    def close(self) -> None:
        """Stop the decoders now, and stop the running batches at their next step."""
        self._closed = True
        self._executor.shutdown(wait=False, cancel_futures=True)
        # One video can keep a model busy for minutes on a CPU, so a hook stops it at the next layer.
        with self._restore_threads, register_module_forward_pre_hook(self._stop_own_thread):
            self._close_decoders()
            self._executor.shutdown()
        self._close_decoders()  # A thread may have started a new decoder in the meantime.

    def _close_decoders(self) -> None:
        for decoder in self._decoders:
            decoder.close()

    def _stop_own_thread(self, *_: object) -> None:
        if hasattr(self._thread_state, "decoder"):
            raise CancelledError

    def _stop_if_closed(self) -> None:
        if self._closed:
            raise CancelledError

    def _start_thread(self, threads: int) -> None:
        use_threads(threads)
        spec = self._extractor.spec
        self._thread_state.decoder = IsolatedDecoder(
            fps=spec.fps,
            frames=spec.settings.frames,
            decoder=spec.settings.decoder,
            timeout=self._timeout,
        )
        self._decoders.append(self._thread_state.decoder)

    def _extract(self, requests: Sequence[VideoRequest]) -> list[VideoFeatures | VideoError]:
        return self._compute([self._decode(request) for request in requests])

    def _compute(self, decoded: Sequence[DecodedRequest | VideoError]) -> list[VideoFeatures | VideoError]:
        with self._models:
            # Closing kills the decoders. Do not record that as a failure of these videos.
            self._stop_if_closed()
            finishers = iter(self._start([each for each in decoded if isinstance(each, DecodedRequest)]))
        return [
            self._finish(each, next(finishers)) if isinstance(each, DecodedRequest) else each
            for each in decoded
        ]

    def _decode(self, request: VideoRequest) -> DecodedRequest | VideoError:
        self._stop_if_closed()
        try:
            source, spec = request.source, self._extractor.spec
            if isinstance(source, FrameArray):
                return DecodedRequest(clip=source.decode(spec.fps, spec.settings.frames), **vars(request))
            return DecodedRequest(clip=self._thread_state.decoder.decode(source), **vars(request))
        except VideoError as error:
            return error

    def _start(self, batch: list[DecodedRequest]) -> list[_Finisher]:
        """Run the models. Halve a batch that runs out of memory. A single video that does so fails."""
        try:
            return self._extractor.start(batch)
        except Exception as error:
            if not out_of_memory(error):
                raise
        release_memory()
        if len(batch) == 1:
            return [_raise_out_of_memory]
        half = self._batch = len(batch) // 2
        return self._start(batch[:half]) + self._start(batch[half:])

    def _finish(self, request: DecodedRequest, finish: _Finisher) -> VideoFeatures | VideoError:
        try:
            return finish()
        except VideoError as error:
            return error.with_traceback(None)  # The traceback would keep the frames in memory.
        except Exception as error:
            if not out_of_memory(error):
                raise
        return TransientVideoError(
            f"{request.source.path} does not fit in the memory of {self._extractor.device}. Free some, or "
            "use fewer workers on each device, and run the same command again."
        )


def _raise_out_of_memory() -> VideoFeatures:
    raise MemoryError
