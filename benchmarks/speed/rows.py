"""The benchmark's results, as Markdown tables and as JSON."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

TABLES = {
    "extraction": ("Extraction", "Baseline"),
    "training": ("Training and evaluation", "Baseline"),
    "overheads": ("Scoring, reading and start-up", "Yardstick"),
    "floors": ("Each stage against its floor", "Floor"),
    "h100": ("Targets for one H100", "Baseline"),
    "commands": ("The other commands", None),
}


@dataclass(frozen=True)
class Target:
    side: Literal["≥", "≤"]
    limit: float


@dataclass(frozen=True, kw_only=True)
class Row:
    table: str
    name: str
    value: float
    """What the target is about, in `unit`."""
    unit: str
    target: Target | None = None
    ours: str = ""
    other: str = ""
    note: str = ""

    @property
    def met(self) -> bool | None:
        if self.target is None:
            return None
        return self.value >= self.target.limit if self.target.side == "≥" else self.value <= self.target.limit

    def cells(self) -> dict[str, str]:
        target = f"{self.target.side} {self._in_unit(self.target.limit)}" if self.target else "none"
        return {
            "Work": self.name,
            "Ours": self.ours,
            TABLES[self.table][1] or "Baseline": self.other,
            "Result": self._in_unit(self.value),
            "Target": target + {None: "", True: ": met", False: ": MISSED"}[self.met],
            "Note": self.note,
        }

    def _in_unit(self, value: float) -> str:
        return figure(value) + (self.unit if self.unit in ("×", "%", "") else f" {self.unit}")


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.95 else f"{value:.3g}"


def cost(seconds: float, peak: float | None = None) -> str:
    """A time, and with it a peak memory that is given in bytes."""
    time = f"{figure(seconds * 1000)} ms" if seconds < 1 else f"{figure(seconds)} s"
    return time if peak is None else f"{time}, {peak / 1e9:.1f} GB"


@dataclass(kw_only=True)
class Results:
    command: str
    hardware: dict[str, Any]
    baseline: str
    sizes: dict[str, Any]
    rows: list[Row] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What was left out, and why."""
    failures: dict[str, str] = field(default_factory=dict)
    seconds: dict[str, float] = field(default_factory=dict)
    """What each section took, its inputs included."""

    def save(self, file: Path) -> None:
        """Write the JSON `file`, and the Markdown beside it."""
        document = asdict(self) | {"rows": [asdict(row) | {"met": row.met} for row in self.rows]}
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(document, indent=1, ensure_ascii=False), "utf-8")
        file.with_suffix(".md").write_text(self.markdown(), "utf-8")

    def markdown(self) -> str:
        parts = [f"`{self.command}` on {self.hardware['name']}. The baseline is {self.baseline}.\n"]
        for table, (title, _) in TABLES.items():
            if cells := [row.cells() for row in self.rows if row.table == table]:
                header = [key for key in cells[0] if any(each[key] not in ("", "none") for each in cells)]
                lines = [header, ["---"] * len(header), *([each[key] for key in header] for each in cells)]
                parts += [f"### {title}\n", "".join(f"| {' | '.join(line)} |\n" for line in lines)]
        parts += [f"{note}\n" for note in self.notes]
        parts += [f"FAILED, {name}: {why.splitlines()[-1]}\n" for name, why in self.failures.items()]
        return "\n".join(parts)
