"""Update a cache's rows to match a listing. A video never changes its row, nor a class its id."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from fsar.errors import CacheError
from fsar.stores.fingerprint import digest, footage_digest, size, stamp
from fsar.stores.groups import OWN_DATA
from fsar.stores.listing import Listing
from fsar.stores.manifest import ActionClass, Manifest, Row


@dataclass
class RowMatch:
    """A listed video as a new row, with the name of its class and the cache's row that it matches."""

    row: Row
    label: str
    index: int | None = None
    """The index of the cache's row for this video, if it has one."""
    unchanged: bool = False
    """Whether that row was extracted from the same content."""

    def keep(self, index: int, before: Row) -> None:
        self.index, self.unchanged = index, True
        self.row.digest, self.row.file_digest = before.digest, before.file_digest


def reconcile(manifest: Manifest, listing: Listing) -> None:
    """Append new videos, follow renamed ones, forget the values of changed ones, and retire removed ones."""
    if manifest.dataset not in ("", listing.dataset):
        raise CacheError(
            f"This cache holds the data set {manifest.dataset}, not {listing.dataset}. Name another --cache."
        )
    matches = match_rows(manifest, listing)
    changed = [match.index for match in matches if match.index is not None and not match.unchanged]
    if not any(match.unchanged for match in matches):
        _refuse_other_videos(listing, {i: manifest.rows[i].path for i in manifest.held()}, changed)
    manifest.dataset, manifest.official = listing.dataset, dict(listing.official)
    _reconcile_classes(manifest, listing)
    renamed = [m.index for m in matches if m.index is not None and manifest.rows[m.index].id != m.row.id]
    listed = {video.id for video in listing.videos}
    for index, row in enumerate(manifest.rows):
        row.retired = True
        if row.id in listed:  # Keep ids unique when a renamed video takes the id of a removed one.
            row.id += f" (row {index})"
    for match in matches:
        if match.index is None:
            manifest.rows.append(match.row)
        else:
            manifest.rows[match.index] = match.row
    for layer in manifest.listed_layers():
        # A view's random crop depends on the video's id, and all layers of a view must use the same crop.
        layer.forget([*changed, *renamed] if layer.name.view else changed)


def match_rows(manifest: Manifest, listing: Listing) -> list[RowMatch]:
    """Find each video's row: by id and content, or else by content, or else by id. Nothing is changed."""
    labels = {name: label for label, name in enumerate(_prompts(manifest, listing))}
    index_of_id = {row.id: index for index, row in enumerate(manifest.rows)}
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
        if (index := index_of_id.get(video.id)) is None:
            continue
        before = manifest.rows[index]
        content = before.digest if row.stamp == before.stamp else digest(source)
        if content in (before.digest, ""):
            match.keep(index_of_id.pop(video.id), before)
        # The file cannot be read now, so it may be unchanged. Keep the old stamp, to check it next time.
        if not content:
            row.stamp = before.stamp
    unclaimed = defaultdict(list)
    for index in sorted(manifest.held() & set(index_of_id.values()), reverse=True):
        if content := manifest.rows[index].digest:
            unclaimed[content].append(index)
    for match, video in zip(matches, listing.videos, strict=True):
        if unclaimed and not match.unchanged and (same := unclaimed.get(digest(video.source))):
            before = manifest.rows[same.pop()]
            match.keep(index_of_id.pop(before.id), before)
    for match in matches:
        if not match.unchanged:
            match.index = index_of_id.get(match.row.id)
    if listing.dataset in OWN_DATA:
        _hash_possible_copies([match.row for match in matches])
    return matches


def _hash_possible_copies(rows: Sequence[Row]) -> None:
    """Hash the files that might be copies of each other. Only files of equal size are read."""
    sizes = {path: size(path) for path in {row.path for row in rows}}
    counts = Counter(sizes.values())
    for row in rows:
        if sizes[row.path] and counts[sizes[row.path]] > 1 and not (row.digest and row.file_digest):
            row.file_digest = footage_digest(row.path)


def _refuse_other_videos(listing: Listing, earlier: Mapping[int, str], changed: Sequence[int]) -> None:
    """Refuse a listing with other content at other paths, because it is a different data set."""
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
    """Return the prompt of every class in the order of the class ids. New classes come last."""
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
