"""Decide which column of a table holds which field, and which columns the user must be asked about."""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from fsar.errors import UsageError
from fsar.pipeline.datasets.names import class_key, normalise_name, split_named
from fsar.pipeline.datasets.times import is_blank, looks_like_time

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

_ROW_NUMBERS = ("column1", "unnamed0", "id", "index", "no", "row")
_OTHER_SPLITS = re.compile(r"(meta)?(train|val|test)(set|val)?|trn|tst|eval(uation)?|h[eo]ldout|base|novel")
_SPLIT_CODES = ({"0", "1"}, {"0", "1", "2"}, {"true", "false"}, {"yes", "no"})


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
        self._unused = [i for i in range(len(keys)) if not any(i in found for found in named.values())]
        for field, names in FIELDS.items():
            found = [i for name in names for i in self._unused if keys[i] == name]
            if found and field not in choices.headings and self._found_by_heading(field):
                self.index[field] = found[0]
                self._unused.remove(found[0])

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

    def questions(self, rows: Sequence[Sequence[str]], *, needs_splits: bool) -> Iterator[str]:
        """Yield a question for each unused column whose values suggest that it could change the clips."""
        filled = {field for field, i in self.index.items() if not all(is_blank(row[i]) for row in rows)}
        # A column that is only called `duration` may be the video's length, with the end in another.
        has_times = "start" in filled and bool(filled & ({"end"} | {"duration"} & {*self._choices.headings}))
        for field, i in self.index.items():
            twins = [j for j, heading in enumerate(self.headings) if heading == self.headings[i]]
            if any(row[i] != row[j] for j in twins for row in rows):
                yield f"Two columns are called {self.headings[i]!r}. Rename the one that is not the {field}."
        for i in self._unused:
            heading, values = self.headings[i], [row[i] for row in rows if not is_blank(row[i])]
            if re.fullmatch(r"p\(.*\)", heading, re.DOTALL):  # a probability, from `fsar predict`
                continue
            if i == 0 and self._keys[i] in (*_ROW_NUMBERS, "") and all(map(str.isdigit, values)):
                continue
            if shift := self._boris_shift(i, values):
                yield (
                    f"The column {heading!r} says {shift[:80]!r}, so the times may not count from the start "
                    f"of each file. Make sure that they do, then give {column_flag('ignore', heading)}."
                )
                continue
            times = [] if has_times else list(filter(looks_like_time, values))
            if times and 2 * len(times) >= len(values):
                yield _question(heading, times[0], "times", "start", " (or end, or duration; in seconds)")
            elif needs_splits and "split" not in filled and (example := self._split_in(i, rows)):
                yield _question(heading, example, "splits", "split", " (written train, val and test)")

    def _boris_shift(self, column: int, values: Sequence[str]) -> str | None:
        """Find a sign that BORIS counts time from an offset, or across several files played in turn."""
        pattern = {"source": r"player #1:[^|]*;", "timeoffsets": r".*[1-9]"}.get(self._keys[column])
        return next((value for value in values if pattern and re.match(pattern, value)), None)

    def _split_in(self, column: int, rows: Sequence[Sequence[str]]) -> str | None:
        """Find a value that names a split, or else a code such as 0 or 1 that divides the classes."""
        pairs = dict.fromkeys((row[self.index["label"]], row[column]) for row in rows if row[column])
        for _, value in pairs:
            if split_named(value) or _OTHER_SPLITS.fullmatch(class_key(value)):
                return value
        codes = {value.lower() for _, value in pairs}
        one_per_class = len(pairs) == len({label for label, _ in pairs})
        return min(codes) if codes in _SPLIT_CODES and one_per_class else None


def column_flag(field: str, heading: str) -> str:
    return f"--column {shlex.quote(f'{field}={heading if heading.isprintable() else class_key(heading)}')}"


def _question(heading: str, example: str, kind: str, field: str, remark: str) -> str:
    return (
        f"The column {heading!r} is not understood, and could hold {kind}, such as {example[:40]!r}. Give "
        f"{column_flag(field, heading)}{remark}, or {column_flag('ignore', heading)}."
    )
