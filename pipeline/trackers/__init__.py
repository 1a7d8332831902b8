"""The point trackers. A new one is one file and one line in the table."""

from fsar.pipeline.trackers.base import Tracker, Tracks

__all__ = ["TRACKERS", "Tracker", "Tracks"]

TRACKERS: dict[str, type | str] = {
    "flow": "fsar.pipeline.trackers.flow:FlowTracker",
    "cotracker": "fsar.pipeline.trackers.cotracker3.tracker:CoTracker",
}
"""Each is imported at its first use, so that importing this loads neither torch nor OpenCV."""
