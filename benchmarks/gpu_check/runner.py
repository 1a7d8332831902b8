"""Run stages in a child process, so that one that fails, crashes or hangs does not stop the others.

One child serves many stages, since the imports take seconds. It is replaced when it dies or is too slow.
"""

import multiprocessing
import os
import pkgutil
import resource
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from multiprocessing.connection import Connection
from pathlib import Path
from time import monotonic, perf_counter

import psutil

STAGE_SECONDS = 180.0


@dataclass(frozen=True)
class Measurement:
    result: str
    seconds: float | None = None
    """The time of the work that is measured. None stands for the whole stage."""
    floor: float = 0
    """The seconds that this work would take at the peak rate."""
    failed: bool = False


@dataclass(frozen=True)
class Outcome:
    result: str
    failed: bool
    time: str = ""
    share: str = ""
    memory: str = ""


Stages = dict[str, Callable[[], Measurement]]


def run_stages(stages: str, scratch: str, device: str, seconds: float) -> Iterator[tuple[str, Outcome]]:
    """Yield each stage's name and outcome. `stages` names a function from a folder and device to `Stages`."""
    deadline, done, context = monotonic() + seconds, 0, multiprocessing.get_context("spawn")
    log, names = Path(scratch, "log"), None
    while names is None or done < len(names):
        ours, theirs = context.Pipe()
        child = context.Process(target=_serve, args=(theirs, stages, scratch, device, done))
        child.start()
        theirs.close()
        try:
            names = _receive(ours, deadline)
            while done < len(names) and (outcome := _receive(ours, deadline)):
                yield names[done], outcome
                done += 1
        except (EOFError, TimeoutError) as error:
            ending = "It ran out of time." if isinstance(error, TimeoutError) else "Its process ended."
            output = log.read_text("utf-8", "replace") if log.exists() else ""
            yield names[done] if names else "Start", Outcome(f"{output}\n{ending}", failed=True)
            done += 1
            if names is None or monotonic() >= deadline:
                break
        finally:
            with suppress(psutil.NoSuchProcess):
                for process in psutil.Process(child.pid).children(recursive=True):
                    process.kill()
            child.kill()
            child.join()
    for name in (names or [])[done:]:
        yield name, Outcome("No time was left for it. Give more with --minutes.", failed=True)


def _receive(connection: Connection, deadline: float):
    if not connection.poll(max(min(deadline - monotonic(), STAGE_SECONDS), 0)):
        raise TimeoutError
    return connection.recv()


def _serve(connection: Connection, name: str, scratch: str, device: str, first: int) -> None:
    """Send the stages' names, then each outcome from `first` on. Send None to ask for a new process."""
    log = os.open(Path(scratch, "log"), os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_TRUNC)
    for stream in sys.stdout, sys.stderr:
        os.dup2(log, stream.fileno())
    # Nothing is downloaded, and the user's caches are neither used nor filled.
    os.environ |= {"HF_HUB_OFFLINE": "1", "XDG_CACHE_HOME": scratch, "TORCHINDUCTOR_CACHE_DIR": scratch}
    stages: Stages = pkgutil.resolve_name(name)(scratch, device)
    connection.send(list(stages))
    for stage in islice(stages.values(), first, None):
        os.ftruncate(log, 0)
        try:
            connection.send(_measure(stage))
        except Exception:  # noqa: BLE001  (any failure belongs in the report)
            connection.send(Outcome(traceback.format_exc(), failed=True))
            if not _gpu_works():
                connection.send(None)
                return


def _measure(stage: Callable[[], Measurement]) -> Outcome:
    import torch

    from fsar.hardware import release_memory

    if torch.cuda.is_initialized():
        release_memory()
        torch.cuda.reset_peak_memory_stats()
    start = perf_counter()
    found = stage()
    seconds = perf_counter() - start if found.seconds is None else found.seconds
    if torch.cuda.is_initialized():
        peak = torch.cuda.max_memory_allocated()
    else:
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    share = f"{found.floor / seconds:.1%}" if found.floor else ""
    return Outcome(found.result, found.failed, f"{seconds:.3g} s", share, f"{peak / 1e9:.2f} GB")


def _gpu_works() -> bool:
    """After some CUDA errors, every later call in the same process fails too."""
    import torch

    try:
        if torch.cuda.is_initialized():
            torch.zeros(1, device="cuda").cpu()
    except RuntimeError:
        return False
    return True
