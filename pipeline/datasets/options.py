"""The options for listing a data set."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from fsar.errors import UsageError
from fsar.stores.listing import SPLITS


@dataclass(frozen=True, kw_only=True)
class ListingOptions:
    splits: Path | None = None
    """A folder of split lists or annotations."""
    as_split: str | None = None
    """For `folder` and `csv`: put every class in this split."""
    seed: int = 0
    """For `folder` and `csv`: the seed for splitting the classes that have no split yet."""
    column: Sequence[str] = ()
    """For `csv`: which column holds a field, each as FIELD=HEADING, or ignore=HEADING."""
    known_splits: Mapping[str, str] = field(default_factory=dict)
    """The split that each class already has in the cache. The seed does not change these."""

    def __post_init__(self) -> None:
        if self.as_split not in (None, *SPLITS):
            raise UsageError(f"--as-split must be one of {', '.join(SPLITS)}, not {self.as_split!r}.")
        if self.as_split and self.splits:
            raise UsageError("--as-split and --splits both say how to split the classes. Give only one.")
