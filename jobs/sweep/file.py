"""A sweep file: the rows of a table, the data sets across it, and the figures that a paper gives for them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from fsar.errors import UsageError
from fsar.train.evaluation.evaluate import Protocol
from fsar.train.settings.parsing import build, check_name, field_names, read_config, settings_in_file


@dataclass(frozen=True, kw_only=True)
class SweepData:
    name: str
    """The heading of its columns. For a benchmark, its name in `fsar extract`."""
    cache: str = ""
    """By default `stores/NAME`."""
    settings: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class SweepRow:
    name: str
    settings: dict[str, Any] = field(default_factory=dict)
    published: dict[str, list[float]] = field(default_factory=dict)
    """By data set, a figure for each pair of ways and shots; nan where the paper has none."""


@dataclass(frozen=True, kw_only=True)
class Sweep:
    protocol: Protocol
    seeds: tuple[int, ...] = (0,)
    run_for_each_shots: bool = False
    """Train a run for each number of shots, as CLIP-FSAR does, and not one for all."""
    settings: dict[str, Any] = field(default_factory=dict)
    data: list[SweepData] = field(default_factory=list)
    row: list[SweepRow]
    quoted: list[SweepRow] = field(default_factory=list)
    """Other methods, of which there are only the published figures."""
    published_with: dict[str, dict[str, Any]] = field(default_factory=dict)
    """By kind of layer, the feature settings that the published figures were measured with."""
    caveat: str = ""
    """Printed wherever published figures are."""

    @property
    def columns(self) -> list[tuple[int, int]]:
        """The pairs of ways and shots that each data set has."""
        return list(product(self.protocol.ways, self.protocol.shots))

    def published(self, row: SweepRow, dataset: str, column: tuple[int, int]) -> float | None:
        figure = row.published[dataset][self.columns.index(column)] if dataset in row.published else math.nan
        return None if math.isnan(figure) else figure


def read_sweep(path: str | Path) -> Sweep:
    values = read_config(path)
    try:
        protocol_keys = ["split", "ways", "shots", "episodes"]
        for key in values:
            check_name(key, {*protocol_keys, *field_names(Sweep)} - {"protocol"}, "a key of a sweep")
        for key, kind in (("data", SweepData), ("row", SweepRow), ("quoted", SweepRow)):
            entries = values.get(key, [])
            for entry in entries if isinstance(entries, list) else ():
                for name in entry if isinstance(entry, dict) else ():
                    check_name(name, field_names(kind), f"a key of [[{key}]] (settings go under `settings`)")
        rest = {key: value for key, value in values.items() if key not in protocol_keys}
        sweep = TypeAdapter(Sweep).validate_python(rest | {"protocol": build(Protocol, values)})
        _check(sweep)
    except ValidationError as error:
        first = error.errors()[0]
        place = " ".join(str(part + 1 if isinstance(part, int) else part) for part in first["loc"])
        raise UsageError(f"In the sweep {path}, {place} is wrong: {first['msg'].lower()}.") from error
    except UsageError as error:
        raise UsageError(f"In the sweep {path}: {error}") from error
    return replace(
        sweep,
        settings=settings_in_file(sweep.settings, path),
        row=[replace(row, settings=settings_in_file(row.settings, path)) for row in sweep.row],
        data=[
            replace(
                each,
                cache=each.cache or f"stores/{each.name}",
                settings=settings_in_file(each.settings, path),
            )
            for each in sweep.data
        ],
    )


def _check(sweep: Sweep) -> None:
    if not sweep.row or not sweep.seeds:
        raise UsageError("It needs at least one [[row]] and one seed.")
    datasets = [each.name for each in sweep.data]
    lists: Mapping[str, Sequence[object]] = {
        "row": [row.name for row in sweep.row],
        "data set": datasets,
        "seed": sweep.seeds,
        "pair of ways and shots": sweep.columns,
    }
    for what, names in lists.items():
        if twice := [name for name in names if names.count(name) > 1]:
            raise UsageError(f"The {what} {twice[0]!r} is there twice. Rename or remove one.")
    settings = [sweep.settings, *(each.settings for each in sweep.data), *(r.settings for r in sweep.row)]
    if any("seed" in each for each in settings):
        raise UsageError("Give the seeds as `seeds = [0, 1, 2]` at the top, not among the settings.")
    for row in (*sweep.row, *sweep.quoted):
        for dataset, figures in row.published.items():
            check_name(dataset, datasets, "the name of a [[data]]")
            if len(figures) != len(sweep.columns):
                raise UsageError(
                    f"Row {row.name!r} has {len(figures)} published figures for {dataset}, and needs "
                    f"{len(sweep.columns)}: one for each pair of ways and shots, nan where there is none."
                )
