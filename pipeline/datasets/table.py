"""The `csv` data set. Each row has a path and a label, and may have a split, times, a group and a prompt."""

import os
import unicodedata
from collections import Counter
from pathlib import Path

from fsar.errors import FsarError, UsageError
from fsar.pipeline.datasets.columns import column_flag, ignore_flags
from fsar.pipeline.datasets.names import (
    find_respelling,
    normalise_name,
    normalise_spelling,
    split_named,
    unique_ids,
)
from fsar.pipeline.datasets.options import ListingOptions
from fsar.pipeline.datasets.splitting import EXAMPLES, prompts_of, sort_videos, split_classes
from fsar.pipeline.datasets.spreadsheet import TableRow, read_rows
from fsar.pipeline.datasets.walk import refuse_url, stem
from fsar.pipeline.video.files import extension, is_system_file
from fsar.progress import say
from fsar.stores.listing import SPLITS, Listing, Source, Video


def list_csv(data: Path, options: ListingOptions) -> Listing:
    if options.splits:
        raise UsageError("A csv data set gives its splits in a column called split. Leave out --splits.")
    file = _csv_file(data)
    table = read_rows(file, options.column, needs_splits=not options.as_split)
    rows = _by_source(table)
    _check_spellings(table)
    given = {} if options.as_split else _per_class(table, "split")
    descriptions = _descriptions(table)
    splits = split_classes(map(_label, table), given, options)

    names = unique_ids([_ids(source, row) for source, row in rows.items()])
    videos, absent = [], []
    for name, (source, row) in zip(names, rows.items(), strict=True):
        if os.path.exists(source.path):  # noqa: PTH110  (Path.exists raises on a name that is too long)
            videos.append(Video(name, _label(row), splits[_label(row)], source, _group(row)))
        else:
            absent.append((splits[_label(row)], f"{source.path} (line {row.line})"))
    videos, missing = sort_videos(videos), Counter(split for split, _ in absent)
    return Listing(
        dataset="csv",
        videos=videos,
        prompts={label: descriptions.get(label, name) for label, name in prompts_of(videos).items()},
        missing={split: missing[split] for split in SPLITS},
        examples_missing=[example for _, example in absent[:EXAMPLES]],
    )


def _csv_file(data: Path) -> Path:
    if not data.is_dir():
        return data
    files = [
        f
        for f in sorted(data.iterdir())
        if extension(f.name) in ("csv", "tsv") and not is_system_file(f.name)
    ]
    if len(files) != 1:
        raise FsarError(
            f"{data} holds {len(files)} CSV files. Name the one that lists the clips with --data."
        )
    return files[0]


def _label(row: TableRow) -> str:
    return " ".join(row.cells["label"].split())


def _group(row: TableRow) -> str:
    return normalise_spelling(row.optional("group"))


def _by_source(table: list[TableRow]) -> dict[Source, TableRow]:
    """Map each clip to its row. A repeated clip is kept once, or it could be both query and support."""
    rows: dict[Source, TableRow] = {}
    for row in table:
        for column in ("path", "label"):
            if not row.cells[column]:
                raise row.error(f"the {column} is empty. Fill it in, or remove the row.")
        refuse_url(row.cells["path"], f"{row.file}, line {row.line}: ")
        first = rows.setdefault(Source(_locate(row.file.parent, row.cells["path"]), *_span(row)), row)
        if differing := [heading for heading, cell in row.others.items() if cell != first.others[heading]]:
            raise row.error(
                f"this clip is on line {first.line} too, but {differing[0]!r} differs. If the rows are parts "
                "of the video, name their times with --column start=HEADING --column end=HEADING. If they "
                f"are one clip, give {ignore_flags(differing)}"
            )
        if _label(first) != _label(row):
            raise row.error(
                f"this clip is {_label(row)!r} here and {_label(first)!r} on line {first.line}. Keep one."
            )
        if _group(first) != _group(row):
            raise row.error(f"this clip is on line {first.line} too, with another group. Keep one.")
    return rows


def _span(row: TableRow) -> tuple[float | None, float | None]:
    start, end = row.seconds("start") or 0, row.seconds("end")
    if end is None and (duration := row.seconds("duration")) is not None:
        end = round(start + duration, 9)
    if end is not None and end <= start:
        raise row.error(
            f"the end, {end:g} s, is not after the start. Fix it, or remove the row if it is an event "
            "without a length."
        )
    return start or None, end


def _locate(folder: Path, cell: str) -> str:
    """Resolve a path from the CSV file's folder. Backslashes and both Unicode forms of accents work."""
    path = os.path.expanduser(cell.replace("\\", "/"))  # noqa: PTH111  (Path raises on a name like ~take1)
    spellings = [os.path.normpath(folder / name) for name in (path, unicodedata.normalize("NFD", path))]
    return spellings[0] if path.isascii() else next(filter(os.path.exists, spellings), spellings[0])


def _ids(source: Source, row: TableRow) -> tuple[str, str]:
    part = ""
    if source.start or source.end:
        part = f"@{source.start or 0:.10g}-" + (f"{source.end:.10g}" if source.end else "")
    name, path = normalise_name(stem(Path(source.path).name)), row.cells["path"].replace("\\", "/")
    return f"{_label(row)}/{name}{part}", f"{_label(row)}/{os.path.normpath(path).lstrip('/')}{part}"


def _check_spellings(rows: list[TableRow]) -> None:
    if pair := find_respelling(map(_label, rows)):
        first, second = (next(row for row in rows if _label(row) == label) for label in pair)
        raise second.error(
            f"the label {pair[1]!r} is spelled {pair[0]!r} on line {first.line}. Spell them alike if they "
            "are one class, or give them different names."
        )


def _descriptions(rows: list[TableRow]) -> dict[str, str]:
    """Return each class's prompt. If two classes share a description, no description is used."""
    pairs = {(row.optional("description"), _label(row)) for row in rows}
    for description, count in sorted(Counter(text for text, _ in pairs if text).items()):
        if count > 1:
            say(f"Several classes have the description {description!r}, so the class names are the prompts.")
            return {}
    return _per_class(rows, "description")


def _per_class(rows: list[TableRow], column: str) -> dict[str, str]:
    """Return the one value that each class has in `column`. Any of the class's rows may give it."""
    firsts: dict[str, tuple[str, int]] = {}
    for row in rows:
        if not (value := row.optional(column)):
            continue
        ignore = column_flag("ignore", row.headings[column])
        advice = f"The description is the prompt of the whole class: give only one, or pass {ignore}."
        if column == "split":
            if (split := split_named(value)) is None:
                raise row.error(
                    f"the split {value!r} is unknown. Write train, val or test, or pass {ignore}."
                )
            value = split
            advice = (
                "Few-shot scores are for classes never trained on, so keep each class in one split, "
                "or put all in one with --as-split test."
            )
        first, line = firsts.setdefault(_label(row), (value, row.line))
        if first != value:
            raise row.error(
                f"the class {_label(row)!r} has the {column} {value!r} here and {first!r} on line {line}. "
                + advice
            )
    return {label: value for label, (value, _) in firsts.items()}
