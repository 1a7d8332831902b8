"""What every side is told, and the clock that all of them use."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from tempfile import mkdtemp

from benchmarks.speed.sizes import Sizes


@dataclass(frozen=True)
class Setting:
    work: Path
    device: str
    sizes: Sizes

    def folder(self) -> Path:
        """A new, empty one."""
        return Path(mkdtemp(dir=self.work))

    def now(self) -> float:
        """The time once the device has done all that it was given."""
        if self.device == "cuda":
            import torch

            torch.cuda.synchronize()
        return time.perf_counter()

    def seconds(self, work: Callable[[], object]) -> float:
        start = self.now()
        work()
        return self.now() - start

    def best(self, work: Callable[[], object], times: int = 3) -> float:
        return min(self.seconds(work) for _ in range(times))

    def each(self, repeat: Callable[[int], object]) -> float:
        """The seconds of one step or episode, given a function that makes any number of them."""
        if self.sizes.warm_up:
            repeat(self.sizes.warm_up)
        return self.seconds(lambda: repeat(self.sizes.timed)) / self.sizes.timed
