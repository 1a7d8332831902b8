"""Turn the flags of `fsar extract`, given on the command line or in Python, into settings."""

from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

from fsar.jobs.extract.run import ExtractOptions, list_dataset
from fsar.jobs.extract.workers import PoolSettings
from fsar.pipeline.datasets import ListingOptions
from fsar.pipeline.settings import FeatureSettings, flag
from fsar.stores.listing import Listing


def prepare(
    dataset: str, data: Path, cache: str | Path, preset: str, flags: Mapping[str, Any]
) -> tuple[Listing, FeatureSettings, ExtractOptions]:
    """Build each settings object from the flags that match its fields, then list the data set's videos."""

    def given(settings: Any) -> dict[str, Any]:
        return {each.name: flags[each.name] for each in fields(settings) if each.name in flags}

    features, listing = given(FeatureSettings), given(ListingOptions)
    settings = FeatureSettings.preset(preset, **features)
    typed = {
        name: getattr(settings, name)
        for name, value in features.items()
        if value not in (None, ()) and name not in ("dense", "tracker_version")
    }
    command = [dataset]
    recorded: dict[str, Any] = {"data": data, "preset": preset} | listing | typed
    for name, value in recorded.items():
        for each in filter(None, value if isinstance(value, list | tuple) else [value]):
            command += [flag(name), str(each.absolute() if isinstance(each, Path) else each)]
    command += ["--allow-missing"] if flags.get("allow_missing") else []
    options = ExtractOptions(
        pool=PoolSettings(**given(PoolSettings)), command=command, **given(ExtractOptions)
    )
    return list_dataset(cache, dataset, data, ListingOptions(**listing)), settings, options
