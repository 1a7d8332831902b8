"""Progress and the time left, on standard error: a bar on a terminal, and plain lines in a log."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Self

from rich import progress as bars
from rich.console import Console

from fsar.terminal import LAYOUT, printable

_SECONDS_BETWEEN_LINES = 15.0


def say(message: str) -> None:
    print(printable(message, LAYOUT), file=sys.stderr, flush=True)


def say_not_kept(contents: str, folder: object, error: OSError) -> None:
    """Say that the user's cache folder cannot be written, which costs time but changes no result."""
    say(
        f"{contents} cannot be kept in {folder} ({error.strerror}), so later calls will take longer. Set "
        "XDG_CACHE_HOME to a folder with room that you can write to."
    )


class Progress:
    """Shows progress inside a `with` block. Any thread may call `advance`."""

    def __init__(self, title: str, total: int, *, done: int = 0, unit: str = "videos") -> None:
        self._title, self._total, self._done, self._unit = title, total, done, unit
        self._lock = threading.Lock()
        self._said_at = time.monotonic()
        self._first: tuple[float, int] | None = None
        self._bar = bars.Progress(
            bars.BarColumn(),
            bars.TextColumn("{task.description}", markup=False),
            console=Console(stderr=True),
            disable=not sys.stderr.isatty(),
        )
        self._task = self._bar.add_task(self._line(""), total=total, completed=done)

    def __enter__(self) -> Self:
        if self._bar.disable:
            say(self._line(""))
        else:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def advance(self, count: int = 1, note: str = "") -> None:
        with self._lock:
            now = time.monotonic()
            self._done += count
            line = self._line(note)
            # The estimate starts at the first result, to leave out the time to load models.
            self._first = self._first or (now, self._done)
            self._bar.update(self._task, completed=self._done, description=line)
            due = now - self._said_at > _SECONDS_BETWEEN_LINES or self._done == self._total
            if self._bar.disable and due and count:
                self._said_at = now
                say(line)

    def _line(self, note: str) -> str:
        parts = [f"{self._title}: {self._done}/{self._total} {self._unit}"]
        if self._first and self._first[1] < self._done < self._total:
            each = (time.monotonic() - self._first[0]) / (self._done - self._first[1])
            parts.append(f"{timedelta(seconds=round(each * (self._total - self._done)))} left")
        return printable(", ".join([*parts, note] if note else parts))


@dataclass(frozen=True)
class Reporter:
    """Notices and progress that a caller from Python can turn off."""

    enabled: bool = True

    def say(self, text: str) -> None:
        if self.enabled:
            say(text)

    @contextmanager
    def task(self, title: str, total: int, unit: str, done: int = 0) -> Iterator[Callable[[int], None]]:
        """Show the progress of a task. Call the yielded function with the number of units just finished."""
        if not self.enabled:
            yield lambda count: None
            return
        with Progress(title, total, done=done, unit=unit) as progress:
            yield progress.advance
