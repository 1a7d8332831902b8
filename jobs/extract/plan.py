"""Choose the layers that an extraction writes, and divide the missing rows into one task for each shard."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from fsar.errors import CacheError
from fsar.pipeline.feature_spec import FeatureSpec
from fsar.pipeline.settings import FeatureSettings
from fsar.stores.listing import Source
from fsar.stores.manifest import Layer, Manifest
from fsar.stores.schema import IMPLIED, SHARD_ROWS, LayerName, row_bytes, same_settings, value_differences
from fsar.stores.writer import CacheWriter


@dataclass(frozen=True, kw_only=True)
class ExtractionJob:
    """What every worker needs to know. Layers are keyed by kind and view, without their variant."""

    cache: str
    holder: str
    """The id of the writer that holds the cache's lock."""
    spec: FeatureSpec
    paths: Mapping[LayerName, str]
    records: Mapping[LayerName, Mapping[str, Any]]
    arrays: Mapping[LayerName, Sequence[str]]
    """The arrays that each layer has. An older cache lacks some of those that are computed today."""
    videos: int
    """The number of videos that are left to extract."""
    timeout: float
    """Seconds that a decoder may go without progress."""


@dataclass(frozen=True, kw_only=True)
class TaskRow:
    row: int
    id: str
    source: Source
    layers: tuple[LayerName, ...]
    has_patches: bool
    has_digest: bool


@dataclass(frozen=True, kw_only=True)
class ShardTask:
    """One unit of work: the missing rows of one shard, or the layers' constants."""

    rows: Sequence[TaskRow] = ()
    partly_written: frozenset[LayerName] = frozenset()
    """The layers in which this shard holds other rows, which must be kept."""
    constants: Mapping[LayerName, str] = field(default_factory=dict)
    prompts: Sequence[str] = ()


def with_cache_defaults(
    settings: FeatureSettings, manifest: Manifest, precision: Callable[[], str], *, redo: Collection[str]
) -> FeatureSettings:
    """Take the settings that the user did not give from the cache, so that any machine can resume it."""
    backbone = manifest.layers.get("appearance") or manifest.layers.get("clip")
    views = max((layer.name.view for layer in manifest.layers.values()), default=0)
    motion = manifest.layers.get("motion")
    keeps_tracks = motion and motion.written and motion.settings["tracker"] == "flow" and "motion" not in redo
    kinds = {layer.name.kind for layer in manifest.layers.values() if layer.written}
    return replace(
        settings,
        dense=(not kinds or "dense" in {*kinds, *redo}) if settings.dense is None else settings.dense,
        tracker_version=(IMPLIED | motion.settings)["tracker_version"] if motion and keeps_tracks else None,
        precision=settings.precision or (backbone.settings["precision"] if backbone else precision()),
        # A layer is never redone without its views, which would then disagree with it.
        views=max(views, settings.views or 0) if redo or settings.views is None else settings.views,
    )


def with_cached_clip_settings(spec: FeatureSpec, manifest: Manifest, variant: str | None) -> FeatureSpec:
    """If the cache has this CLIP model already, default to the crop, prompts and tokens that it has."""
    if "clip" not in spec.encoders:
        return spec
    settings, weights = spec.settings, spec.record(LayerName("clip")).get("weights")

    def existing(kind: str) -> Mapping[str, Any]:
        layers = (manifest.layers.get(str(LayerName(kind, each))) for each in (variant, None))
        return next((IMPLIED | x.settings for x in layers if x and x.settings.get("weights") == weights), {})

    settings = replace(
        settings,
        clip_crop=settings.clip_crop or existing("clip").get("crop"),
        prompt=settings.prompt or existing("clip").get("prompts"),
        clip_tokens=settings.clip_tokens or existing("tokens").get("blocks", 0),
    )
    return replace(spec, settings=settings)


