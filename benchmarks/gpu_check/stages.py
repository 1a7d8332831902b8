"""The stages of the check in order, and those of them that run fsar's commands."""

import io
import platform
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from functools import cache, partial
from importlib.metadata import version
from typing import Any
from unittest.mock import patch

import pytest
import torch

from benchmarks.gpu_check import models
from benchmarks.gpu_check.runner import Measurement, Stages
from benchmarks.processes import PROJECT
from benchmarks.speed import inputs, ours
from benchmarks.speed.workload import QUICK, Workload
from fsar.cli import main
from fsar.hardware import keep_freed_memory, pick_device
from fsar.pipeline.encoders.clip import ClipEncoder
from fsar.pipeline.encoders.dino import DinoEncoder
from fsar.train.heads import METHODS

GPU_SIZES = {"clips": 35, "queries": 6, "warm_up": 3, "steps": 10}
CPU_SIZES = QUICK | {"width": 64, "clips": 10, "steps": 1}
CLASSES = 5
LIBRARIES = ("fsar", "torch", "torchvision", "transformers", "open_clip_torch", "av")


def stages(scratch: str, device: str) -> Stages:
    """The most telling come first, and compiling last, since it may use all the time that is left."""
    keep_freed_memory()  # as the commands do
    device = pick_device(device).type
    load = Workload(scratch=scratch, device=device, **GPU_SIZES if device == "cuda" else CPU_SIZES)
    precisions = ["float32", "tf32", "bfloat16"]
    if device == "cuda" and models.default_precision(load) == "float32":  # a card from before Ampere
        precisions = precisions[:1]
    tracker = "CoTracker" if models.has_cotracker(load) else "Miniature of CoTracker"
    table = {
        "Machine": [machine],
        **{f"Peak rate, {each}": [peak, each] for each in precisions},
        "DINOv2": [models.encoder, "paper", "appearance"],
        "CLIP": [models.encoder, "paper", "clip"],
        "SigLIP 2": [models.encoder, "siglip", "clip"],
        "Miniature of V-JEPA 2": [models.encoder, "video", "video"],
        tracker: [models.tracker_against_cpu],
        **{f"{tracker}, {each}": [models.tracker_speed, each] for each in precisions},
        **{f"Head {name}": [models.head, name] for name in METHODS},
        "GPU tests": [gpu_tests],
        "extract, a clip": [extract],
        "train trokens, a step": [train_trokens],
        "eval trokens": [evaluate],
        "train fused": [train_fused],
        "detect": [detect],
        f"{tracker}, {precisions[-1]}, torch.compile": [models.tracker_speed, precisions[-1], True],
    }
    return {name: partial(function, load, *arguments) for name, (function, *arguments) in table.items()}


def machine(load: Workload) -> Measurement:
    name = "NO GPU IS USED, and all sizes are tiny"
    if load.device == "cuda":
        card = torch.cuda.get_device_properties(torch.cuda.current_device())
        name = (
            f"{card.name}, {card.total_memory / 1e9:.0f} GB, compute capability {card.major}.{card.minor}, "
            f"CUDA {torch.version.cuda}, cuDNN {torch.backends.cudnn.version()}"
        )
    system = f"{torch.get_num_threads()} CPU threads, {platform.system()} {platform.machine()}"
    versions = ", ".join(f"{each} {version(each)}" for each in LIBRARIES)
    return Measurement(f"{name}; {system}; Python {platform.python_version()}, {versions}")


def peak(load: Workload, precision: str) -> Measurement:
    return Measurement(f"{models.peak_rate(load, precision) / 1e12:.3g} TFLOP/s in a large matrix product")


def gpu_tests(load: Workload) -> Measurement:
    files = [file for file in PROJECT.glob("tests/**/test_*.py") if "mark.gpu" in file.read_text("utf-8")]
    flags = ["-q", "-m", "gpu", "--tb=short", "-p", "no:cacheprovider", "--basetemp", load.new_folder()]
    with redirect_stdout(io.StringIO()) as printed:
        status = pytest.main([*map(str, flags + sorted(files))])
    output = printed.getvalue().strip()
    return Measurement(output if status else output.splitlines()[-1], failed=bool(status))


