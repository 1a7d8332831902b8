"""Everything that can be set for a run, under one flat list of names."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

from fsar.errors import UsageError
from fsar.stores.cache import Cache
from fsar.train.data.layer_choice import LayerChoice
from fsar.train.heads import METHODS
from fsar.train.heads.base import Head
from fsar.train.heads.fused.head import Fused
from fsar.train.heads.fused.version1.head import FusedVersion1
from fsar.train.machine import MachineSettings
from fsar.train.settings.methods import Method, MethodChoice, find_method
from fsar.train.settings.parsing import build, check_name, field_names, with_plain_keys
from fsar.train.settings.recipes import recipe_named
from fsar.train.settings.training import COMMON_SETTINGS
from fsar.train.settings.training import TrainSettings as TrainSettings

DEFAULT_METHOD = "fused"
ALIASES = {"lr": "rate", "clip_lr": "clip_rate"}
"""Other names for settings. A head that has a setting of such a name keeps it for itself."""


@dataclass(frozen=True, kw_only=True)
class Settings:
    definition: Method
    head: Any
    """An instance of the head's own `Settings`."""
    training: TrainSettings
    layers: LayerChoice
    machine: MachineSettings

    @property
    def method(self) -> str:
        return self.definition.name

    @property
    def head_class(self) -> type[Head]:
        return self.definition.head_class

    def flat(self) -> dict[str, Any]:
        """The settings that a run records: all but those of the machine."""
        return {"method": self.method, **asdict(self.head), **asdict(self.layers), **asdict(self.training)}

    def updated(self, values: Mapping[str, Any]) -> "Settings":
        """The recorded settings with `values` in their place, for the same head."""
        return resolve({**self.flat(), **values, "method": self.definition})


def setting_names(method: MethodChoice) -> list[str]:
    """Every key that `resolve` takes for a method."""
    own = field_names(find_method(method).head_class.Settings)
    return list(dict.fromkeys([*COMMON_SETTINGS, *own, *ALIASES]))


def with_recipe(values: Mapping[str, Any]) -> dict[str, Any]:
    """`values` on top of their recipe's, without aliases, and with `method` as a `Method`."""
    values = with_plain_keys(values)
    given = find_method(values["method"]) if "method" in values else None
    recipe = str(values.pop("recipe", None))
    supplied = {} if recipe.lower() == "none" else recipe_named(recipe, given.name if given else None)
    method = given or find_method(supplied.get("method", DEFAULT_METHOD))
    known, own = setting_names(method), field_names(method.head_class.Settings)
    values = {key if key in own else ALIASES.get(key, key): value for key, value in values.items()}
    return {key: value for key, value in supplied.items() if key in known} | values | {"method": method}


def resolve(given: Mapping[str, Any], cache: Cache | None = None) -> Settings:
    """Check flat settings, which may be text, and fill in the recipe's and the defaults for `cache`."""
    values: Mapping[str, Any] = with_recipe(given)
    head_class, values = values["method"].head_class.choose_version(values, cache and cache.kinds)
    method = replace(values["method"], head_class=head_class)
    known = setting_names(method)
    for key in values:
        if key not in known and head_class is Fused and key in field_names(FusedVersion1.Settings):
            raise UsageError(
                f"{key!r} is a setting of version 1 of fused. Leave it out, or add --set version=1."
            )
        if key not in known and (owners := [name for name in METHODS if key in setting_names(name)]):
            raise UsageError(
                f"{key!r} is a setting of {', '.join(owners)}, not of {method.name}. Leave it out, or choose "
                "one of those with --method."
            )
        check_name(key, known, f"a setting of {method.name}")
    return Settings(
        definition=method,
        head=build(method.head_class.Settings, values),
        training=build(TrainSettings, {**head_class.training_defaults, **values}),
        layers=build(LayerChoice, values),
        machine=build(MachineSettings, values),
    )
