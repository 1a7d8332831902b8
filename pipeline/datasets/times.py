"""Parse times as people write them in the cells of a table."""

import re

from fsar.pipeline.datasets.names import words

_BLANKS = frozenset({"", "-", "–", "—", "na", "n/a", "null", "none"})
_FAILED_CALCULATIONS = frozenset({"nan", "#n/a"})
_CLOCK = re.compile(r"(?:(\d{1,9}):(?=[0-5]?\d:))?(\d{1,9}):([0-5]\d(?:[.,]\d+)?)")
_NUMBER = re.compile(r"\+?(?:\d{1,15}(?:[.,]\d*)?|[.,]\d+)(?:e[+-]?\d{1,2})?")
_GROUPED = re.compile(r"([1-9]\d?)([,.' ])(\d{3})(?!\2)(?:[.,](\d+))?")
_MILLISECONDS = re.compile(r"ms\b|msec|milli")
_OTHER_UNITS = re.compile(
    r"frame|\b(fr?|frm|idx|index|samples?|ticks?|pts|m|mins?|minutes?|h|hours?|[uµμn]s|(micro|nano)\w*)\b"
)


def is_blank(cell: str) -> bool:
    return cell.lower() in _BLANKS or cell.lower() in _FAILED_CALCULATIONS


def numbers_in(cell: str) -> list[float]:
    """Find the numbers and time codes in any text, except those that end a word, as in `cam1`."""
    found = re.findall(r"(?<![a-z\d])\d+(?:[:.]\d+){0,3}", re.sub(r"^([\d:]+),", r"\1.", cell.lower()))
    return [
        sum(float(part) * 60**power for power, part in enumerate(reversed(re.findall(r"\d+\.?\d*", number))))
        for number in found
    ]


def seconds(cell: str, heading: str, *, decimal_comma: bool) -> float | None:
    """Parse 90, 90.5, 90,5, 90 s, 1:30 or 0:01:30.5. A bare number is in the unit that `heading` names.

    A `ValueError` says what is wrong with the cell, and what to do.
    """
    if cell.lower() in _BLANKS:
        return None
    text, says_seconds = re.subn(r" ?(s|secs?|seconds?)$", "", " ".join(cell.lower().split()))
    if clock := _CLOCK.fullmatch(text):
        return 3600 * int(clock[1] or 0) + 60 * int(clock[2]) + float(clock[3].replace(",", "."))
    unit = "" if says_seconds else words(heading)
    if _OTHER_UNITS.search(unit):
        raise ValueError(
            f"is not in seconds, going by its heading {heading!r}. Write the times in seconds (divide frame "
            "numbers by the video's frame rate), in columns called start and end."
        )
    per_second = 1000 if _MILLISECONDS.search(unit) else 1
    if grouped := _GROUPED.fullmatch(text):
        if grouped[4] or grouped[2] in "' ":
            return float(f"{grouped[1]}{grouped[3]}.{grouped[4] or 0}") / per_second
        if per_second > 1 or (grouped[2] == "," and not decimal_comma):
            raise ValueError(
                f"could be {grouped[1]}.{grouped[3]} or {grouped[1]}{grouped[3]}. Write it as "
                + ("a whole number of milliseconds." if per_second > 1 else "one of those.")
            )
    if _NUMBER.fullmatch(text):
        return float(text.replace(",", ".")) / per_second
    raise ValueError("is not a time. Write seconds from 0, as in 12.5, or mm:ss.")
