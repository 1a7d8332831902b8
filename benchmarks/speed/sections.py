"""The benchmark's tables. Each section yields its rows, and makes each measurement in a new process."""

import json
import os
import sys
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from benchmarks import processes
from benchmarks.speed.workload import Workload

TEST_VIDEOS = 1292  # HMDB51's
TUNED = {"MALLOC_MMAP_THRESHOLD_": str(2**40), "MALLOC_TRIM_THRESHOLD_": str(2**40), "MALLOC_MMAP_MAX_": "0"}
"""With these variables glibc keeps freed memory, as it does in fsar's commands."""

Rows = Iterator[dict[str, str]]


@dataclass(kw_only=True)
class Benchmark:
    load: Workload
    precision: str = "float32"  # the default on this hardware
    peer: Path | None
    peer_python: Path | None
    peer_path: Path | None
    video: Path | None
    data: Path | None
    tuned: bool
    _results: dict[tuple[str, str, bool], Any] = field(default_factory=dict)

    def call(self, function: str, *arguments: object, tuned: bool = False) -> Any:
        """Call MODULE.FUNCTION in a new process, once. A timing also gets that process's `peak` memory."""
        request = json.dumps([asdict(self.load), *arguments], default=str)
        if (key := (function, request, tuned)) not in self._results:
            python, env = sys.executable, dict(TUNED) if tuned else {}
            file = self.load.new_folder() / "result.json"
            if function.startswith("peer."):
                python, env["PYTHONDONTWRITEBYTECODE"] = str(self.peer_python or python), "1"
                folders = [self.peer_path, os.environ.get("PYTHONPATH")]
                env["PYTHONPATH"] = os.pathsep.join(str(each) for each in folders if each)
            usage = processes.run(python, "-m", "benchmarks.speed.workload", function, request, file, env=env)
            result = json.loads(file.read_text())
            is_timing = isinstance(result, dict) and "seconds" in result
            self._results[key] = result | {"peak": usage.peak} if is_timing else result
        return self._results[key]

    def extract(self) -> Rows:
        if not find_spec("cotracker"):
            yield {"Work": "Skipped: it needs the cotracker package (pip install '.[cotracker]')"}
            return
        data = self.call("inputs.clips", self.load.clips, 1, self.video)
        weights = self.call("inputs.cotracker")
        peers = self._peers("peer.extract", data, weights)
        for precision in ("float32", "bfloat16"):
            flags = [*self._flags("paper"), "--tracker-weights", weights, "--tracker-precision", precision]
            yield _row(f"A clip, tracker in {precision}", self.call("ours.extract", data, flags), peers)
        if peer := peers.get("Peer"):
            ours = self.call("ours.parity", peer["recording"], weights)
            frames = "the same frames" if ours["same_frames"] else "OTHER FRAMES"
            note = f"We decode {frames}, and the tracks differ by at most {ours['distance']:.2g} px"
            name = f"The tracker alone, on the peer's {peer['points']} points, float32"
            yield _row(name, ours, peers, "tracker") | {"Note": note}

    def step(self) -> Rows:
        for precision, ours in self._steps().items():
            name = f"A trokens step, {5 * (1 + self.load.queries)} videos, {precision}"
            yield _row(name, ours, self._peers("peer.step_and_episode"))

    def eval(self) -> Rows:
        ours, episodes = self._evaluation(), self.load.episodes
        seconds = ours["seconds"] + ours["embedding"] * (TEST_VIDEOS / ours["videos"] - 1)
        peers = self._peers("peer.step_and_episode")
        peers = {name: peer | {"seconds": episodes * peer["episode"]} for name, peer in peers.items()}
        name = f"{episodes:,} test episodes on {TEST_VIDEOS:,} videos, extrapolated"
        yield _row(name, ours | {"seconds": seconds}, peers)

    def lite(self) -> Rows:
        data = self.data or self.call("inputs.clips", 4 if self.load.tiny else 96, 1)
        ours = self.call("ours.extract", data, self._flags("lite"))
        yield _row(f"A clip with lite, the mean of {ours['clips']}", ours, {})

    def floors(self) -> Rows:
        weights, test = find_spec("cotracker") and self.call("inputs.cotracker"), self._evaluation()
        for name, precision, seconds, flops in [
            *self.call("ours.stages", self.call("inputs.models", "paper"), weights),
            *(("trokens step", key, step["seconds"], step["flops"]) for key, step in self._steps().items()),
            (f"Embedding {test['videos']} videos", self.precision, test["embedding"], test["flops"]),
        ]:
            floor = flops / self.call("ours.matmul_rate", precision)
            times = {"Ours": _cost(seconds), "Floor": _cost(floor), "Ratio": f"{seconds / floor:.1f}×"}
            yield {"Stage": f"{name}, {precision}", "GFLOP": f"{flops / 1e9:,.1f}", **times}

    def commands(self) -> Rows:
        for given, commands in self._commands():
            for name, *words in commands:
                usage = processes.run(*processes.FSAR, *name.split(), *words)
                yield {"Command": f"fsar {name}", "Input": given, "Ours": _cost(usage.seconds, usage.peak)}

    def _commands(self) -> Iterator[tuple[str, list[list[Any]]]]:
        """Each input, and the commands that run on it."""
        out, device, lite = self.load.new_folder(), ["--device", self.load.device], self._flags("lite")
        seconds, height, classes = (20, 180, 20) if self.load.tiny else (600, 1080, 200)
        data, cache, run = Path(self.call("inputs.clips", 24, 6)), out / "cache", out / "run"
        extract = ["extract", "folder", "--data", data, "--as-split", "train", "--cache", cache, *lite]
        predict = [run, "--support", self.call("inputs.clips", 10, 5), *device]
        yield "24 short clips", [
            ["--help"],
            extract,
            ["train --steps 10", "--cache", cache, "--out", run, *device],
            ["eval --shots 1", run, "--cache", cache, "--split", "train", *device],
            ["predict", *predict, data / "action 0/0.avi"],
            ["show", cache, "action 0/0", "-o", out / "clip.gif"],
            ["verify", cache],
            ["export", cache, out / "small.h5"],
        ]  # fmt: skip
        yield "the same again", [extract, ["predict", *predict, data / "action 0/0.avi"]]
        video, cache = Path(self.call("inputs.long_video", seconds, height)), out / "long"
        yield f"{seconds} s of {height}p H.264", [
            ["extract", "folder", "--data", video.parents[1], "--as-split", "test", "--cache", cache, *lite],
            ["show", cache, "action/long", "-o", out / "long.mp4"],
            ["predict --window 10", *predict, video],
        ]  # fmt: skip
        width, points = (32, 16) if self.load.tiny else (384, 64)
        cache, run = self.call("inputs.cache", classes, 11, width, points), out / "many"
        yield f"{classes} test classes of 11 clips", [
            ["info --stats", cache],
            ["verify", cache],
            ["train --steps 10", "--cache", cache, "--out", run, *device],
            ["eval --ways 20 --shots 10", run, "--cache", cache, "--episodes", self.load.episodes, *device],
            ["report", run],
            ["export", cache, out / "many.h5"],
            ["import", out / "many.h5", out / "imported"],
        ]  # fmt: skip

    def _flags(self, preset: str) -> list[str]:
        settings = {"preset": preset, "device": self.load.device, **self.call("inputs.models", preset)}
        return ["--no-ray", *(f"--{name.replace('_', '-')}={value}" for name, value in settings.items())]

    def _cache(self) -> Any:
        return self.call("inputs.cache", 10, self.load.class_videos, self.load.width, self.load.points)

    def _steps(self) -> dict[str, Any]:
        return {each: self.call("ours.step", self._cache(), each) for each in (self.precision, "float32")}

    def _evaluation(self) -> Any:
        run = self.call("ours.step", self._cache(), self.precision)["run"]
        return self.call("ours.evaluation", self._cache(), run)

    def _peers(self, function: str, *arguments: object) -> dict[str, Any]:
        """The peer's results as released and, on a CPU, with its allocator tuned."""
        if not self.peer:
            return {}
        dino = self.call("inputs.models", "paper")["dino"]
        call = partial(self.call, function, self.peer, dino, *arguments)
        also_tuned = self.tuned and self.load.device == "cpu"
        return {"Peer": call()} | ({"Tuned peer": call(tuned=True)} if also_tuned else {})


def _row(name: str, ours: dict[str, Any], peers: dict[str, Any], key: str = "seconds") -> dict[str, str]:
    row = {"Work": name, "Ours": _cost(ours["seconds"], ours["peak"])}
    for column, peer in peers.items():
        row[column] = _cost(peer[key], peer["peak"])
        row[f"{column} / ours"] = f"{peer[key] / ours['seconds']:,.1f}×"
    return row


def _cost(seconds: float, peak: int = 0) -> str:
    time = f"{seconds:.3g} s" if seconds < 100 else f"{seconds:,.0f} s"
    return f"{time}, {peak / 1e9:.1f} GB" if peak else time
