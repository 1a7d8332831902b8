"""Detect in several recordings, in this process or on Ray's workers."""

import math
import socket
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from fsar.cores import use_threads
from fsar.errors import FsarError, UsageError, VideoError
from fsar.hardware import keep_freed_memory
from fsar.jobs.detect.detector import Detector
from fsar.jobs.detect.segments import Segment
from fsar.jobs.extract.workers import PoolSettings, wants_ray
from fsar.jobs.predict.clips import FrameArray
from fsar.progress import Reporter
from fsar.stores.listing import Source

if TYPE_CHECKING:
    from fsar.jobs.predict.classifier import Classifier

Outcome = list[Segment] | VideoError


def detect_recordings(
    classifier: "Classifier",
    recordings: Sequence[Source],
    pool: PoolSettings,
    on_error: Callable[[VideoError], object],
) -> dict[str, list[Segment]]:
    """Return the segments of each recording that could be read, by its path and in the order given."""
    recordings = list(dict.fromkeys(recordings))
    if parts := [each.path for each in recordings if each.interval != (0, math.inf)]:
        raise UsageError(f"detect reads whole recordings. Give {parts[0]} without a start and an end.")
    if len(recordings) > 1 and wants_ray(pool):
        outcomes = _on_ray(classifier, recordings, pool)
    else:
        detector = Detector(classifier)
        outcomes = ((each.path, _outcome(detector, classifier.reporter, each)) for each in recordings)
    found = {}
    with closing(outcomes):
        for path, outcome in outcomes:
            if isinstance(outcome, VideoError):
                on_error(outcome)
            else:
                found[path] = [replace(segment, video=path) for segment in outcome]
    return {each.path: found[each.path] for each in recordings if each.path in found}


def _outcome(detector: Detector, reporter: Reporter, recording: Source) -> Outcome:
    try:
        if isinstance(recording, FrameArray):
            return list(detector.in_frames(recording.pixels, recording.fps, recording.path))
        return detector.in_recording(recording.path, reporter)
    except VideoError as error:
        return error.with_traceback(None)


def _on_ray(
    classifier: "Classifier", recordings: list[Source], pool: PoolSettings
) -> Generator[tuple[str, Outcome]]:
    from fsar.jobs.ray.cluster import spread

    set_up = partial(_set_up, classifier.loader(), classifier.embedding_digest, pool.device)
    located = [replace(each, path=str(Path(each.path).absolute())) for each in recordings]
    with (
        closing(spread(set_up, located, pool)) as results,
        classifier.reporter.task("Detecting", len(recordings), "recordings") as advance,
    ):
        for index, outcome in results:
            advance(1)
            yield recordings[index].path, outcome


def _set_up(
    load: Callable[..., "Classifier"], digest: str, device: str | None, cores: int
) -> Callable[[Source], Outcome]:
    import ray

    keep_freed_memory()
    classifier = load(device=device if ray.get_gpu_ids() else "cpu")
    if classifier.embedding_digest != digest:
        raise FsarError(
            f"A worker on {socket.gethostname()} has other weights than the driver. Put the same files on "
            "every node."
        )
    detector = Detector(classifier)

    def detect(recording: Source) -> Outcome:
        use_threads(cores)
        return _outcome(detector, Reporter(enabled=False), recording)

    return detect
