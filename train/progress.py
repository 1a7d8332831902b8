"""Notices and progress that a caller from Python can turn off."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from fsar.progress import Progress, say


@dataclass(frozen=True)
class Reporter:
    enabled: bool = True

    def say(self, text: str) -> None:
        if self.enabled:
            say(text)

    @contextmanager
    def task(self, title: str, total: int, unit: str, done: int = 0) -> Iterator[Callable[[int], None]]:
        """Yields a function that is told each further amount of work done."""
        if not self.enabled:
            yield lambda count: None
            return
        with Progress(title, total, done=done, unit=unit) as progress:
            yield progress.advance
