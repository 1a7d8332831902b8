"""Gather extracted clips into batches, and report those that failed."""

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, contextmanager

from fsar.errors import VideoError
from fsar.jobs.extract.batch_runner import VideoFeatures
from fsar.jobs.predict.features import batched
from fsar.progress import Reporter

OnError = Callable[[VideoError], object]

_BATCH_SIZE = 16


@contextmanager
def usable_batches(
    reporter: Reporter,
    title: str,
    results: Generator[VideoFeatures | VideoError],
    count: int,
    on_error: OnError | None,
) -> Iterator[Iterable[tuple[list[int], list[VideoFeatures]]]]:
    """Batch the successful results with their indices. Leaving the context stops the extraction."""

    def usable() -> Iterator[tuple[int, VideoFeatures]]:
        for index, result in enumerate(results):
            advance(1)
            if isinstance(result, VideoError):
                report_error(result, on_error)
            else:
                yield index, result

    with closing(results), reporter.task(title, count, "clips") as advance:
        batches = batched(usable(), _BATCH_SIZE)
        yield (([index for index, _ in batch], [result for _, result in batch]) for batch in batches)


def report_error(error: VideoError, on_error: OnError | None) -> None:
    if on_error is None:
        raise error
    on_error(error)
