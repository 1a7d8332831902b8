"""A run's curves, kept both in its `metrics.json` and for TensorBoard."""

import io
import time
from collections.abc import Mapping
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog  # type: ignore[import-untyped]
from tensorboard.summary.writer.record_writer import RecordWriter  # type: ignore[import-untyped]

from fsar.files import naming_in_errors
from fsar.train.run_files import Curve
from fsar.train.runs import METRICS, TENSORBOARD, Run


class Curves:
    """TensorBoard's own writer is not used, since its thread answers a full disk with a traceback."""

    def __init__(self, run: Run, resumed_at: int | None) -> None:
        """Start empty, or from what was recorded up to the step of the checkpoint."""
        self._run = run
        last = -1 if resumed_at is None else resumed_at
        self._points = {name: [p for p in points if p[0] <= last] for name, points in run.curves.items()}
        self._events_file = run.path / TENSORBOARD / f"events.out.tfevents.{time.time():.6f}"
        self._events = io.BytesIO()
        self._add_event(file_version="brain.Event:2")
        # TensorBoard drops what an earlier process logged from this step on.
        self._add_event(step=last + 1, session_log=SessionLog(status=SessionLog.START))

    def add(self, step: int, values: Mapping[str, float]) -> None:
        for name, value in values.items():
            self._points.setdefault(name, []).append((step, value))
            self._add_event(step=step, summary={"value": [{"tag": name, "simple_value": value}]})

    def points(self, name: str) -> Curve:
        return self._points.get(name, [])

    def values(self, name: str) -> list[float]:
        return [value for _, value in self.points(name)]

    def save(self, **notes: str) -> None:
        self._run.write_json(METRICS, {**notes, "curves": self._points})
        self._write_events()

    def close(self) -> None:
        self._write_events()

    def _add_event(self, **fields: Any) -> None:
        RecordWriter(self._events).write(Event(wall_time=time.time(), **fields).SerializeToString())

    def _write_events(self) -> None:
        events, self._events = self._events.getvalue(), io.BytesIO()
        self._events_file.parent.mkdir(exist_ok=True)
        with naming_in_errors(self._events_file), self._events_file.open("ab") as file:
            file.write(events)
