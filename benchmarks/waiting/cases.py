"""Each case yields the rows of one table. Every measurement is a new process, as at a user's shell."""

import os
import shutil
import sys
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import median

from huggingface_hub import constants as hub
from PIL import Image

from benchmarks import processes
from benchmarks.long_videos import join_clips, repeat
from fsar.pipeline.datasets.class_folders import HMDB51
from fsar.pipeline.video.decode import duration
from fsar.pipeline.video.sampling import sample_video
from fsar.stores.listing import Source

CLIPS_A_CLASS, SHOTS = 12, 5
SCORING = """
import sys, time, fsar
for episodes in 1, 1, 10_000:  # the first call imports, and the second shows what embedding takes
    start = time.perf_counter()
    fsar.evaluate(None, sys.argv[1], method="fused", shots=(1, 5), episodes=episodes)
    print(time.perf_counter() - start)
"""

Rows = Iterator[dict[str, str]]


@dataclass(frozen=True)
class Version:
    """A checkout of fsar, with a folder for all that it writes."""

    checkout: Path
    folder: Path

    def run(self, *command: object) -> processes.Usage:
        env = {
            "PYTHONPATH": str(self.checkout),
            "XDG_CACHE_HOME": str(self.folder),
            "HF_HUB_CACHE": hub.HF_HUB_CACHE,
            "HF_HUB_OFFLINE": str(int(hub.HF_HUB_OFFLINE)),
        }
        return processes.run(*command, env=env, cwd=self.checkout)

    def fsar(self, *words: object) -> float:
        return self.run(*processes.FSAR, *words).seconds


