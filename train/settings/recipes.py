"""The papers' training recipes for each benchmark, as settings."""

from typing import Any

from fsar.errors import UsageError
from fsar.train.settings.parsing import check_name


def _trokens(epoch: int) -> dict[str, Any]:
    """The released recipe: 50 epochs of `epoch` episodes, 5 to warm up, a tenth of the rate at 20 and 40."""
    return {
        "steps": 50 * epoch,
        "ways": 5,
        "queries": 6,
        "optimizer": "adamw",
        "rate": 1e-4,
        "weight_decay": 0.5,
        "decay_biases": True,
        "warmup": 5 / 50,
        "warmup_start": 1e-6 / 1e-4,
        "schedule": "steps",
        "milestones": (20 / 50, 40 / 50),
        "rate_epochs": 50,
        "max_grad_norm": None,
        "validations": 50,
    }


def _clip_fsar(
    weight: float,
    first_rate: float,
    rate: float,
    warmup: int,
    iterations: int,
    drops: tuple[int, int] = (2, 3),
) -> dict[str, Any]:
    """The released recipe. Its iteration is one episode on each of four GPUs, and four make an update."""
    return {
        "steps": iterations // 4,
        "batch": 16,
        "ways": 5,
        "queries": 5,
        "optimizer": "adam",
        "tune_clip": True,
        "text_loss": weight,
        "rate": rate,
        "clip_rate": rate,
        "weight_decay": 5e-5,
        "warmup": warmup / iterations,
        "warmup_start": first_rate / rate,
        "schedule": "steps",
        "milestones": tuple(drop * warmup / iterations for drop in drops),
        "max_grad_norm": None,
        "validations": 20,
    }


_TROKENS = {
    "hmdb51": _trokens(200),
    "ucf101": _trokens(100),
    "kinetics": _trokens(100),
    "ssv2-small": _trokens(400),
    "ssv2": _trokens(1000),
    "finegym": _trokens(200),
}
_CLIP_FSAR = {
    "hmdb51": _clip_fsar(1.2, 1e-6, 1e-5, 700, 5_000),
    "ucf101": _clip_fsar(1.5, 1e-7, 2e-6, 600, 3_000),
    "kinetics": _clip_fsar(1.5, 5e-6, 1e-5, 250, 5_000, drops=(3, 5)) | {"weight_decay": 5e-4},
    "ssv2-small": _clip_fsar(3.0, 2e-5, 5e-5, 2_000, 30_000),
    "ssv2": _clip_fsar(3.0, 1e-5, 5e-5, 4_000, 30_000),
}
# MVP-Shot gives no recipe beyond Adam with steps. It builds on CLIP-FSAR, but has the episode's loss alone.
_MVP_SHOT = {benchmark: values | {"text_loss": 0.0} for benchmark, values in _CLIP_FSAR.items()}

_PAPERS = {"trokens": _TROKENS, "tats": _TROKENS, "clip-fsar": _CLIP_FSAR, "mvp-shot": _MVP_SHOT}
RECIPES = {
    f"{method}/{benchmark}": {"method": method, **values}
    for method, benchmarks in _PAPERS.items()
    for benchmark, values in benchmarks.items()
}


def recipe_named(name: str, method: str | None) -> dict[str, Any]:
    """The settings of `METHOD/BENCHMARK`, or of `BENCHMARK` for the method that is being trained."""
    if name in _TROKENS:
        if method not in _PAPERS:
            raise UsageError(
                f"Say whose recipe for {name} to use, such as --recipe trokens/{name}, or give a --method "
                f"that has one: {', '.join(_PAPERS)}."
            )
        name = f"{method}/{name}"
    check_name(name, RECIPES, "a recipe")
    return RECIPES[name]
