"""Detect placeholder class names, such as `class1`, which mean nothing to the text encoder."""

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
    """Whether all names are placeholders (`class1`, `a`, `01`) or have the same words (`move_1`, `move_2`).

    The result is false if only some of the names are placeholders.
    """
    meanings = {_meaningful_words(name) for name in names}
    return len(meanings) == 1 and (len(names) > 1 or meanings == {()})


def _meaningful_words(name: str) -> tuple[str, ...]:
    """Return the name's words without filler words. Only Latin letters count, since CLIP knows no others."""
    plain = unicodedata.normalize("NFKD", words(name)).encode("ascii", "ignore").decode()
    meaning = tuple(word for word in re.findall("[a-z]+", plain) if not _FILLER.fullmatch(word))
    return meaning if any(len(word) > 2 for word in meaning) else ()
