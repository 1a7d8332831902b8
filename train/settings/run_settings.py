"""Everything that can be set for a run, under one flat list of names."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from itertools import pairwise
from typing import Any, Literal

from fsar.errors import UsageError
from fsar.train.data.layer_choice import LayerChoice
from fsar.train.heads import METHODS
from fsar.train.machine import MachineSettings
from fsar.train.settings.parsing import build, check_at_least, check_name, field_names, with_plain_keys
from fsar.train.settings.recipes import recipe_named

DEFAULT_METHOD = "fused"
MAX_PASSES = 1_000_000


@dataclass(frozen=True, kw_only=True)
class TrainSettings:
    """How a head is trained. None is worked out from the data (see `plan`)."""

    seed: int = 0
    steps: int | None = None
    """Updates of the weights. None: enough to see each training clip `passes` times."""
    passes: float = 12.0
    ways: int | None = None
    shots: int = 1
    queries: int | None = None
    """Queries of each class in a training episode."""
    batch: int = 1
    """Episodes in an update."""
    optimizer: Literal["adamw", "adam"] = "adamw"
    rate: float = 3e-4
    clip_rate: float = 1e-5
    """The rate of CLIP's own blocks, where they are tuned."""
    weight_decay: float = 0.05
    warmup: float = 0.1
    """The share of the steps over which the rate rises from `warmup_start` times itself."""
    warmup_start: float = 0.01
    schedule: Literal["cosine", "steps"] = "cosine"
    milestones: tuple[float, ...] = (0.4, 0.8)
    """The shares of the steps at which the schedule `steps` divides the rate by 10."""
    max_grad_norm: float | None = 1.0
    use_views: bool = True
    """Draw among the cache's augmented views, if it has any."""
    draw_points: bool = True
    """Where `points` is fewer than the cache has, draw them anew for each training video."""
    validations: int = 10
    """How many times the weights are validated, after the untrained start."""
    val_episodes: int = 2000

    def __post_init__(self) -> None:
        check_at_least(0, seed=self.seed, steps=self.steps, passes=self.passes, rate=self.rate)
        check_at_least(0, clip_rate=self.clip_rate, weight_decay=self.weight_decay)
        check_at_least(1, shots=self.shots, queries=self.queries, batch=self.batch)
        check_at_least(1, validations=self.validations)
        check_at_least(2, ways=self.ways, val_episodes=self.val_episodes)
        if self.passes > MAX_PASSES:
            raise UsageError(f"The setting passes must be at most {MAX_PASSES:,}, not {self.passes:g}.")
        check_at_least(1e-6, max_grad_norm=self.max_grad_norm)
        for key, share in {"warmup": self.warmup, "warmup_start": self.warmup_start}.items():
            if not 0 <= share <= 1:
                raise UsageError(f"The setting {key} is a share, from 0 to 1, so it cannot be {share:g}.")
        if any(a >= b for a, b in pairwise((0, *self.milestones, 1))):
            raise UsageError(
                "The setting milestones is a rising list of shares of the steps, between 0 and 1, "
                f"so it cannot be {list(self.milestones)}."
            )


@dataclass(frozen=True, kw_only=True)
class Settings:
    method: str
    head: Any
    """An instance of the method's own `Settings`."""
    training: TrainSettings
    layers: LayerChoice
    machine: MachineSettings

    def flat(self) -> dict[str, Any]:
        """The settings that make a run what it is: all but those of the machine."""
        return {"method": self.method, **asdict(self.head), **asdict(self.layers), **asdict(self.training)}


def setting_names(method: str) -> list[str]:
    """Every key that `resolve` takes for a method."""
    check_name(method, METHODS, "a method")
    parts = (METHODS[method].Settings, TrainSettings, LayerChoice, MachineSettings)
    return ["method", "recipe", *(name for part in parts for name in field_names(part))]


def with_recipe(values: Mapping[str, Any]) -> dict[str, Any]:
    """`values` over those of the recipe that they name, if any."""
    values = with_plain_keys(values)
    recipe = values.pop("recipe", None)
    if recipe is None or str(recipe).lower() == "none":
        return values
    check_name(values.get("method", DEFAULT_METHOD), METHODS, "a method")
    supplied = recipe_named(str(recipe), values.get("method"))
    known = setting_names(values.get("method", supplied["method"]))
    return {key: value for key, value in supplied.items() if key in known} | values


def resolve(values: Mapping[str, Any]) -> Settings:
    """Check flat settings, and fill in the recipe's and the defaults. Values may be text."""
    values = with_recipe(values)
    method = values.get("method", DEFAULT_METHOD)
    known = setting_names(method)
    for key in values:
        if key not in known and (owners := [name for name in METHODS if key in setting_names(name)]):
            raise UsageError(
                f"{key!r} is a setting of {', '.join(owners)}, not of {method}. Leave it out, or choose "
                "one of those with --method."
            )
        check_name(key, known, f"a setting of {method}")
    return Settings(
        method=method,
        head=build(METHODS[method].Settings, values),
        training=build(TrainSettings, values),
        layers=build(LayerChoice, values),
        machine=build(MachineSettings, values),
    )