@dataclass(frozen=True, kw_only=True)
class Cases:
    versions: dict[str, Version]
    """`Now`, and perhaps `Before`."""
    data: Path
    """HMDB51's class folders."""
    folder: Path
    minutes: int

    def clip(self) -> Rows:
        first = [each.fsar("predict", *self._lite, self._queries[0]) for each in self.versions.values()]
        yield self._row("predict of one clip, lite, with nothing cached but the downloads", first)
        self.versions["Now"].fsar("fit", *self._lite, "-o", model := self.folder / "lite.fsar")
        work = {"with kept examples": self._lite, "saved, or before with kept examples": [model]}
        for name, words in work.items():
            given = {"Now": words, "Before": self._lite}  # a classifier could not be saved in 0.1.0
            rounds = [
                [each.fsar("predict", *given[key], clip) for key, each in self.versions.items()]
                for clip in self._queries[1:6]
            ]
            yield self._row(f"predict of one clip, lite, {name}", map(median, zip(*rounds, strict=True)))

    def timeline(self) -> Rows:
        piece = join_clips(self._queries, self.folder / "minute.mp4", 60, (320, 240), 30)
        for each in self.versions.values():
            each.fsar("predict", *self._lite, self._queries[0])  # keeps the examples
        for seconds in 60, 240:
            video = repeat(piece, self.folder / "timeline.mp4", seconds)
            words = ["predict", *self._lite, "--window=2", "--stride=0.5", video]
            name = f"predict --window 2 --stride 0.5 of {duration(Source(str(video))):.0f} s, lite"
            yield self._row(name, [each.fsar(*words) for each in self.versions.values()])

    def scoring(self) -> Rows:
        runs = [each.run(sys.executable, "-c", SCORING, self._cache(each)) for each in self.versions.values()]
        times = [list(map(float, each.output.split()[-2:])) for each in runs]
        yield self._row("fused, 10,000 episodes at 1 and 5 shots", [whole - rest for rest, whole in times])

    def busy(self) -> Rows:
        for name in "train --steps 20", "eval", "predict":
            row = {"Beside one busy process a core": f"{name}"}
            for key, version in self.versions.items():
                cache, run = ["--cache", self._cache(version)], version.folder / "run"
                words = {
                    "eval": [*cache, "--method=fused"],
                    "predict": [*self._lite, *self._queries[:8]],
                }.get(name, [*cache, "--out", run])
                if name == "predict":
                    version.fsar(name, *self._lite, self._queries[0])  # keeps the examples
                idle = version.fsar(*name.split(), *words)
                shutil.rmtree(run, ignore_errors=True)
                with processes.busy_cores():
                    busy = version.fsar(*name.split(), *words)
                shutil.rmtree(run, ignore_errors=True)
                row[key] = f"{busy:.1f} s, {busy / idle:.1f}× its {idle:.1f} s"
            yield row

    def decoding(self) -> Rows:
        """The frames are tiny, so that any cost of finding them shows."""
        h264, vp8 = (
            join_clips(self._queries, self.folder / x, 12, (64, 48), 10) for x in ("a.mp4", "a.webm")
        )
        formats = {
            "MP4": lambda path, seconds: repeat(h264, path.with_suffix(".mp4"), seconds),
            "Fragmented MP4": lambda path, seconds: repeat(
                h264, path.with_suffix(".mp4"), seconds, movflags="frag_keyframe+empty_moov"
            ),
            "Live WebM": lambda path, seconds: repeat(vp8, path.with_suffix(".webm"), seconds, live="1"),
            "Bare H.264": lambda path, seconds: repeat(h264, path.with_suffix(".h264"), seconds),
            "A folder of frames": _frame_folder,
        }
        lengths = 6 * self.minutes, 60 * self.minutes
        for name, make in formats.items():
            short, long = (_reading_time(make(self.folder / f"{seconds}s", seconds)) for seconds in lengths)
            times = {f"{lengths[0]} s": f"{short:.2f} s", f"{lengths[1]} s": f"{long:.2f} s"}
            yield {"Reading": name, **times, "Ratio": f"{long / short:.1f}×"}

    def detect(self) -> Rows:
        now, model = self.versions["Now"], self.folder / "accurate.fsar"
        now.fsar("fit", "--support", self._examples, "-o", model)
        piece = join_clips(self._queries, self.folder / "piece.mp4", 20, (1920, 1080), 30)
        video = repeat(piece, self.folder / "long.mp4", 60 * self.minutes)
        usage, seconds = now.run(*processes.FSAR, "detect", model, video), duration(Source(str(video)))
        megabits = 8e-6 * video.stat().st_size / seconds
        yield {
            "detect, accurate": f"{seconds:.0f} s of 1080p H.264, {megabits:.1f} Mbit/s",
            "Time": f"{usage.seconds:.0f} s",
            "Memory": f"{usage.peak / 1e9:.1f} GB",
            "Real time / ours": f"{seconds / usage.seconds:.2f}×",
        }

    def _row(self, name: str, seconds: Iterable[float]) -> dict[str, str]:
        times = dict(zip(self.versions, seconds, strict=True))
        ratio = {"Before / now": f"{times['Before'] / times['Now']:.1f}×"} if "Before" in times else {}
        return {"Work": name} | {key: f"{each:.3g} s" for key, each in times.items()} | ratio

    def _clips(self, split: str) -> dict[str, list[Path]]:
        folders = [each for each in sorted(self.data.iterdir()) if HMDB51.split_of.get(each.name) == split]
        return {each.name: sorted(each.iterdir())[:CLIPS_A_CLASS] for each in folders[:5]}

    def _copy(self, name: str, splits: list[str], count: int) -> Path:
        for label, clips in (each for split in splits for each in self._clips(split).items()):
            (folder := self.folder / name / label).mkdir(parents=True, exist_ok=True)
            for clip in clips[:count]:
                shutil.copyfile(clip, folder / clip.name)
        return self.folder / name

    @cached_property
    def _examples(self) -> Path:
        return self._copy("examples", ["test"], SHOTS)

    @cached_property
    def _queries(self) -> list[Path]:
        """The classes in turn, since a recording shows one action after another."""
        classes = [clips[SHOTS:] for split in ("test", "val") for clips in self._clips(split).values()]
        return [clip for clips in zip(*classes, strict=False) for clip in clips]

    @property
    def _lite(self) -> list[object]:
        return ["--preset=lite", "--support", self._examples]

    def _cache(self, version: Version) -> Path:
        """Each version extracts its own cache, once."""
        if not (cache := version.folder / "cache").exists():
            data = self._copy("data", ["train", "val", "test"], CLIPS_A_CLASS)
            version.fsar(
                "extract", "hmdb51", "--preset=lite", "--allow-missing", "--data", data, "--cache", cache
            )
        return cache


def _frame_folder(folder: Path, seconds: int) -> Path:
    folder.mkdir()
    (folder / "fps.txt").write_text("10")
    Image.effect_noise((64, 48), 40).save(folder / "0.jpg")
    for number in range(1, 10 * seconds):
        os.link(folder / "0.jpg", folder / f"{number}.jpg")
    return folder


def _reading_time(video: Path) -> float:
    """Find the length and sample the frames, as a timeline does."""
    start, source = time.perf_counter(), Source(str(video))
    seconds = duration(source)
    ticks = sum(len(x.ticks) for x in sample_video(source, rate=10, progress=lambda: None))
    assert abs(ticks / 10 - seconds) < 1, f"{video} was not read to its end."
    return time.perf_counter() - start
