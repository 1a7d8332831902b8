"""Bring a cache's rows in line with a listing. A video keeps its row, and a class its id, for good."""

from collections.abc import Mapping, Sequence
from pathlib import Path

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
    earlier = {index: manifest.rows[index].path for index in manifest.held()}
    for row in manifest.rows:
        row.retired = True
    changed, unchanged = [], 0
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
        content = before.digest if row.stamp == before.stamp else digest(source)
        if content not in (before.digest, ""):
            changed.append(index)
            continue
        unchanged += 1
        row.digest = before.digest
        if not content:  # a file that cannot be read just now is not known to have changed: look again later
            row.stamp = before.stamp
    if not unchanged:
        _refuse_other_videos(listing, earlier, changed)
    for layer in manifest.every_layer():
        layer.forget(changed)


def _refuse_other_videos(listing: Listing, earlier: Mapping[int, str], changed: Sequence[int]) -> None:
    """Other content at other paths is another data set, which must not take the place of the cache's."""
    listed = {video.source.path for video in listing.videos}
    overwritten = earlier.keys() & changed
    if listed.isdisjoint(earlier.values()) and (
        overwritten or any(Path(path).exists() for path in earlier.values())
    ):
        raise CacheError(
            f"This cache holds {len(earlier)} videos, such as {min(earlier.values())}, and none of them is "
            f"among those found now, such as {min(listed)}. Check --data, or name another --cache."
        )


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
