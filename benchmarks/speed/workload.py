"""The sizes and the clock that fsar and the peer share, and the entry point of each measuring process."""

import json
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from tempfile import mkdtemp

GPU = {"clips": 96, "queries": 6, "warm_up": 5, "steps": 20, "peer_repeats": 20, "class_videos": 129}
QUICK = {"tiny": True, "width": 384, "points": 16, "clip_frames": 24, "class_videos": 2, "episodes": 50}


@dataclass(frozen=True, kw_only=True)
class Workload:
    """The defaults are those of a full run on a CPU."""

    scratch: str
    device: str
    tiny: bool = False  # shrinks DINOv2 and CLIP, but not CoTracker
    width: int = 768
    points: int = 256
    clips: int = 1
    clip_frames: int = 90  # at 30 frames a second
    queries: int = 1  # for each class of a 5-way 1-shot training episode
    warm_up: int = 0  # untimed steps after the first, which is never timed
    steps: int = 2
    peer_repeats: int = 1  # the peer's timed steps, and its timed episodes
    class_videos: int = 13  # in each class of the generated cache, which has 10 test classes
    episodes: int = 10_000

    def new_folder(self) -> Path:
        return Path(mkdtemp(dir=self.scratch))

    def now(self) -> float:
        """The time, after the GPU has finished its queued work."""
        if self.device == "cuda":
            import_module("torch").cuda.synchronize()
        return time.perf_counter()

    def time(self, work: Callable[[], object], best_of: int = 1) -> float:
        seconds = []
        for _ in range(best_of):
            start = self.now()
            work()
            seconds.append(self.now() - start)
        return min(seconds)


def call(function: str, request: str, result_file: str) -> None:
    """Call MODULE.FUNCTION with the workload and the arguments in `request`, and write its result as JSON."""
    (module, name), (sizes, *arguments) = function.split("."), json.loads(request)
    result = getattr(import_module(f"benchmarks.speed.{module}"), name)(Workload(**sizes), *arguments)
    Path(result_file).write_text(json.dumps(result, default=str))


if __name__ == "__main__":
    call(*sys.argv[1:])
