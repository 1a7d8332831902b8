"""Tell class names that say something to CLIP from those that only tell the folders apart."""

import re
import unicodedata
from collections.abc import Sequence

from fsar.pipeline.datasets import words

NEUTRAL_PROMPT = "an action"
"""Given to every class where a head must have prompts and the names are not to be used."""

_FILLER = re.compile(
    r"(class|classe|clase|klasse|cls|label|lbl|category|categorie|cat|group|grp|type|kind|set|folder|dir|new"
    r"|untitled|action|act|activity|gesture|exercise|movement|motion|event|video|vid|clip|sample|example|item"
    r"|data|other|misc|none|unknown|negative|positive|neg|pos|foo|bar|baz|qux|alpha|beta|gamma|delta"
    r"|zero|one|two|three|four|five|six|seven|eight|nine|ten|first|second|third|fourth|fifth)[a-z]?"
    r"|[ivx]+|([a-z])\2*|[^aeiouy]+"
)


def placeholder(names: Sequence[str]) -> str | None:
    """One of the names that describes no action of its own, if there is any.

    It has no word in Latin letters beyond filler (`class1`, `a`, `01`), or differs from another name by
    filler alone (`move_1`, `move_2`). One is enough: names with a meaning would draw queries away from it.
    """
    seen = set()
    for name in names:
        plain = unicodedata.normalize("NFKD", words(name)).encode("ascii", "ignore").decode()
        meaning = tuple(word for word in re.findall("[a-z]+", plain) if not _FILLER.fullmatch(word))
        if meaning in seen or not any(len(word) > 2 or word in ("up", "go") for word in meaning):
            return name
        seen.add(meaning)
    return None
