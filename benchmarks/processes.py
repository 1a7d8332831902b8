"""Run a command in a new process, and measure its time and peak memory."""

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, NamedTuple

import click
import psutil

PROJECT = Path(__file__).resolve().parents[1]
FSAR = [sys.executable, "-c", "from fsar.cli import main; main()"]


class Usage(NamedTuple):
    seconds: float
    peak: int
    """Resident bytes: the exact peak of the process or, if larger, the sampled sum with its children."""
    output: str


@contextmanager
def busy_cores() -> Iterator[None]:
    """Keep one busy process for each core that this process may use."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    busy = [psutil.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(cores)]
    try:
        yield
    finally:
        for process in busy:
            process.kill()
            process.wait()


def run(*command: object, env: dict[str, str] | None = None, **options: Any) -> Usage:
    """A child's peak memory starts at its parent's size, so the caller must not import torch."""
    words, finished, samples = [str(word) for word in command], threading.Event(), []
    env = os.environ | {"HF_HUB_OFFLINE": "1"} | (env or {})

    def sample_memory() -> None:
        while not finished.wait(1):
            with suppress(psutil.Error):
                samples.append(sum(each.memory_info().rss for each in (process, *process.children(True))))

    with TemporaryFile("w+", errors="replace") as log:
        start = time.perf_counter()
        process = psutil.Popen(words, env=env, stdout=log, stderr=log, **{"cwd": PROJECT} | options)
        threading.Thread(target=sample_memory, daemon=True).start()
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        finished.set()
        process.wait()  # tells Popen that the process has ended
        log.seek(0)
        output = log.read()
    if status:
        raise click.ClickException(f"`{' '.join(words)}` failed:\n{output[-3000:]}")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Usage(seconds, max([peak, *samples]), output)
