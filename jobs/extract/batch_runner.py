"""Videos in, their arrays out, with decoding and the CPU's share of the work overlapped with the models.

Batches pass through several lanes at once: some decode, or track on the CPU, while another has the models.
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

from fsar.errors import VideoError
from fsar.hardware import out_of_memory, release_memory
from fsar.pipeline.extractor import Arrays, DecodedRequest, Extractor
from fsar.pipeline.threads import thread_counts_borrowed, use_threads
from fsar.pipeline.video.isolated import IsolatedDecoder
from fsar.stores.listing import Source
from fsar.stores.schema import LayerName

_GPU_BATCH = 4
_MOST_LANES = 8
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
    """Several threads may use one at once. `videos` is how many it will be given in all."""

    def __init__(
        self, extractor: Extractor, *, videos: int, timeout: float = 60.0, cores: int | None = None
    ) -> None:
        self._extractor, self._timeout = extractor, timeout
        settings, cores = extractor.spec.settings, cores or torch.get_num_threads()
        if extractor.device.type == "cpu":
            # Cores do more with a video each than with a share of one, but CoTracker lacks the memory.
            light = not extractor.spec.tracker_type.on_device or settings.tracks_from
            at_once = max(min(cores, videos, _MOST_LANES), 1) if light else 1
            self._batch, lanes, threads = 1, max(at_once, 2), max(cores // at_once, 1)
        else:
            at_once, self._batch, lanes, threads = 1, _GPU_BATCH, min(max(cores, 2), _MOST_LANES), 1
        self._models = threading.Semaphore(at_once)
        self._lane = threading.local()
        self._decoders: list[IsolatedDecoder] = []
        self._lanes = ThreadPoolExecutor(lanes, "lane", self._open_lane, (threads,))
        self._closed = False
        self._borrowed = ExitStack()
        self._borrowed.enter_context(thread_counts_borrowed())

    def extract(self, orders: Iterable[VideoRequest]) -> Iterator[VideoFeatures | VideoError]:
        """Each order's arrays, or why it has none, in order. Few are held at a time."""
        waiting = iter(orders)
        queue: deque[Future[list[VideoFeatures | VideoError]]] = deque()
        while batch := list(islice(waiting, self._batch)):
            queue.append(self._lanes.submit(self._extract, batch))
            if len(queue) > _BATCHES_AHEAD:
                yield from queue.popleft().result()
        while queue:
            yield from queue.popleft().result()

    def constant(self, name: str, prompts: Sequence[str]) -> NDArray[Any]:
        def compute() -> NDArray[Any]:
            with self._models:
                return self._extractor.constant(name, prompts)

        return self._lanes.submit(compute).result()

    def close(self) -> None:
        """Stop the decoders now, and the batches in flight at their next step."""
        self._closed = True
        self._lanes.shutdown(wait=False, cancel_futures=True)
        # One video can keep a model busy for minutes on a CPU, so a lane stops at the model's next layer.
        with self._borrowed, register_module_forward_pre_hook(self._stop_own_lane):
            self._close_decoders()
            self._lanes.shutdown()
        self._close_decoders()  # any that a lane started meanwhile

    def _close_decoders(self) -> None:
        for decoder in self._decoders:
            decoder.close()

    def _stop_own_lane(self, *_: object) -> None:
        if hasattr(self._lane, "decoder"):
            raise CancelledError

    def _stop_if_closed(self) -> None:
        if self._closed:
            raise CancelledError

    def _open_lane(self, threads: int) -> None:
        use_threads(threads)
        spec = self._extractor.spec
        self._lane.decoder = IsolatedDecoder(
            fps=spec.fps,
            frames=spec.settings.frames,
            decoder=spec.settings.decoder,
            timeout=self._timeout,
        )
        self._decoders.append(self._lane.decoder)

    def _extract(self, orders: Sequence[VideoRequest]) -> list[VideoFeatures | VideoError]:
        decoded = [self._decode(order) for order in orders]
        with self._models:
            self._stop_if_closed()  # closing kills the decoders, which is no fault of the videos
            finishers = iter(self._start([each for each in decoded if isinstance(each, DecodedRequest)]))
        return [
            self._finish(each, next(finishers)) if isinstance(each, DecodedRequest) else each
            for each in decoded
        ]

    def _decode(self, order: VideoRequest) -> DecodedRequest | VideoError:
        self._stop_if_closed()
        try:
            return DecodedRequest(clip=self._lane.decoder.decode(order.source), **vars(order))
        except VideoError as error:
            return error

    def _start(self, batch: list[DecodedRequest]) -> list[_Finisher]:
        """Run the models. A batch that runs out of memory is halved, and a video that does fails alone."""
        try:
            return self._extractor.start(batch)
        except Exception as error:
            if not out_of_memory(error):
                raise
        release_memory()
        if len(batch) == 1:
            return [_too_large]
        half = self._batch = len(batch) // 2
        return self._start(batch[:half]) + self._start(batch[half:])

    def _finish(self, request: DecodedRequest, finish: _Finisher) -> VideoFeatures | VideoError:
        try:
            return finish()
        except VideoError as error:
            return error.with_traceback(None)  # which would keep the frames
        except Exception as error:
            if not out_of_memory(error):
                raise
        return VideoError(
            f"{request.source.path} does not fit in the memory of {self._extractor.device}. Free some, or "
            "use fewer workers on each device, and run the same command again."
        )


def _too_large() -> VideoFeatures:
    raise MemoryError
