"""Decide which column of a table holds which field, and which columns the user must be asked about."""

import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from fsar.errors import UsageError
from fsar.pipeline.datasets.names import class_key, normalise_name, split_named, words
from fsar.pipeline.datasets.times import is_blank, numbers_in

_SECONDS = ("", "s", "sec", "secs", "seconds", "inseconds", "mmss", "hhmmss")
_BORIS_PATHS = ("mediafilename", "mediafilepath", "mediafile")
FIELDS = {
    "path": ("path", "filepath", "videopath", "file", "filename", "video", "clip", *_BORIS_PATHS),
    "label": ("label", "class", "classname", "action", "category", "behavior", "behaviour"),
    "split": ("split", "subset", "set"),
    "start": tuple(word + unit for word in ("start", "starttime", "timestart", "begin") for unit in _SECONDS),
    "end": tuple(word + unit for word in ("end", "endtime", "timeend", "stop") for unit in _SECONDS),
    "duration": tuple(f"duration{unit}" for unit in _SECONDS),
    "group": ("group",),
    "description": ("description", "prompt"),
}
"""The headings accepted for each field, in order of preference, reduced to letters and digits."""

_TIME_HEADING = re.compile(r"\b(start|begin|onset|from|end|stop|finish|offset|time(stamp|code)?)\b")
_HARMLESS_HEADING = re.compile(r"\b(id|fps|width|height|confidence|score|duration|description)$")
"""Columns whose values can resemble times or splits."""


@dataclass(frozen=True)
class ColumnChoices:
    """The parsed values of `--column`."""

    headings: Mapping[str, str]
    """The heading of each field's column."""
    ignored: Sequence[str]

    @classmethod
    def parse(cls, assignments: Sequence[str]) -> "ColumnChoices":
        headings: dict[str, str] = {}
        ignored = []
        for assignment in assignments:
            field, _, heading = (part.strip() for part in normalise_name(assignment).partition("="))
            if not heading or (field := field.lower()) not in (*FIELDS, "ignore"):
                raise UsageError(
                    f"--column takes FIELD=HEADING, such as start=onset, not {assignment!r}. FIELD is one of "
                    f"{', '.join(FIELDS)} or ignore."
                )
            if field == "ignore":
                ignored.append(heading)
            elif headings.setdefault(field, heading) != heading:
                raise UsageError(f"--column names two columns for the {field}. Give only one.")
        if {"end", "duration"} <= headings.keys():
            raise UsageError("--column end and --column duration both say where a clip ends. Give only one.")
        return cls(headings, ignored)


