"""What the sections share: the options, the generated inputs, and measurements that several of them use."""

import json
import sys
from dataclasses import asdict, dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from benchmarks.speed import processes
from benchmarks.speed.rows import Row, cost, figure
from benchmarks.speed.sizes import Sizes

TUNED = {"MALLOC_MMAP_THRESHOLD_": str(2**40), "MALLOC_TRIM_THRESHOLD_": str(2**40), "MALLOC_MMAP_MAX_": "0"}
"""glibc then keeps freed memory, in place of mapping each large tensor anew. Older ones ignore so high a
threshold, hence the last."""

Measured = dict[str, Any]


@dataclass(kw_only=True)
class Bench:
    work: Path
    sizes: Sizes
    device: str
    peer: Path | None = None
    peer_python: Path | None = None
    peer_path: Path | None = None
    video: Path | None = None
    data: Path | None = None
    tuned: bool = True
    _done: dict[str, Measured] = field(default_factory=dict)

    @property
    def on_gpu(self) -> bool:
        return self.device.startswith("cuda")

    @property
    def has_cotracker(self) -> bool:
        return find_spec("cotracker") is not None

    def side(self, function: str, *, tuned: bool = False, **arguments: Any) -> Measured:
        """Call `module.function` of `sides` in a new process, once for the same arguments.

        To what it returns are added the `whole` process's seconds and its `peak` memory.
        """
        common = {"work": self.work, "device": self.device, "sizes": asdict(self.sizes)}
        request = json.dumps({"function": function, "arguments": arguments, **common}, default=str)
        key = f"{request} {tuned}"
        if key not in self._done:
            python, environment = Path(sys.executable), dict(TUNED) if tuned else {}
            if function.startswith("peer."):
                python = self.peer_python or python
                environment["PYTHONDONTWRITEBYTECODE"] = "1"  # the checkout stays as it is
                environment |= {"PYTHONPATH": str(self.peer_path)} if self.peer_path else {}
            answer = self.work / f"answer-{len(self._done)}.json"
            ended = processes.run([python, "-m", "benchmarks.speed.sides", request, answer], environment)
            self._done[key] = json.loads(answer.read_text()) | {"whole": ended.seconds, "peak": ended.peak}
        return self._done[key]

    def baseline(self, function: str, *, tuned: bool = False, **arguments: Any) -> Measured:
        """The peer's side of a comparison, or without its checkout the plain loop's."""
        if self.peer:
            return self.side(f"peer.{function}", tuned=tuned, checkout=self.peer, **arguments)
        return self.side(f"plain.{function}", tuned=tuned, **arguments)

    def allocators(self) -> dict[str, bool]:
        """Each way to run the baseline: what it adds to a row's name, and whether it is `tuned`."""
        return {"": False} | (
            {"; baseline's allocator tuned": True} if self.tuned and not self.on_gpu else {}
        )

    def models(self, preset: str) -> dict[str, Any]:
        """The feature settings of a preset with random weights."""
        return dict(self.side("inputs.models", preset=preset)["settings"])

    def flags(self, preset: str) -> list[str]:
        """The same for `fsar extract`."""
        settings = {"preset": preset, "device": self.device, **self.models(preset)}
        words = [(f"--{name.replace('_', '-')}", str(value)) for name, value in settings.items()]
        return ["--no-ray", *(word for pair in words for word in pair)]

    def paper_cache(self) -> str:
        """Generated features of the `paper` preset's shapes, with HMDB51's number of test videos."""
        splits = {"train": (5, 70), "val": (5, 10), "test": (10, self.sizes.test_videos)}
        width, points = self.sizes.width, self.sizes.points
        return str(
            self.side("caches.write", name="paper", splits=splits, width=width, points=points)["cache"]
        )

    def floor(self, name: str, seconds: float, flops: float, precision: str) -> Row:
        """A stage's time over that of its matrix products at the machine's best rate."""
        rate = self.side("floors.rates")[precision]
        return Row(
            table="floors",
            name=f"{name}, {precision}",
            ours=cost(seconds),
            other=cost(flops / rate),
            value=seconds * rate / flops,
            unit="×",
            note=f"{figure(flops / 1e9)} GFLOP at {figure(rate / 1e9)} GFLOP/s",
        )
