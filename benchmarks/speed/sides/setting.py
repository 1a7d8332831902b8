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

    def each(self, repeat: Callable[[int], object], count: int | None = None) -> float:
        """The mean seconds of `count` steps or episodes, given a function that makes any number of them."""
        count = count or self.sizes.timed
        if self.sizes.warm_up:
            repeat(self.sizes.warm_up)
        return self.seconds(lambda: repeat(count)) / count

    def episode_and_step(
        self, episodes: Callable[[int], object], steps: Callable[[int], object]
    ) -> dict[str, float]:
        """A baseline's seconds. The episodes go first and warm it up, as validation does our side."""
        return {
            "episode": self.each(episodes, self.sizes.baseline_episodes),
            "first": self.seconds(lambda: steps(1)),
            "step": self.each(steps),
        }