def choose_layers(
    writer: CacheWriter, spec: FeatureSpec, *, variant: str | None, redo: Collection[str]
) -> dict[LayerName, Layer]:
    """Find or add each layer of the spec. Refuse settings that differ from those of an existing layer."""
    manifest = writer.manifest
    records = {layer: spec.record(layer) for layer in spec.layers()}
    names = {layer: str(_variant_of(layer, records, manifest, variant)) for layer in records}
    # A layer without values, as after a failed start, may be replaced freely.
    filled = {name: layer for name, layer in manifest.layers.items() if layer.written}
    for layer, name in names.items():
        existing = filled.get(name)
        if existing and layer.kind not in redo and not same_settings(existing.settings, records[layer]):
            raise CacheError(
                f"Layer {name} of {writer.location} was made with other settings: "
                f"{value_differences(existing.settings, records[layer])}. Give the settings that it has; or "
                f"add --redo {layer.kind} to replace it, or --variant NAME to keep both; or name another "
                "--cache."
            )
    # New views are staged together with their layer, since they would not match the old layer.
    replaced = {
        layer.kind
        for layer, name in names.items()
        if layer.kind in redo
        and name in filled
        and not (
            filled[name].redone
            and same_settings(filled[name].settings, records[layer])
            and filled[name].arrays == spec.arrays(layer.kind)
        )
    }
    chosen = {}
    for layer, name in names.items():
        record, staged = records[layer], layer.kind in replaced
        existing = (manifest.staged if staged else manifest.layers).get(name)
        if existing is None or not same_settings(existing.settings, record):
            existing = writer.add_layer(name, record, spec.arrays(layer.kind), staged=staged)
        if existing.settings.get("prompts") != record.get("prompts"):  # the frames stay as they are
            existing.settings["prompts"] = record["prompts"]
            existing.constants.pop("text", None)
        existing.redone = layer.kind in redo
        chosen[layer] = existing
    return chosen


def _variant_of(
    layer: LayerName, records: Mapping[LayerName, Mapping[str, Any]], manifest: Manifest, variant: str | None
) -> LayerName:
    """Use the variant's layer if it exists, or if the default layer has other settings."""
    if str(LayerName(layer.kind, variant)) in manifest.layers:
        return replace(layer, variant=variant)
    kind = "clip" if layer.kind == "tokens" and "tokens" not in manifest.layers else layer.kind
    default = manifest.layers.get(kind)
    record = records[LayerName(kind)]
    if default is None:  # a new kind is a default layer only if it has the same number of frames
        frames = {(IMPLIED | x.settings)["frames"] for x in manifest.layers.values() if not x.name.variant}
        fits = record["frames"] is None or frames <= {record["frames"], None}
        return layer if fits else replace(layer, variant=variant)
    if same_settings(default.settings, record) and default.settings.get("prompts") == record.get("prompts"):
        return layer
    return replace(layer, variant=variant)


def plan_tasks(manifest: Manifest, layers: Mapping[LayerName, Layer]) -> list[ShardTask]:
    """Make tasks for the rows that are new, changed, failed or not committed, and for missing constants."""
    missing: defaultdict[int, list[LayerName]] = defaultdict(list)
    for name, layer in layers.items():
        for index in manifest.wanted(layer) - layer.written:
            missing[index].append(name)
    with_patches = layers[LayerName("appearance")].written
    shards: defaultdict[int, list[TaskRow]] = defaultdict(list)
    for index, names in sorted(missing.items()):
        row = manifest.rows[index]
        source = Source(row.path, row.start, row.end)
        shards[index // SHARD_ROWS].append(
            TaskRow(
                row=index,
                id=row.id,
                source=source,
                layers=tuple(names),
                has_patches=index in with_patches,
                has_digest=bool(row.digest),
            )
        )
    started = {name: layer.shards() for name, layer in layers.items()}
    tasks = [
        ShardTask(rows=rows, partly_written=frozenset(name for name in layers if shard in started[name]))
        for shard, rows in shards.items()
    ]
    constants = {name: constant for name, layer in layers.items() if (constant := layer.missing_constant)}
    prompts = [each.prompt for each in manifest.classes]
    return [ShardTask(constants=constants, prompts=prompts), *tasks] if constants else tasks


def bytes_needed(tasks: Sequence[ShardTask], layers: Mapping[LayerName, Layer]) -> int:
    sizes = {name: row_bytes(layer.arrays) for name, layer in layers.items()}
    return sum(sizes[name] for task in tasks for row in task.rows for name in row.layers)
