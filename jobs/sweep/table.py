"""A sweep's results as one table, with published figures only where ours can be compared with them."""

import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any

from fsar.jobs.sweep.file import Sweep, SweepRow
from fsar.jobs.tables import FORMATS, Cell, to_csv
from fsar.train.evaluation.results import Score, percent

_CSV = (
    *("row", "data", "ways", "shots", "accuracy", "ci95", "seeds", "seed_deviation", "published"),
    *("method", "split", "episodes", "videos", "coverage", "uses_class_names", "parameters", "flops"),
)


@dataclass(frozen=True, kw_only=True)
class SweepResult:
    """One run of one row on one data set."""

    row: SweepRow
    dataset: str
    run: Path
    unlike_paper: str
    result: list[Score] | str
    """Its scores, or why it failed."""


@dataclass(frozen=True)
class Table:
    sweep: Sweep
    entries: Sequence[SweepResult]

    @property
    def failures(self) -> list[str]:
        failed = (each for each in self.entries if isinstance(each.result, str))
        return list(
            dict.fromkeys(f"{each.row.name}, {each.dataset}, failed: {each.result}" for each in failed)
        )

    @cached_property
    def records(self) -> list[dict[str, Any]]:
        """One for each row, data set, ways and shots, averaged over the seeds. Quoted rows come first."""
        sweep, records = self.sweep, []
        for row, data, column in product([*sweep.quoted, *sweep.row], sweep.data, sweep.columns):
            own = [each for each in self.entries if each.dataset == data.name and each.row is row]
            judged = own or [each for each in self.entries if each.dataset == data.name]
            comparable = not any(each.unlike_paper for each in judged)
            published = sweep.published(row, data.name, column) if comparable else None
            found = [
                (each.run, score)
                for each in own
                for score in (each.result if isinstance(each.result, list) else ())
                if (score.ways, score.shots) == column
            ]
            record = {"row": row.name, "data": data.name, "ways": column[0], "shots": column[1]}
            if found and len(found) == len(sweep.seeds):
                runs, scores = zip(*found, strict=True)
                ours = scores[0].to_json() | _over_seeds(scores) | {"runs": list(map(str, runs))}
                records.append(record | ours | {"published": published})
            elif not own and published is not None:
                records.append(record | {"published": published})
        return records

    def render(self, style: str) -> str:
        """As `markdown` or `latex`, laid out as in a paper; or as `csv`, with a line for each figure."""
        if style == "csv":
            return to_csv(
                _CSV, [[record.get(key) for key in _CSV] for record in self.records], self._caveats()
            )
        sweep = self.sweep
        places = [(data.name, *column) for data in sweep.data for column in sweep.columns]
        ways = "{1}-way " if sweep.protocol.ways != (5,) else ""
        header = ["", *(("{0} " + ways + "{2}-shot").format(*place) for place in places)]
        rows: list[list[Cell]] = []
        for row, ours in (*product(sweep.quoted, [False]), *product(sweep.row, [True])):
            own = (r for r in self.records if r["row"] == row.name and ("accuracy" in r) == ours)
            cells = {(record["data"], record["ways"], record["shots"]): record for record in own}
            figures = [_figure(cells[p]) if p in cells else "failed" if ours else "-" for p in places]
            if ours:
                rows.append([row.name, *figures, *_costs(next(iter(cells.values()), None))])
            elif cells:
                rows.append([f"{row.name} (published)", *figures, "", "", ""])
        header += ["Class names", "Parameters (M)", "GFLOPs"]
        return FORMATS[style](header, rows, [" ".join(self._protocol()), *self._caveats()])

    def _protocol(self) -> Iterable[str]:
        protocol, seeds = self.sweep.protocol, len(self.sweep.seeds)
        ways = "5-way accuracy" if protocol.ways == (5,) else "Accuracy"
        yield f"{ways} in percent ± its 95% interval over {protocol.episodes:,} {protocol.split} episodes."
        if seeds > 1:
            yield f"Means of {seeds} seeds, with the standard deviation between them (sd)."
        yield "GFLOPs are the head's, for one video."
        yield from dict.fromkeys(
            f"{record['data']}: {record['videos']:,} videos, coverage {percent(record['coverage'])}."
            for record in self.records
            if "videos" in record
        )

    def _caveats(self) -> list[str]:
        papers = {name for row in (*self.sweep.row, *self.sweep.quoted) for name in row.published}
        withheld = dict.fromkeys(
            f"Published figures for {each.dataset} are left out: {each.unlike_paper}."
            for each in self.entries
            if each.unlike_paper and each.dataset in papers
        )
        shown = self.sweep.caveat and any(record["published"] is not None for record in self.records)
        newer = {record["method"] for record in self.records if record.get("version", 1) > 1}
        older = dict.fromkeys(
            f"{record['row']} on {record['data']} is version 1 of {record['method']}."
            for record in self.records
            if record.get("method") in newer and record["version"] == 1
        )
        return [*([self.sweep.caveat] if shown else []), *withheld, *older]


def _over_seeds(scores: Sequence[Score]) -> dict[str, Any]:
    """Seeds share their episodes, so the interval of their mean is at most the mean of their intervals."""
    accuracies = [score.accuracy for score in scores]
    return {
        "accuracy": statistics.fmean(accuracies),
        "ci95": statistics.fmean(score.ci95 for score in scores),
        "seeds": len(scores),
        "seed_deviation": statistics.stdev(accuracies) if len(scores) > 1 else None,
    }


def _figure(record: dict[str, Any]) -> str:
    if "accuracy" not in record:
        return f"{record['published']:.1f}"
    labels = {"seed_deviation": "sd", "published": "published"}
    extras = ", ".join(
        f"{label} {record[key]:.1f}" for key, label in labels.items() if record[key] is not None
    )
    return f"{record['accuracy']:.1f} ± {record['ci95']:.1f}" + (f" ({extras})" if extras else "")


def _costs(record: dict[str, Any] | None) -> list[str]:
    if record is None:
        return ["", "", ""]
    names = "yes" if record["uses_class_names"] else "no"
    return [names, f"{record['parameters'] / 1e6:.2f}", f"{record['flops'] / 1e9:.2f}"]
