"""Each query's prediction, as a CSV file."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from fsar.errors import UsageError
from fsar.outputs import require_replaceable
from fsar.spreadsheet import Cell, write_csv
from fsar.train.data.episodes import EpisodePool
from fsar.train.evaluation.results import Score
from fsar.train.evaluation.scoring import Outcome

HEADER = ("ways", "shots", "episode", "video", "true_class", "predicted_class", "probability")


def predictions_path(file: str | Path) -> Path:
    """Refuse, before any scoring, a file that could not be written."""
    path = Path(file).expanduser()
    if path.suffix.lower() != ".csv" or not path.parent.is_dir():
        raise UsageError(f"--predictions is {path}. Name a file that ends in .csv, in a folder that exists.")
    require_replaceable(path)
    return path


def write_predictions(path: Path, pool: EpisodePool, scored: Iterable[tuple[Score, Outcome]]) -> None:
    labels = pool.labels

    def rows() -> Iterator[list[Cell]]:
        for score, outcome in scored:
            for place, query in np.ndenumerate(outcome.queries):
                classes = pool.classes[labels[query]], pool.classes[outcome.predicted[place]]
                probability = round(float(outcome.confidence[place]), 6)
                yield [score.ways, score.shots, place[0], pool.ids[query], *classes, probability]

    write_csv(path, HEADER, rows())
