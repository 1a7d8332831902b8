"""The index of a cache: its videos, classes and layers, and which rows of each layer are committed.

The index is one object. Each commit made since the index was saved is a small object in the journal.
"""

import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field, fields
from itertools import groupby
from typing import Any, TypeVar

from fsar.errors import CacheError
from fsar.stores.json_checksum import verify_checksum
from fsar.stores.location import Location
from fsar.stores.schema import CONSTANT_OF, FORMAT, KINDS, SHARD_ROWS, ArraySpec, LayerName, is_array_name

INDEX = "index/zarr.json"
JOURNAL = "journal"
STAGING = "staged"

_Record = TypeVar("_Record", "Row", "ActionClass", ArraySpec)


@dataclass(kw_only=True)
class Row:
    id: str
    label: int
    split: str
    path: str
    start: float | None = None
    end: float | None = None
    stamp: str = ""
    """A hash of the file's size and modification time, which shows quickly that it has not changed."""
    digest: str = ""
    """A hash of the content that was extracted. It is compared when the stamp differs."""
    retired: bool = False
    """Whether the video was removed from the data set. Its values are kept, in case it returns."""
    group: str = ""
    """The recording that the clip comes from, if the data set gives one."""
    file_digest: str = ""
    """A hash of the whole file, or of a folder's frames. It is computed only if another has the same size."""


@dataclass(kw_only=True)
class ActionClass:
    name: str
    prompt: str


