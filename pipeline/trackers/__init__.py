"""Point trackers by name. Importing this loads neither torch nor OpenCV."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from fsar.errors import UsageError
from fsar.pipeline.trackers.base import Tracker, Tracks
from fsar.pipeline.trackers.weights import find_cotracker_weights, refuse_weights

__all__ = ["PRECISIONS", "TRACKERS", "Tracker", "Tracks", "find_weights", "load_tracker"]

PRECISIONS = ("float32", "bfloat16")


@dataclass(frozen=True, kw_only=True)
class TrackerKind:
    """`find` turns the user's weights file, if any, into the one to load; `load` takes the user's choices."""

    find: Callable[[Path | None], Path | None]
    load: Callable[[str, Path | None, str], Tracker]


def _load_flow(device: str, weights: Path | None, precision: str) -> Tracker:
    from fsar.pipeline.trackers.flow import FlowTracker

    refuse_weights(weights)
    return FlowTracker()


def _load_cotracker(device: str, weights: Path | None, precision: str) -> Tracker:
    weights = find_cotracker_weights(weights)  # first, since the import needs the package
    from fsar.pipeline.trackers.cotracker3.tracker import CoTracker

    return CoTracker(weights, device=device, precision=precision)


TRACKERS = {
    "flow": TrackerKind(find=refuse_weights, load=_load_flow),
    "cotracker": TrackerKind(find=find_cotracker_weights, load=_load_cotracker),
}


def find_weights(name: str, weights: Path | None) -> Path | None:
    """Check, before a job starts, that the tracker can run. Gives its weights file, downloaded if need be."""
    return _kind(name).find(weights)


def load_tracker(name: str, *, device: str, weights: Path | None, precision: str) -> Tracker:
    """The tracker, ready to run. `device` and `precision` apply to trackers that are `on_device`."""
    if precision not in PRECISIONS:
        raise UsageError(f"--tracker-precision is {precision!r}; choose from {', '.join(PRECISIONS)}.")
    return _kind(name).load(device, weights, precision)


def _kind(name: str) -> TrackerKind:
    if name not in TRACKERS:
        raise UsageError(f"--tracker is {name!r}; choose from {', '.join(TRACKERS)}.")
    return TRACKERS[name]
