"""Normalise class names, split names and video ids."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

_SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_PUNCTUATION = str.maketrans("_-", "  ", "[]")


def words(name: str) -> str:
    """`WallPushups`, `wall_pushups` and `Wall [pushups]` all give "wall pushups"."""
    letters = []
    for before, letter, after in zip(" " + name, name, name[1:] + " ", strict=False):
        if letter.isupper() and (before.islower() or (before.isalnum() and after.islower())):
            letters.append(" ")
        letters.append(letter)
    return " ".join("".join(letters).translate(_PUNCTUATION).lower().split()) or name


def class_key(name: str) -> str:
    """Reduce a class name to lower-case letters and digits, which all copies of a data set share."""
    return "".join(filter(str.isalnum, name.casefold()))


def normalise_spelling(name: str) -> str:
    """Normalise a name, so that `Day_2`, `day 2` and `day 2.` become equal."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").rstrip(".,;").split())


def find_respelling(labels: Iterable[str]) -> tuple[str, str] | None:
    """Return the first two labels that differ only in spelling, such as `wave` and `Wave`."""
    firsts: dict[str, str] = {}
    for label in dict.fromkeys(labels):
        if (first := firsts.setdefault(normalise_spelling(label), label)) != label:
            return first, label
    return None


def split_named(name: str) -> str | None:
    return _SPLIT_NAMES.get(name.strip().lower())


def normalise_name(name: str) -> str:
    """Turn a file name into valid text that is the same on every system (Unicode NFC; macOS stores NFD)."""
    if name.isascii():
        return name
    return unicodedata.normalize(
        "NFC", name.encode(errors="surrogateescape").decode(errors="backslashreplace")
    )


def unique_ids(candidates: Sequence[tuple[str, str]]) -> list[str]:
    """Choose each video's short id if it is unique, or else its long id. Any duplicates left are numbered."""
    shared = Counter(short for short, _ in candidates)
    taken: dict[str, None] = {}
    for short, long in candidates:
        name = base = short if shared[short] == 1 else long
        number = 1
        while name in taken:
            number += 1
            name = f"{base}#{number}"
        taken[name] = None
    return list(taken)
