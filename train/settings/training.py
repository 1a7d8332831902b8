"""The settings of training, which are the same for every head."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated, Literal

from fsar.settings import CheckedSettings, Range
from fsar.train.data.layer_choice import LayerChoice
from fsar.train.machine import MachineSettings
from fsar.train.settings.parsing import field_names


@dataclass(frozen=True, kw_only=True)
class TrainSettings(CheckedSettings):
    """How a head is trained. None is worked out from the data (see `fit/plan.py`)."""

    seed: Annotated[int, Range(0)] = 0
    steps: Annotated[int | None, Range(0)] = None
    """Updates of the weights. Without this or `passes`, training goes on while validation improves."""
    passes: Annotated[float | None, Range(0, 1_000_000)] = None
    """How often each training clip is seen, where `steps` is not given."""
    train_clips: Annotated[int | None, Range(1)] = None
    """Train on at most this many clips, spread evenly over the classes. The seed chooses them."""
    ways: Annotated[int | None, Range(2)] = None
    shots: Annotated[int, Range(1)] = 1
    queries: Annotated[int | None, Range(1)] = None
    """Queries of each class in a training episode."""
    batch: Annotated[int, Range(1)] = 1
    """Episodes in an update."""
    optimizer: Literal["adamw", "adam"] = "adamw"
    rate: Annotated[float, Range(0)] = 3e-4
    """The learning rate. It can also be given as `lr`."""
    clip_rate: Annotated[float, Range(0)] = 1e-5
    """The learning rate of CLIP's own blocks, where they are tuned. It can also be given as `clip_lr`."""
    weight_decay: Annotated[float, Range(0)] = 0.05
    decay_biases: bool = False
    """Biases and norms decay too, as in Trokens' code. A class token never does."""
    warmup: Annotated[float, Range(0, 1)] = 0.1
    """The fraction of the steps over which the learning rate rises from `warmup_start` times its value."""
    warmup_start: Annotated[float, Range(0, 1)] = 0.01
    schedule: Literal["cosine", "steps"] = "cosine"
    milestones: tuple[float, ...] = (0.4, 0.8)
    """The fractions of the steps at which the schedule `steps` divides the learning rate by 10."""
    rate_epochs: Annotated[int | None, Range(1)] = None
    """Divide a run of fixed length into this many epochs, and change the rate only between them."""
    max_grad_norm: Annotated[float | None, Range(1e-6)] = 1.0
    use_views: bool = True
    """Sample among the cache's augmented views, if it has any."""
    draw_points: bool = True
    """Where `points` is fewer than the cache has, sample them again for each training video."""
    validations: Annotated[int, Range(1)] = 10
    """How many times the weights are validated, after the start, in a run of fixed length."""
    val_episodes: Annotated[int | None, Range(2)] = None
    """At each number of shots. None: 2000, or fewer where validations are only a few steps apart."""
    val_shots: Annotated[tuple[int, ...] | None, Range(1)] = None
    """None: 1 and 5, or as many as the validation classes can fill."""
    require_gain: bool = True
    """For a head that needs no training: keep it untrained, unless training gains more than chance could."""

    def __post_init__(self) -> None:
        super().__post_init__()
        rising = all(a < b for a, b in pairwise((0, *self.milestones, 1)))
        self.expect("milestones", rising, "a rising list of fractions of the steps, between 0 and 1")
        self.expect("val_shots", self.val_shots != (), "one or more numbers")


COMMON_SETTINGS = [
    "method",
    "recipe",
    *(name for part in (TrainSettings, LayerChoice, MachineSettings) for name in field_names(part)),
]
"""The names that every method takes, beside those of its head."""
