"""Bring a cache's rows in line with a listing. A video keeps its row, and a class its id, for good."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from fsar.errors import CacheError
from fsar.stores.fingerprint import digest, size, stamp
from fsar.stores.groups import OWN_DATA
from fsar.stores.listing import Listing, Source
from fsar.stores.manifest import ActionClass, Manifest, Row


@dataclass
class RowMatch:
    """A listed video as a row, with the name of its class."""

    row: Row
    label: str
    place: int | None = None
    """The cache's row for this video, if it has one."""
    unchanged: bool = False
    """Whether that row is of the same content."""

    def keep(self, place: int, before: Row) -> None:
        self.place, self.unchanged = place, True
        self.row.digest, self.row.file_digest = before.digest, before.file_digest


def reconcile(manifest: Manifest, listing: Listing) -> None:
    """Append new videos, follow renamed ones, forget the values of changed ones, and retire the rest."""
    if manifest.dataset not in ("", listing.dataset):
        raise CacheError(
            f"This cache holds the data set {manifest.dataset}, not {listing.dataset}. Name another --cache."
        )
    matches = match_rows(manifest, listing)
    changed = [match.place for match in matches if match.place is not None and not match.unchanged]
    if not any(match.unchanged for match in matches):
        _refuse_other_videos(listing, {i: manifest.rows[i].path for i in manifest.held()}, changed)
    manifest.dataset, manifest.official = listing.dataset, dict(listing.official)
    _reconcile_classes(manifest, listing)
    renamed = [m.place for m in matches if m.place is not None and manifest.rows[m.place].id != m.row.id]
    listed = {video.id for video in listing.videos}
    for place, row in enumerate(manifest.rows):
        row.retired = True
        if row.id in listed:  # ids stay unique where a renamed video takes that of a removed one
            row.id += f" (row {place})"
    for match in matches:
        if match.place is None:
            manifest.rows.append(match.row)
        else:
            manifest.rows[match.place] = match.row
    for layer in manifest.listed_layers():
        # A view's crop is drawn from the id, and all layers of a view must show the same crop.
        layer.forget([*changed, *renamed] if layer.name.view else changed)


def match_rows(manifest: Manifest, listing: Listing) -> list[RowMatch]:
    """Find each video's row: by id and content, or else by content, or else by id. Nothing is changed."""
    labels = {name: label for label, name in enumerate(_prompts(manifest, listing))}
    places = {row.id: place for place, row in enumerate(manifest.rows)}
    matches = []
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
            group=video.group,
        )
        matches.append(match := RowMatch(row, video.label))
        if (place := places.get(video.id)) is None:
            continue
        before = manifest.rows[place]
        content = before.digest if row.stamp == before.stamp else digest(source)
        if content in (before.digest, ""):
            match.keep(places.pop(video.id), before)
        if not content:  # a file that cannot be read just now is not known to have changed: look again later
            row.stamp = before.stamp
    unclaimed = defaultdict(list)
    for place in sorted(manifest.held() & set(places.values()), reverse=True):
        if content := manifest.rows[place].digest:
            unclaimed[content].append(place)
    for match, video in zip(matches, listing.videos, strict=True):
        if unclaimed and not match.unchanged and (same := unclaimed.get(digest(video.source))):
            before = manifest.rows[same.pop()]
            match.keep(places.pop(before.id), before)
    for match in matches:
        if not match.unchanged:
            match.place = places.get(match.row.id)
    if listing.dataset in OWN_DATA:
        _hash_possible_copies([match.row for match in matches])
    return matches


def _hash_possible_copies(rows: Sequence[Row]) -> None:
    """Only files of the same size can be copies, so few are read before the extraction."""
    sizes = {path: size(path) for path in {row.path for row in rows}}
    counts = Counter(sizes.values())
    for row in rows:
        if sizes[row.path] and counts[sizes[row.path]] > 1 and not (row.digest and row.file_digest):
            row.file_digest = digest(Source(row.path))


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


def _prompts(manifest: Manifest, listing: Listing) -> dict[str, str]:
    """Every class in the order of its id, the new ones last."""
    return {each.name: each.prompt for each in manifest.classes} | dict(listing.prompts)


def _reconcile_classes(manifest: Manifest, listing: Listing) -> None:
    classes = [ActionClass(name=name, prompt=prompt) for name, prompt in _prompts(manifest, listing).items()]
    if classes != manifest.classes:
        manifest.classes = classes
        for layer in manifest.every_layer():
            layer.constants.pop("text", None)


def known_splits(manifest: Manifest) -> dict[str, str]:
    """The split that each class has been given."""
    rows = sorted(manifest.rows, key=lambda row: not row.retired)
    return {manifest.classes[row.label].name: row.split for row in rows}
