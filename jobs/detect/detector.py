"""Find the segments of one recording or stream with a fitted classifier."""

import math
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from fsar.cores import half_of_the_threads
from fsar.errors import VideoError
from fsar.jobs.detect.example_windows import pick_smoothing, pick_windows
from fsar.jobs.detect.kept_windows import KeptWindows
from fsar.jobs.detect.segments import Segment
from fsar.jobs.detect.sliding import SlidingWindow
from fsar.jobs.detect.smoothing import ScoredWindow, find_segments
from fsar.jobs.detect.timeline import window_features
from fsar.jobs.predict.feature_cache import SupportFeatureCache
from fsar.pipeline.extractor import Arrays
from fsar.pipeline.video.isolated import IsolatedDecoder
from fsar.pipeline.video.sampling import PIPE, PIPE_NAME, Sample, sample_arrays
from fsar.progress import Reporter
from fsar.stores.listing import Source

if TYPE_CHECKING:
    from fsar.jobs.predict.classifier import Classifier

EMBEDDED_SPAN = 2.4
"""T frames are embedded in this many seconds, which is every third tracked frame of the presets."""
NONE_SHIFT, NONE_TEMPERATURE = 1.0, 1.5
"""The log-odds of none are lenient, to spare a single clip. A segment has many windows, so it needs less."""


class Detector:
    def __init__(self, classifier: "Classifier") -> None:
        self._classifier, self._classes = classifier, classifier.classes
        self._scorer = classifier.window_scorer
        self.windows = pick_windows(classifier.durations)
        self._smoothing = pick_smoothing(classifier.durations, self._scorer)
        self._sliding = SlidingWindow(self.windows, classifier.features.spec, EMBEDDED_SPAN)
        if (decoder := classifier.features.spec.settings.decoder) != "pyav":
            classifier.reporter.say(f"Recordings are decoded by PyAV. Only the examples use {decoder}.")

    def in_recording(self, path: str, reporter: Reporter) -> list[Segment]:
        """Detect in a file or a folder of frames. A bad one raises `VideoError`."""
        with closing(self.scored_windows(path, reporter)) as windows:
            return list(find_segments(path, self._classes, windows, self._smoothing))

    def in_pipe(self, stop: Callable[[], bool]) -> Generator[Segment]:
        """Detect in the video on standard input, until it ends or `stop` returns true.

        If it breaks off, the segments up to there are yielded before the error is raised.
        """
        failures: list[VideoError] = []

        def samples() -> Iterator[Sample]:
            sampled = decoder.sample(Source(PIPE), self._sliding.rate, stop)
            try:
                if (first := next(sampled, None)) is None:
                    raise VideoError(f"{PIPE_NAME} sent no frame before the command was stopped.")
                yield from chain([first], sampled)
            except VideoError as error:
                failures.append(error)

        with IsolatedDecoder(fps=self._sliding.rate) as decoder:
            yield from self._in_stream(PIPE, samples())
        if failures:
            raise failures[0]

    def in_frames(self, frames: Iterable[Any], fps: float, name: str) -> Generator[Segment]:
        return self._in_stream(name, sample_arrays(frames, fps, self._sliding.rate))

    def scored_windows(self, path: str, reporter: Reporter) -> Generator[ScoredWindow]:
        """Score the windows that were kept, and compute and keep the others."""
        classifier = self._classifier
        content = SupportFeatureCache(classifier.features).content_hash(Source(path))
        kept = KeptWindows(content, classifier.embedding_digest, vars(self.windows), EMBEDDED_SPAN)
        yield from self._scored(kept.read())
        if kept.complete:
            return
        with IsolatedDecoder(fps=self._sliding.rate) as decoder:
            total, first = decoder.duration(Source(path)), kept.count
            start, done = self.windows.span(max(first - 2, 0))[0], math.floor(first * self.windows.step)
            samples = decoder.sample(Source(path, start), self._sliding.rate)
            with (
                reporter.task(path, math.ceil(total), "seconds", done) as advance,
                closing(self._embedded(path, samples, first)) as embedded,
                closing(kept.keep(embedded)) as batches,
            ):
                for window in self._scored(batches):
                    advance(math.ceil(window.end) - done)
                    done = math.ceil(window.end)
                    yield window

    def _in_stream(self, name: str, samples: Iterable[Sample]) -> Generator[Segment]:
        with closing(self._embedded(name, samples)) as embedded:
            yield from find_segments(name, self._classes, self._scored(embedded), self._smoothing)

    def _embedded(self, name: str, samples: Iterable[Sample], first: int = 0) -> Generator[Arrays]:
        """Yield batches of the head's embeddings, with the windows' times as `span`."""
        features = self._classifier.features
        with closing(window_features(features, self._sliding, name, samples, first)) as batches:
            for spans, batch in batches:
                with half_of_the_threads():
                    embedding = self._classifier.embed(batch)
                arrays = {f"embedding.{key}": _compact(values) for key, values in embedding.items()}
                yield arrays | {"span": np.array(spans)}

    def _scored(self, batches: Iterable[Arrays]) -> Iterator[ScoredWindow]:
        for arrays in batches:
            embedding = {
                key.removeprefix("embedding."): torch.tensor(x.astype("f4") if x.dtype == np.float16 else x)
                for key, x in arrays.items()
                if key != "span"
            }
            with half_of_the_threads():
                scores = self._scorer.score(embedding, always_label=self._classifier.always_label)
            none = ((scores.none + NONE_SHIFT) / NONE_TEMPERATURE).sigmoid()[:, None]
            rows = torch.cat([(1 - none) * scores.probabilities, none], 1).numpy()
            for (start, end), row in zip(arrays["span"].tolist(), rows, strict=True):
                yield ScoredWindow(start, end, row)


def _compact(values: torch.Tensor) -> np.ndarray:
    """Use float16 where it fits. Fresh windows are rounded too, so that they score as kept ones do."""
    fits = values.is_floating_point() and bool(values.half().isfinite().all())
    return (values.half() if fits else values).cpu().numpy()
