"""Give each class one split, and put a listing in order."""

from collections import Counter
from collections.abc import Iterable, Mapping
from hashlib import sha256

from fsar.errors import FsarError
from fsar.pipeline.datasets.names import words
from fsar.pipeline.datasets.options import ListingOptions
from fsar.stores.listing import SPLITS, Video

WAYS = 5
"""The classes in a usual episode."""
EXAMPLES = 5
"""How many missing videos a listing names."""


def held_out(classes: int) -> dict[str, int]:
    """How many classes go to test and val. Testing comes first, since it needs no training."""
    if classes < WAYS + 4:  # too few to leave training and validation two each
        return {"test": classes, "val": 0}
    test = max(WAYS, round(0.2 * classes))
    return {"test": test, "val": min(max(WAYS, round(0.15 * classes)), (classes - test) // 2)}


def shuffled(classes: Iterable[str], seed: int) -> list[str]:
    """By hash, so that the order is the same in every version of Python and NumPy."""
    return sorted(classes, key=lambda name: sha256(f"{seed}/{name}".encode()).digest())


def split_classes(
    classes: Iterable[str], given: Mapping[str, str], options: ListingOptions
) -> dict[str, str]:
    """Each class's split: `as_split`, or else the one `given`, the one known, or one drawn by the seed."""
    names = set(classes)
    if options.as_split:
        return dict.fromkeys(names, options.as_split)
    splits = {name: split for name, split in {**options.known_splits, **given}.items() if name in names}
    room = Counter(held_out(len(names)))
    room.subtract(splits.values())
    for name in shuffled(names - splits.keys(), options.seed):
        splits[name] = next((split for split in ("test", "val") if room[split] > 0), "train")
        room[splits[name]] -= 1
    return splits


def one_split_each(pairs: Iterable[tuple[str, str]], where: object, otherwise: str = "") -> dict[str, str]:
    """(class, split) pairs as a table. `Run` in one split and `run` in another are the same class in two."""
    splits: dict[str, str] = {}
    by_words: dict[str, str] = {}
    for name, split in dict.fromkeys(pairs):
        first = by_words.setdefault(words(name), split)
        if first != split:
            raise FsarError(
                f"In {where}, the class {name!r} is in both {first} and {split}. Few-shot scores are for "
                f"classes never trained on, so keep each class in one split{otherwise}."
            )
        splits[name] = split
    return splits


def in_order(videos: Iterable[Video]) -> list[Video]:
    return sorted(videos, key=lambda video: (SPLITS.index(video.split), video.label, video.id))


def prompts_of(videos: Iterable[Video]) -> dict[str, str]:
    return {label: words(label) for label in dict.fromkeys(video.label for video in videos)}
