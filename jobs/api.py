"""The parts of the Python interface that have no function of their own elsewhere."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any, TypeVar

from fsar.jobs.extract import run as job
from fsar.jobs.extract.flags import prepare
from fsar.pipeline.encoders import ENCODERS
from fsar.pipeline.settings import FeatureSettings
from fsar.pipeline.trackers import TRACKERS, Tracker
from fsar.plugins import registering
from fsar.train.settings.parsing import check_name

_Class = TypeVar("_Class", bound=type)


def extract(
    dataset: str,
    data: str | Path,
    cache: str | Path,
    *,
    preset: str = "paper",
    splits: str | Path | None = None,
    as_split: str | None = None,
    column: str | Collection[str] | Mapping[str, str] = (),
    seed: int = 0,
    allow_missing: bool = False,
    variant: str | None = None,
    redo: str | Collection[str] = (),
    timeout: float = job.ExtractOptions.timeout,
    device: str | None = None,
    workers: int | None = None,
    gpus_per_worker: float | None = None,
    cpus_per_worker: float | None = None,
    ray: bool | None = None,
    **features: Any,
) -> job.Extraction:
    """`fsar extract`: extract the videos of `data` that `cache` does not hold yet.

    Each keyword is the flag of that name; `features` are fields of `FeatureSettings`, such as `points=32`.
    `column` is `"start=onset"`, a list of such, or `{"start": "onset"}`.
    """
    for key in features:
        check_name(key, (field.name for field in fields(FeatureSettings)), "a feature setting")
    if isinstance(column, Mapping):
        column = [f"{field}={heading}" for field, heading in column.items()]
    flags = features | {
        "splits": None if splits is None else Path(splits).expanduser(),
        "as_split": as_split,
        "column": [column] if isinstance(column, str) else list(column),
        "seed": seed,
        "allow_missing": allow_missing,
        "variant": variant,
        "redo": [redo] if isinstance(redo, str) else redo,
        "timeout": timeout,
        "device": device,
        "workers": workers,
        "gpus_per_worker": gpus_per_worker,
        "cpus_per_worker": cpus_per_worker,
        "ray": ray,
    }
    listing, settings, options = prepare(dataset, Path(data).expanduser(), cache, preset, flags)
    return job.extract(listing, cache, settings, options)


def register_head(name: str) -> Callable[[_Class], _Class]:
    """A class decorator that lets `method=NAME` choose a `Head` of your own, in this process."""
    from fsar.train.heads import METHODS
    from fsar.train.heads.base import Head
    from fsar.train.settings.methods import check_head

    return registering(name, METHODS, Head, check_head)


def register_encoder(name: str) -> Callable[[_Class], _Class]:
    """A class decorator that lets `encoder=NAME` add an `Encoder` of your own to an extraction."""
    from fsar.pipeline.encoders.base import Encoder

    return registering(name, ENCODERS, Encoder)


def register_tracker(name: str) -> Callable[[_Class], _Class]:
    """A class decorator that lets `tracker=NAME` choose a `Tracker` of your own."""
    return registering(name, TRACKERS, Tracker)