def _flags(load: Workload, preset: str) -> list[str]:
    settings = {"preset": preset, "device": load.device, **models.preset_models(load, preset)}
    return [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]


def _fsar(load: Workload, *words: object) -> float:
    return load.time(partial(main, [*map(str, words)], standalone_mode=False))


@contextmanager
def _encoder_floors(load: Workload, preset: str) -> Iterator[list[float]]:
    """Collect the floor of each batch that DINOv2 and CLIP encode in the block."""
    floors: list[float] = []

    def counting(encode: Any, floor: float) -> Any:
        def counted(encoder: Any, videos: torch.Tensor) -> Any:
            floors.append(floor * videos.shape[:2].numel())
            return encode(encoder, videos)

        return counted

    with ExitStack() as patches:
        for kind, each in ("appearance", DinoEncoder), ("clip", ClipEncoder):
            counted = counting(each.encode, models.frame_floor(load, preset, kind))
            patches.enter_context(patch.object(each, "encode", counted))
        yield floors


@cache
def _clips(load: Workload) -> str:
    return str(inputs.clips(load, load.clips, CLASSES))


def _cache(load: Workload) -> str:
    """What `extract` wrote. It has a fixed place, so that it outlives a process that crashes."""
    return f"{load.scratch}/cache"


def extract(load: Workload) -> Measurement:
    tracker, floor = "flow", 0.0
    flags = [*_flags(load, "paper"), "--no-ray"]
    if models.has_cotracker(load):
        tracker, floor = "cotracker", models.tracker_flops(load) / models.peak_rate(load, "float32")
        flags += ["--tracker-weights", str(models.tracker_weights(load))]
    with _encoder_floors(load, "paper") as floors:
        found = ours.extract(load, _clips(load), [*flags, "--tracker", tracker], "train", _cache(load))
    return Measurement(
        f"The mean of {found['clips']} clips of {load.clip_frames / inputs.FPS:g} s: paper, {tracker}",
        found["seconds"],
        floor + sum(floors) / found["clips"],
        failed=found["clips"] != load.clips,
    )


@cache
def _step(load: Workload) -> dict[str, Any]:
    return ours.step(load, _cache(load), models.default_precision(load))


def train_trokens(load: Workload) -> Measurement:
    step, precision = _step(load), models.default_precision(load)
    result = f"{CLASSES * (1 + load.queries)} videos in {precision}"
    return Measurement(result, step["seconds"], step["flops"] / models.peak_rate(load, precision))


def evaluate(load: Workload) -> Measurement:
    found = ours.evaluation(load, _cache(load), _step(load)["run"], "train")
    result = f"{load.episodes:,} episodes. Embedding {found['videos']} videos took {found['embedding']:.3g} s"
    floor = found["flops"] / models.peak_rate(load, models.default_precision(load))
    return Measurement(result, found["seconds"], floor)


def train_fused(load: Workload) -> Measurement:
    flags = ["--method", "fused", "--steps", load.steps, "--device", load.device, "--cache", _cache(load)]
    seconds = _fsar(load, "train", *flags, "--out", load.new_folder() / "run")
    return Measurement(f"The whole command, with --steps {load.steps}", seconds)


def detect(load: Workload) -> Measurement:
    length, height = (4, 180) if load.tiny else (60, 1080)
    video, model = inputs.long_video(load, length, height), load.new_folder() / "model.fsar"
    flags = _flags(load, "lite")
    fit = _fsar(load, "fit", "--support", inputs.clips(load, 6, 2), "-o", model, *flags)
    places = [flag for flag in flags if flag.startswith(("--device", "--dino", "--clip"))]
    with _encoder_floors(load, "lite") as floors:
        seconds = _fsar(load, "detect", model, video, *places)
    result = f"{length} s of {height}p with lite, including the loading of its models. fit took {fit:.3g} s"
    return Measurement(result, seconds, sum(floors))
