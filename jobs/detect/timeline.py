"""Compute the features of a recording's windows as its frames come, with the code that extraction uses."""

import math
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import closing
from dataclasses import replace

from fsar.errors import VideoError
from fsar.jobs.detect.sliding import SlidingWindow
from fsar.jobs.extract.batch_runner import BatchRunner, VideoFeatures
from fsar.jobs.predict.clips import FrameArray
from fsar.jobs.predict.features import VideoFeatureExtractor
from fsar.jobs.predict.windows import MAX_WINDOWS, Span, Windows
from fsar.pipeline.encoders.base import CPU_BATCH_SIZE
from fsar.pipeline.extractor import DecodedRequest
from fsar.pipeline.video.isolated import IsolatedDecoder
from fsar.pipeline.video.sampling import Sample, sample_arrays
from fsar.pipeline.video.shared import WindowClip
from fsar.progress import Reporter
from fsar.stores.listing import Source
from fsar.stores.schema import LayerName

Batch = tuple[list[Span], list[VideoFeatures]]

_SEEK_SECONDS = 10.0


def window_features(
    features: VideoFeatureExtractor,
    sliding: SlidingWindow,
    name: str,
    samples: Iterable[Sample],
    first: int = 0,
) -> Generator[Batch]:
    """Yield the windows from number `first` on, in order and in small batches. Only a few are in memory.

    If the recording fails, the batches that have begun are yielded before the error is raised.
    """
    layers = tuple(map(LayerName, features.records))
    running: deque[tuple[list[Span], Future[list[VideoFeatures | VideoError]]]] = deque()
    failure = None
    with closing(BatchRunner(features.extractor, videos=MAX_WINDOWS)) as runner:
        batches = _batches(sliding.clips(samples, first))
        while True:
            try:
                spans, clips = zip(*next(batches), strict=True)
            except StopIteration:
                break
            except VideoError as error:
                failure = error
                break
            requests = [DecodedRequest(id=name, source=Source(name), clip=c, layers=layers) for c in clips]
            running.append((list(spans), runner.submit(requests)))
            while running and (running[0][1].done() or len(running) > runner.threads):
                yield _finished(*running.popleft())
        while running:
            yield _finished(*running.popleft())
    if failure:
        raise failure


def timeline_features(
    features: VideoFeatureExtractor,
    windows: Windows,
    videos: Iterable[Source],
    reporter: Reporter,
    report: Callable[[VideoError], object],
) -> Generator[tuple[list[Source], list[VideoFeatures]]]:
    """Yield batches of the windows of each video in turn. `report` is given each video's error, if any."""
    sliding, cuts = SlidingWindow(windows, features.spec), []
    # Seeking is faster for windows that are far apart, and only PyAV decodes in order.
    in_order = windows.step < windows.window + _SEEK_SECONDS and features.spec.settings.decoder == "pyav"

    def batches(video: Source, cut: list[Source]) -> Generator[Batch]:
        if not in_order or len(cut) == 1 or video.interval != (0, math.inf):
            yield from _extracted(features, cut)
        elif isinstance(video, FrameArray):
            samples = sample_arrays(video.pixels, video.fps, sliding.rate)
            yield from window_features(features, sliding, video.path, samples)
        else:
            with closing(decoder.sample(video, sliding.rate)) as samples:
                yield from window_features(features, sliding, video.path, samples)

    with IsolatedDecoder(fps=sliding.rate) as decoder:
        for video in videos:
            try:
                cuts.append((video, _cut(video, windows, decoder)))
            except VideoError as error:
                report(error)
        with reporter.task("Predicting", sum(len(cut) for _, cut in cuts), "clips") as advance:
            for video, cut in cuts:
                try:
                    with closing(batches(video, cut)) as found:
                        for spans, batch in found:
                            advance(len(batch))
                            yield [Source(video.path, *span) for span in spans], batch
                except VideoError as error:
                    report(error)


def _cut(video: Source, windows: Windows, decoder: IsolatedDecoder) -> list[Source]:
    seconds = video.seconds if isinstance(video, FrameArray) else decoder.duration(video)
    spans = ((round(t + video.interval[0], 3) for t in x.interval) for x in windows.cut(video.path, seconds))
    return [replace(video, start=start, end=end) for start, end in spans]


def _extracted(features: VideoFeatureExtractor, cut: Sequence[Source]) -> Generator[Batch]:
    with closing(features.extract(cut, len(cut))) as results:
        for source, result in zip(cut, results, strict=True):
            yield _checked([source.interval], [result])


def _batches(windows: Iterable[tuple[Span, WindowClip]]) -> Iterator[list[tuple[Span, WindowClip]]]:
    """Group windows until they have enough new frames to keep an encoder busy."""
    batch: list[tuple[Span, WindowClip]] = []
    new: set[int] = set()
    latest = -1
    for span, clip in windows:
        batch.append((span, clip))
        new |= {frame.number for frame in clip.embedded if frame.number > latest}
        if max(len(new), len(batch)) >= CPU_BATCH_SIZE:
            yield batch
            batch, new, latest = [], set(), clip.embedded[-1].number
    if batch:
        yield batch


def _finished(spans: list[Span], future: Future[list[VideoFeatures | VideoError]]) -> Batch:
    return _checked(spans, future.result())


def _checked(spans: list[Span], outcomes: Iterable[VideoFeatures | VideoError]) -> Batch:
    results = []
    for result in outcomes:
        if isinstance(result, VideoError):
            raise result
        results.append(result)
    return spans, results
