"""Assign each class to one split, and sort a listing."""

from collections import Counter
from collections.abc import Iterable, Mapping
from hashlib import sha256

from fsar.errors import FsarError
from fsar.pipeline.datasets.names import words
from fsar.pipeline.datasets.options import ListingOptions
from fsar.stores.listing import SPLITS, Video

WAYS = 5
"""The number of classes in a standard episode."""
EXAMPLES = 5
"""How many missing videos a listing names."""


def held_out(classes: int) -> dict[str, int]:
    """Return how many classes go to test and to val. Test is filled first, because it needs no training."""
    if classes < WAYS + 4:  # too few to leave training and validation two each
        return {"test": classes, "val": 0}
    test = max(WAYS, round(0.2 * classes))
    return {"test": test, "val": min(max(WAYS, round(0.15 * classes)), (classes - test) // 2)}


def shuffled(classes: Iterable[str], seed: int) -> list[str]:
    """Shuffle by a hash, so that the order is the same in every version of Python and NumPy."""
    return sorted(classes, key=lambda name: sha256(f"{seed}/{name}".encode()).digest())


def split_classes(
    classes: Iterable[str], given: Mapping[str, str], options: ListingOptions
) -> dict[str, str]:
    """Choose each class's split: `as_split`, or else the `given` one, the cache's, or a random one."""
    names = set(classes)
    if options.as_split:
        return dict.fromkeys(names, options.as_split)
    splits = {name: split for name, split in {**options.known_splits, **given}.items() if name in names}
    vacancies = Counter(held_out(len(names)))
    vacancies.subtract(splits.values())
    for name in shuffled(names - splits.keys(), options.seed):
        splits[name] = next((split for split in ("test", "val") if vacancies[split] > 0), "train")
        vacancies[splits[name]] -= 1
    return splits


def require_one_split(pairs: Iterable[tuple[str, str]], where: object, otherwise: str = "") -> dict[str, str]:
    """Map each class to its split, and refuse a class that is in two. `Run` and `run` count as one class."""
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


def sort_videos(videos: Iterable[Video]) -> list[Video]:
    return sorted(videos, key=lambda video: (SPLITS.index(video.split), video.label, video.id))


def prompts_of(videos: Iterable[Video]) -> dict[str, str]:
    return {label: words(label) for label in dict.fromkeys(video.label for video in videos)}