@dataclass(kw_only=True)
class Layer:
    path: str
    """The Zarr group that holds the arrays: the layer's name, except during `--redo`."""
    settings: dict[str, Any]
    arrays: dict[str, ArraySpec]
    constants: dict[str, ArraySpec] = field(default_factory=dict)
    written: set[int] = field(default_factory=set)
    failed: dict[int, str] = field(default_factory=dict)
    redone: bool = False
    """Whether its last extraction was a `--redo`. Repeating the same `--redo` then does nothing."""

    @property
    def known(self) -> bool:
        """Whether it is of a built-in kind, or was filled by a user's encoder."""
        return self.name.kind in KINDS or "encoder" in self.settings

    @property
    def name(self) -> LayerName:
        return LayerName.parse(self.path.rpartition("/")[2])

    @property
    def missing_constant(self) -> str | None:
        constant = None if self.name.view else CONSTANT_OF.get(self.name.kind)
        return None if constant in self.constants else constant

    def shards(self) -> set[int]:
        """Return the numbers of the shards that hold at least one committed row."""
        return {row // SHARD_ROWS for row in self.written}

    def forget(self, rows: Iterable[int]) -> None:
        """Mark rows as not extracted, so that the next extraction computes them."""
        for row in rows:
            self.written.discard(row)
            self.failed.pop(row, None)

    def to_json(self) -> dict[str, Any]:
        return {
            "path": self.path,
            "settings": self.settings,
            "arrays": {name: asdict(spec) for name, spec in self.arrays.items()},
            "constants": {name: asdict(spec) for name, spec in self.constants.items()},
            "written": list(row_ranges(self.written)),
            "failed": self.failed,
            "redone": self.redone,
        }

    @classmethod
    def from_json(cls, name: str, value: dict[str, Any], rows: int) -> "Layer":
        """Parse and validate a layer. Its names become paths, so none of them may lead outside the cache."""
        LayerName.parse(name)
        names = [*value["arrays"], *value["constants"]]
        if value["path"] not in (name, f"{STAGING}/{name}") or not all(map(is_array_name, names)):
            raise ValueError(f"layer {name} has an impossible path")
        spans = [*value["written"], *((int(row), int(row) + 1) for row in value["failed"])]
        if not all(0 <= start < stop <= rows for start, stop in spans):
            raise ValueError(f"layer {name} has rows that the cache lacks")
        return cls(
            path=value["path"],
            settings=dict(value["settings"]),
            arrays=_specs(value["arrays"]),
            constants=_specs(value["constants"]),
            written={row for start, stop in value["written"] for row in range(start, stop)},
            failed={int(row): str(reason) for row, reason in value["failed"].items()},
            redone=bool(value.get("redone")),
        )


@dataclass(kw_only=True)
class Commit:
    """A record of what one task wrote. Layers are identified by their paths."""

    written: dict[str, list[int]] = field(default_factory=dict)
    failed: dict[str, dict[int, str]] = field(default_factory=dict)
    constants: dict[str, dict[str, ArraySpec]] = field(default_factory=dict)
    digests: dict[int, str] = field(default_factory=dict)

    def dumps(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def loads(cls, text: str | bytes) -> "Commit":
        value = json.loads(text)
        return cls(
            written=value["written"],
            failed={path: {int(r): why for r, why in rows.items()} for path, rows in value["failed"].items()},
            constants={path: _specs(specs) for path, specs in value["constants"].items()},
            digests={int(row): digest for row, digest in value["digests"].items()},
        )


@dataclass(kw_only=True)
class Manifest:
    dataset: str = ""
    official: dict[str, int] = field(default_factory=dict)
    """The number of videos in each official split, where the data set has such splits."""
    command: list[str] = field(default_factory=list)
    """The arguments of `fsar extract` that make the default layers. They are only shown, and never run."""
    classes: list[ActionClass] = field(default_factory=list)
    rows: list[Row] = field(default_factory=list)
    layers: dict[str, Layer] = field(default_factory=dict)
    staged: dict[str, Layer] = field(default_factory=dict)
    """The new layers of an unfinished `--redo`. Readers ignore them."""
    unknown: dict[str, Layer] = field(default_factory=dict)
    """Layers of kinds that another version of fsar wrote. They stay in the index, and are never read."""
    generation: int = 0

    def every_layer(self) -> list[Layer]:
        return [*self.layers.values(), *self.staged.values()]

    def listed_layers(self) -> list[Layer]:
        """Every layer of the index, those of unknown kinds too."""
        return [*self.every_layer(), *self.unknown.values()]

    def held(self) -> set[int]:
        """Return the rows that have values in any layer."""
        return set[int]().union(*(layer.written for layer in self.every_layer()))

    def wanted(self, layer: Layer) -> set[int]:
        """Return the rows that a layer should hold. An augmented view holds only training videos."""
        view = layer.name.view
        return {
            i for i, row in enumerate(self.rows) if not row.retired and (not view or row.split == "train")
        }

    def pending(self, layer: Layer) -> set[int]:
        """Return the wanted rows that are not written yet and have not failed."""
        return self.wanted(layer) - layer.written - layer.failed.keys()

    def finished(self, layer: Layer) -> bool:
        return not self.pending(layer) and not layer.missing_constant

    def apply(self, commit: Commit) -> None:
        by_path = {layer.path: layer for layer in self.listed_layers()}
        for path, rows in commit.written.items():
            by_path[path].forget(rows)
            by_path[path].written.update(rows)
        for path, reasons in commit.failed.items():
            by_path[path].failed.update(reasons)
        for path, specs in commit.constants.items():
            by_path[path].constants.update(specs)
        for row, digest in commit.digests.items():
            self.rows[row].digest = digest

    def to_json(self) -> dict[str, Any]:
        return {
            "generation": self.generation,
            "dataset": self.dataset,
            "official": self.official,
            "command": self.command,
            "classes": [vars(each) for each in self.classes],
            "rows": [vars(row) for row in self.rows],
            "layers": {name: layer.to_json() for name, layer in (self.layers | self.unknown).items()},
            "staged": {name: layer.to_json() for name, layer in self.staged.items()},
        }

    @classmethod
    def from_json(cls, value: dict[str, Any]) -> "Manifest":
        """Parse an index. Raise ValueError, KeyError or TypeError if `value` is not a valid one."""
        rows = _records(Row, value["rows"])
        classes = _records(ActionClass, value["classes"])
        if not all(0 <= row.label < len(classes) for row in rows):
            raise ValueError("a video has a class that the cache lacks")
        layers, staged = (
            {name: Layer.from_json(name, layer, len(rows)) for name, layer in value[part].items()}
            for part in ("layers", "staged")
        )
        return cls(
            dataset=value["dataset"],
            official=dict(value["official"]),
            command=[str(word) for word in value["command"]],
            classes=classes,
            rows=rows,
            layers={name: layer for name, layer in layers.items() if layer.known},
            unknown={name: layer for name, layer in layers.items() if not layer.known},
            staged=staged,
            generation=int(value["generation"]),
        )


def read_manifest(location: Location) -> Manifest | None:
    """Read the index and apply its journal. Return None if `location` holds no cache."""
    root = location.attributes("zarr.json")
    if root is None or root.get("kind") != "fsar-cache":
        return None
    if root.get("format") != FORMAT:
        raise CacheError(
            f"{location} has cache format {root.get('format')}, and this fsar reads format {FORMAT}. "
            "Upgrade fsar to open it."
        )
    return read_index(location)


def read_index(location: Location) -> Manifest:
    index = location.get(INDEX)
    if index is None:
        if any(location.children(str(LayerName(kind))) for kind in ("appearance", "motion", "clip")):
            raise CacheError(
                f"{location}/{INDEX} is gone. Restore it from a copy, or extract into a new cache."
            )
        return Manifest()
    try:
        manifest = Manifest.from_json(json.loads(verify_checksum(index))["attributes"])
        journal = f"{JOURNAL}/{manifest.generation}"
        keys = [f"{journal}/{name}" for name in location.children(journal) if name.endswith(".json")]
        for entry in location.each(location.get, keys):
            # A writer may have merged the journal into the index since. We then miss commits, but see no
            # wrong one.
            if entry is not None:
                manifest.apply(Commit.loads(verify_checksum(entry)))
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise CacheError(
            f"The index of {location} is damaged ({error}). Restore it from a copy, or extract into a "
            "new cache."
        ) from error
    return manifest


def row_ranges(rows: Iterable[int]) -> Iterator[tuple[int, int]]:
    """Group rows into half-open ranges: 0, 1, 2, 7 gives (0, 3) and (7, 8)."""
    for _, members in groupby(enumerate(sorted(rows)), lambda pair: pair[1] - pair[0]):
        run = [row for _, row in members]
        yield run[0], run[-1] + 1


def _specs(value: dict[str, Any]) -> dict[str, ArraySpec]:
    return dict(zip(value, _records(ArraySpec, value.values()), strict=True))


def _records(kind: type[_Record], values: Iterable[dict[str, Any]]) -> list[_Record]:
    """Build dataclasses from JSON. Unknown keys are ignored, so a later fsar can add keys to this format."""
    known = {each.name for each in fields(kind)}
    return [
        kind(**(value if value.keys() <= known else {key: value[key] for key in value.keys() & known}))
        for value in values
    ]
