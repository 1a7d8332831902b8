"""Run a command in a process of its own, and take its time and peak memory."""

import os
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile

import psutil

ROOT = Path(__file__).resolve().parents[2]
_RSS_UNIT = 1 if sys.platform == "darwin" else 1024


class ProcessError(Exception):
    """A process ended with a failure. The message ends with what it printed last."""


@dataclass(frozen=True)
class Finished:
    seconds: float
    peak: int
    """Bytes resident: the kernel's exact peak for one process, or if more, the sampled sum over its tree."""
    output: str


def run(command: Sequence[str | Path], environment: Mapping[str, str] | None = None) -> Finished:
    """A child's peak starts at its parent's, so the caller must stay small."""
    variables = {**os.environ, "HF_HUB_OFFLINE": "1", **(environment or {})}
    ended, samples = threading.Event(), [0]
    with TemporaryFile("w+", errors="replace") as log:
        start = time.perf_counter()
        process = subprocess.Popen(command, cwd=ROOT, env=variables, stdout=log, stderr=log)
        threading.Thread(target=_sample, args=(process.pid, ended, samples), daemon=True).start()
        try:
            _, status, usage = os.wait4(process.pid, 0)
            process.returncode = os.waitstatus_to_exitcode(status)
        finally:
            ended.set()
            process.kill()
        seconds = time.perf_counter() - start
        log.seek(0)
        output = log.read()
    if process.returncode:
        raise ProcessError(f"{command[0]} ended with status {process.returncode}:\n{output[-3000:].strip()}")
    return Finished(seconds, max(usage.ru_maxrss * _RSS_UNIT, *samples), output)


def _sample(pid: int, ended: threading.Event, samples: list[int]) -> None:
    while not ended.wait(1):
        with suppress(psutil.Error):
            root = psutil.Process(pid)
            samples.append(sum(each.memory_info().rss for each in (root, *root.children(recursive=True))))
