"""Keep the same footage out of two splits of a user's own data. Clips are compared by content."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from fsar.errors import FsarError
from fsar.stores.groups import connected_components, shared_footage
from fsar.stores.manifest import Manifest, Row
from fsar.stores.rows import RowMatch


def inherited_splits(manifest: Manifest, matches: Sequence[RowMatch]) -> dict[str, str]:
    """Return the split that holds most clips of each listed class in the cache, under any class name."""
    votes: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for match in matches:
        if match.unchanged and match.index is not None:
            votes[match.label][manifest.rows[match.index].split] += 1
    return {label: counts.most_common(1)[0][0] for label, counts in votes.items()}


def leaks(matches: Sequence[RowMatch]) -> list[tuple[Row, Row]]:
    """Return the pairs of clips that share footage and are in different splits."""
    rows = [match.row for match in matches]
    return [(rows[a], rows[b]) for a, b in shared_footage(rows) if rows[a].split != rows[b].split]


def joint_splits(matches: Sequence[RowMatch], known: Mapping[str, str], ways: int) -> dict[str, str]:
    """Choose one split for each set of classes that share footage.

    It is the `known` split of one of these classes. Otherwise it is train, or test if fewer than `ways` other
    classes would be left for testing.
    """
    rows = [match.row for match in matches]
    names = {match.row.label: match.label for match in matches}
    sets = connected_components(
        max(names) + 1, ((rows[a].label, rows[b].label) for a, b in shared_footage(rows))
    )
    sizes = Counter(sets)
    linked = {name: sets[label] for label, name in names.items() if sizes[sets[label]] > 1}
    settled = {number: known[name] for name, number in linked.items() if name in known}
    otherwise = "train" if len(names) - len(linked) >= ways else "test"
    return {name: settled.get(number, otherwise) for name, number in linked.items()}


def refuse_leaks(matches: Sequence[RowMatch]) -> None:
    if found := leaks(matches):
        first, second = (f"{row.id} in {row.split} ({row.path})" for row in found[0])
        more = f", as do {len(found) - 1} more pairs of clips" if len(found) > 1 else ""
        raise FsarError(
            f"{first} and {second} show the same footage{more}. A score on footage that was trained on is "
            "too high. Remove one clip of each pair, cut them so that they do not overlap, or put their "
            "classes in one split."
        )
