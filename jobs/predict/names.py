"""Tell class names that say something to CLIP from those that only tell the folders apart."""

import re
import unicodedata
from collections.abc import Sequence

from fsar.pipeline.datasets import words

NEUTRAL_PROMPT = "an action"
"""Given to every class where a head must have prompts and the names are not to be used."""

_FILLER = re.compile(
    r"(class|label|category|group|type|folder|action|activity|gesture|video|clip"
    r"|zero|one|two|three|four|five|six|seven|eight|nine|ten)[a-z]?|[ivx]+|([a-z])\2*"
)


def are_placeholders(names: Sequence[str]) -> bool:
    """Whether no name says more than filler (`class1`, `a`, `01`), or all say the same (`move_1`, `move_2`).

    One placeholder among names of actions is no reason to give those up.
    """
    return len({_meaning(name) for name in names}) == 1


def _meaning(name: str) -> tuple[str, ...]:
    """Its words in Latin letters, the only ones that CLIP has learnt, less filler."""
    plain = unicodedata.normalize("NFKD", words(name)).encode("ascii", "ignore").decode()
    meaning = tuple(word for word in re.findall("[a-z]+", plain) if not _FILLER.fullmatch(word))
    return meaning if any(len(word) > 2 for word in meaning) else ()
