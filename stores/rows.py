"""Bring a cache's rows in line with a listing. A video keeps its row, and a class its id, for good."""

from fsar.errors import CacheError
from fsar.stores.fingerprint import digest, stamp
from fsar.stores.listing import Listing
from fsar.stores.manifest import ActionClass, Manifest, Row


def reconcile(manifest: Manifest, listing: Listing) -> None:
    """Append new videos, forget the values of changed ones, and retire those that are gone."""
    if manifest.dataset not in ("", listing.dataset):
        raise CacheError(
            f"This cache holds the data set {manifest.dataset}, not {listing.dataset}. Name another --cache."
        )
    manifest.dataset, manifest.official = listing.dataset, dict(listing.official)
    labels = _reconcile_classes(manifest, listing)
    places = {row.id: index for index, row in enumerate(manifest.rows)}
    for row in manifest.rows:
        row.retired = True
    changed = []
    for video in listing.videos:
        source = video.source
        row = Row(
            id=video.id,
            label=labels[video.label],
            split=video.split,
            path=source.path,
            start=source.start,
            end=source.end,
            stamp=stamp(source),
        )
        index = places.get(video.id)
        if index is None:
            manifest.rows.append(row)
            continue
        before, manifest.rows[index] = manifest.rows[index], row
        # A file that cannot be read just now is not known to have changed.
        if row.stamp in (before.stamp, "") or digest(source) == before.digest:
            row.digest = before.digest
        else:
            changed.append(index)
    for layer in manifest.every_layer():
        layer.forget(changed)


def _reconcile_classes(manifest: Manifest, listing: Listing) -> dict[str, int]:
    prompts = {each.name: each.prompt for each in manifest.classes} | dict(listing.prompts)
    classes = [ActionClass(name=name, prompt=prompt) for name, prompt in prompts.items()]
    if classes != manifest.classes:
        manifest.classes = classes
        for layer in manifest.every_layer():
            layer.constants.pop("text", None)
    return {name: label for label, name in enumerate(prompts)}


def known_splits(manifest: Manifest) -> dict[str, str]:
    """The split that each class has been given."""
    rows = sorted(manifest.rows, key=lambda row: not row.retired)
    return {manifest.classes[row.label].name: row.split for row in rows}