class Columns:
    """Matches the cells of a header to fields. A column without a heading is called `column N`."""

    def __init__(self, cells: Sequence[str], choices: ColumnChoices) -> None:
        self.headings = [cell or f"column {number}" for number, cell in enumerate(cells, 1)]
        self._keys = keys = [class_key(heading) for heading in self.headings]
        self._choices = choices
        named = {name: self._find(name) for name in (*choices.headings.values(), *choices.ignored)}
        self.not_found = [name for name, found in named.items() if not found]
        self.index = {field: named[name][0] for field, name in choices.headings.items() if named[name]}
        """Each field's column, counted from 0."""
        self.unused = [i for i in range(len(keys)) if not any(i in found for found in named.values())]
        for field, names in FIELDS.items():
            found = [i for name in names for i in self.unused if keys[i] == name]
            if found and field not in choices.headings and self._found_by_heading(field):
                self.index[field] = found[0]
                self.unused.remove(found[0])

    def _find(self, name: str) -> list[int]:
        exact = [i for i, heading in enumerate(self.headings) if heading == name]
        return exact or [i for i, key in enumerate(self._keys) if key and key == class_key(name)]

    def _found_by_heading(self, field: str) -> bool:
        if field == "end":
            return "duration" not in self._choices.headings
        if field == "duration":  # without a start, it may be the length of the whole video
            return "start" in self.index
        if field == "description":  # BORIS describes the observation, not the behaviour
            return not ({*self._keys} & {*_BORIS_PATHS} and "behavior" in self._keys)
        return True

    def questions(self, rows: Sequence[Sequence[str]], *, needs_splits: bool) -> Iterator[tuple[str, str]]:
        """Yield the heading of each unused column that could change the clips, and a question about it."""
        cells = [["" if is_blank(row[i]) else row[i] for row in rows] for i in range(len(self.headings))]
        labels = [row[self.index["label"]] for row in rows]
        needs_splits = needs_splits and not ("split" in self.index and any(cells[self.index["split"]]))
        bound = "end" if "start" in self.index and "end" not in self.index else "start"
        for i in self.unused:
            heading, example = self.headings[i], max(cells[i])[:40]
            if shift := self._boris_shift(i, cells[i]):
                yield heading, f"says {shift[:80]!r}. Make sure that times count from the start of each file."
            elif self._keys[i] in FIELDS["label"] and _says_more(cells[i], labels):
                yield heading, f"could be the label, such as {example!r}. {_if_so('label', heading)}"
            elif self._could_hold_times(i, cells):
                yield heading, f"could hold times, such as {example!r}. {_if_so(bound, heading)}"
                bound = "end"
            elif needs_splits and self._could_hold_splits(i, cells[i], labels):
                yield heading, f"could hold splits, such as {example!r}. {_if_so('split', heading)}"

    def _is_harmless(self, column: int) -> bool:
        heading = words(self.headings[column])
        is_probability = heading.startswith("p(")  # from `fsar predict`
        return is_probability or bool(_HARMLESS_HEADING.search(heading) and not _TIME_HEADING.search(heading))

    def _could_hold_times(self, column: int, cells: Sequence[Sequence[str]]) -> bool:
        # A column that is only called `duration` may be the video's length, with the end in another.
        fields = ("start", "duration" if "duration" in self._choices.headings else "end")
        bounds = [
            self.index[field] for field in fields if field in self.index and any(cells[self.index[field]])
        ]
        found = [
            numbers_in(cell)
            for row, cell in enumerate(cells[column])
            if cell and sum(bool(cells[i][row]) for i in bounds) < 2
        ]
        times = [numbers for numbers in found if len(numbers) in (1, 2)]  # a date has three
        if self._is_harmless(column) or 2 * len(times) <= len(found):
            return False
        beside = [i for i in (column - 1, column + 1) if i in self.unused and not self._is_harmless(i)]
        return (
            bool(_TIME_HEADING.search(words(self.headings[column])))
            or (len(bounds) == 1 and abs(column - bounds[0]) == 1)
            or all(numbers[0] < numbers[-1] for numbers in times)
            or any(_rise(cells[min(i, column)], cells[max(i, column)]) for i in beside)
        )

    def _could_hold_splits(self, column: int, values: Sequence[str], labels: Sequence[str]) -> bool:
        """Look for the name of a split, or for two or three codes that put the classes into groups."""
        codes, classes = set(values), len(set(labels))
        is_class_index = len(codes) == classes and all(code[:1].isdigit() for code in codes)
        per_class = len(set(zip(labels, values, strict=True))) == classes
        divides = len(codes) in (2, 3) and per_class and not is_class_index
        return any(map(split_named, values)) or (divides and not self._is_harmless(column))

    def _boris_shift(self, column: int, values: Sequence[str]) -> str | None:
        """Find a sign that BORIS counts time from an offset, or across several files played in turn."""
        pattern = {"source": r"player #1:[^|]*;", "timeoffsets": r".*[1-9]"}.get(self._keys[column])
        return next((value for value in values if pattern and re.match(pattern, value)), None)


def _says_more(other: Sequence[str], labels: Sequence[str]) -> bool:
    """Whether another column divides the classes further, or has names where the labels are numbers."""
    pairs = {(label, value) for label, value in zip(labels, other, strict=True) if value}
    has_names = all(map(str.isdigit, labels)) and not all(value.isdigit() for _, value in pairs)
    return has_names or len(pairs) > len(dict(pairs))


def _rise(starts: Sequence[str], ends: Sequence[str]) -> bool:
    """Whether two columns are written alike, and the second is the greater in nearly every row."""
    rising = [
        re.sub(r"[\d.,:]", "", start) == re.sub(r"[\d.,:]", "", end) and numbers_in(start) < numbers_in(end)
        for start, end in zip(starts, ends, strict=True)
        if start and end
    ]
    return sum(rising) > 0.9 * len(rising)


def column_flag(field: str, heading: str) -> str:
    return f"--column {shlex.quote(f'{field}={heading if heading.isprintable() else class_key(heading)}')}"


def _if_so(field: str, heading: str) -> str:
    return f"If so, give {column_flag(field, heading)}{' (or duration)' if field == 'end' else ''}."


def ignore_flags(headings: Iterable[str]) -> str:
    return " ".join(column_flag("ignore", heading) for heading in headings)
