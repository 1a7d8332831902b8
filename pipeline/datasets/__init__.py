"""Find a data set's videos on disk, with their classes and splits."""

from collections.abc import Callable
from pathlib import Path

from fsar.errors import UsageError
from fsar.pipeline.datasets import class_folders, finegym, folder, kinetics, ssv2, table
from fsar.pipeline.datasets.folder import require_distinct_classes
from fsar.pipeline.datasets.names import words
from fsar.pipeline.datasets.options import ListingOptions
from fsar.pipeline.datasets.walk import refuse_url
from fsar.stores.listing import Listing

__all__ = [
    "DATASETS",
    "ListingOptions",
    "list_videos",
    "refuse_url",
    "require_distinct_classes",
    "words",
]

DATASETS: dict[str, Callable[[Path, ListingOptions], Listing]] = {
    "hmdb51": class_folders.list_hmdb51,
    "ucf101": class_folders.list_ucf101,
    "kinetics": kinetics.list_kinetics,
    "ssv2": ssv2.list_ssv2,
    "ssv2-small": ssv2.list_ssv2_small,
    "finegym": finegym.list_finegym,
    "folder": folder.list_folder,
    "csv": table.list_csv,
}


def list_videos(name: str, data: Path, options: ListingOptions | None = None) -> Listing:
    """List a data set without opening any video. Expected videos that are absent are counted in `missing`."""
    options = options or ListingOptions()
    if name not in DATASETS:
        raise UsageError(f"There is no data set {name!r}. Choose one of {', '.join(DATASETS)}.")
    if options.as_split and name not in ("folder", "csv"):
        raise UsageError(f"{name} has official splits. Leave out --as-split, or read it as `folder`.")
    if options.column and name != "csv":
        raise UsageError(f"--column names the columns of a csv data set. Leave it out for {name}.")
    refuse_url(data)
    return DATASETS[name](Path(data).expanduser().resolve(), options)
