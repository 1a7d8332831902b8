"""Frames that overlapping windows share, together with everything that is computed from them."""

import threading
from collections.abc import Callable, Hashable, Iterable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from itertools import starmap
from typing import Any, TypeVar

from fsar.pipeline.video.clip import DecodedClip, Pixels

_T = TypeVar("_T")

_claiming = threading.Lock()


@dataclass(frozen=True, eq=False)
class SharedFrame:
    """A frame and its results, such as its embedding. They are freed when no window holds the frame."""

    number: int
    pixels: Pixels
    results: dict[Hashable, Future[Any]] = field(default_factory=dict, repr=False)

    def once(self, key: Hashable, compute: Callable[..., _T], *arguments: Any) -> _T:
        """Return the result called `key`. The first call computes it, as `compute(*arguments)`."""
        return compute_once([self], key, lambda _: [compute(*arguments)])[0]


@dataclass(frozen=True, eq=False)
class WindowClip(DecodedClip):
    """A clip whose frames other clips hold too."""

    shared: Sequence[SharedFrame]
    """(F,) the same frames as `frames`."""
    embedded: Sequence[SharedFrame]
    """(T,) the frames whose embeddings serve as those of the cached frames. Some may repeat."""


def shared_frames(frames: Iterable[Pixels]) -> list[SharedFrame]:
    return list(starmap(SharedFrame, enumerate(frames)))


def compute_once(
    frames: Sequence[SharedFrame], key: Hashable, compute: Callable[[list[SharedFrame]], Sequence[_T]]
) -> list[_T]:
    """Return each frame's result called `key`. `compute` is given the frames that no thread has begun."""
    with _claiming:
        new = [frame for frame in dict.fromkeys(frames) if key not in frame.results]
        for frame in new:
            frame.results[key] = Future()
        futures = {frame: frame.results[key] for frame in frames}
    try:
        results = list(zip(new, compute(new), strict=True)) if new else []
    except BaseException as error:
        with _claiming:
            for frame in new:  # A later call tries again, as after running out of memory.
                frame.results.pop(key).set_exception(error)
        raise
    for frame, result in results:
        futures[frame].set_result(result)
    return [futures[frame].result() for frame in frames]
