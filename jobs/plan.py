"""Work out which layers an extraction writes, and cut what they lack into one task for each shard."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from fsar.errors import CacheError
from fsar.pipeline.layers import Recipe
from fsar.pipeline.settings import FeatureSettings
from fsar.stores.listing import Source
from fsar.stores.manifest import Layer, Manifest
from fsar.stores.schema import SHARD_ROWS, LayerName, differences, row_bytes, same_settings
from fsar.stores.writer import CacheWriter


@dataclass(frozen=True, kw_only=True)
class Job:
    """What every worker needs to know. Layers go by kind and view, without their variant."""

    cache: str
    holder: str
    recipe: Recipe
    paths: Mapping[LayerName, str]
    records: Mapping[LayerName, Mapping[str, Any]]
    videos: int
    """How many are left to do."""
    timeout: float
    """Seconds that a decoder may go without progress."""


@dataclass(frozen=True, kw_only=True)
class TaskRow:
    row: int
    id: str
    source: Source
    layers: tuple[LayerName, ...]
    has_patches: bool


@dataclass(frozen=True, kw_only=True)
class Task:
    """Rows of one shard, or the constants."""

    rows: Sequence[TaskRow] = ()
    partly_written: frozenset[LayerName] = frozenset()
    """The layers in which this shard holds other rows, which must be kept."""
    constants: Mapping[LayerName, str] = field(default_factory=dict)
    prompts: Sequence[str] = ()


def fill_in(
    settings: FeatureSettings, manifest: Manifest, precision: Callable[[], str], *, redo: bool
) -> FeatureSettings:
    """Settle what the user left open as the cache has it, so that the same command resumes anywhere."""
    appearance = manifest.layers.get("appearance")
    views = max((layer.name.view for layer in manifest.layers.values()), default=0)
    return replace(
        settings,
        precision=settings.precision or (appearance.settings["precision"] if appearance else precision()),
        # A layer is never redone without its views, which would then disagree with it.
        views=max(views, settings.views or 0) if redo or settings.views is None else settings.views,
    )


def choose_layers(
    writer: CacheWriter, recipe: Recipe, *, variant: str | None, redo: Collection[str]
) -> dict[LayerName, Layer]:
    """The cache's layer for each of the recipe's, new or old. Other settings than a layer has are refused."""
    manifest = writer.manifest
    records = {layer: recipe.record(layer) for layer in recipe.layers()}
    names = {layer: str(_variant_of(layer, records, manifest, variant)) for layer in records}
    for layer, name in names.items():
        held = manifest.layers.get(name)
        # A layer without values, as after a failed start, has nothing to protect.
        if (
            held
            and held.written
            and layer.kind not in redo
            and not same_settings(held.settings, records[layer])
        ):
            raise CacheError(
                f"Layer {name} of {writer.location} was made with other settings: "
                f"{differences(held.settings, records[layer])}. Give the settings that it has; or add --redo "
                f"{layer.kind} to replace it, or --variant NAME to keep both; or name another --cache."
            )
    chosen = {}
    for layer, name in names.items():
        record, held = records[layer], manifest.layers.get(name)
        if held and held.written and layer.kind in redo and name not in writer.just_replaced:
            held = manifest.staged.get(name)
        if held is None or not same_settings(held.settings, record):
            held = writer.add_layer(name, record, recipe.arrays(layer.kind))
        chosen[layer] = held
    return chosen


def _variant_of(
    layer: LayerName, records: Mapping[LayerName, Mapping[str, Any]], manifest: Manifest, variant: str | None
) -> LayerName:
    """A variant has a layer of its own only where the default layer will not do."""
    kind = "clip" if layer.kind == "tokens" and "tokens" not in manifest.layers else layer.kind
    default = manifest.layers.get(kind)
    if default is None or same_settings(default.settings, records[LayerName(kind)]):
        return layer
    return replace(layer, variant=variant)


def plan_tasks(manifest: Manifest, layers: Mapping[LayerName, Layer]) -> list[Task]:
    """What is left: rows that are new, changed, failed or not committed, and missing constants."""
    lacking: defaultdict[int, list[LayerName]] = defaultdict(list)
    for name, layer in layers.items():
        for index in manifest.wanted(layer) - layer.written:
            lacking[index].append(name)
    with_patches = layers[LayerName("appearance")].written
    shards: defaultdict[int, list[TaskRow]] = defaultdict(list)
    for index, names in sorted(lacking.items()):
        row = manifest.rows[index]
        source = Source(row.path, row.start, row.end)
        shards[index // SHARD_ROWS].append(
            TaskRow(
                row=index, id=row.id, source=source, layers=tuple(names), has_patches=index in with_patches
            )
        )
    started = {name: {row // SHARD_ROWS for row in layer.written} for name, layer in layers.items()}
    tasks = [
        Task(rows=rows, partly_written=frozenset(name for name in layers if shard in started[name]))
        for shard, rows in shards.items()
    ]
    constants = {name: constant for name, layer in layers.items() if (constant := layer.missing_constant)}
    prompts = [each.prompt for each in manifest.classes]
    return [Task(constants=constants, prompts=prompts), *tasks] if constants else tasks


def bytes_needed(tasks: Sequence[Task], layers: Mapping[LayerName, Layer]) -> int:
    sizes = {name: row_bytes(layer.arrays) for name, layer in layers.items()}
    return sum(sizes[name] for task in tasks for row in task.rows for name in row.layers)
