"""A run's curves, kept both in its `metrics.json` and for TensorBoard."""

from collections.abc import Mapping

from torch.utils.tensorboard import SummaryWriter

from fsar.train.runs import METRICS, Run


class Curves:
    def __init__(self, run: Run, resumed_at: int | None) -> None:
        """Start empty, or from what was recorded up to the step of the checkpoint."""
        self._run = run
        last = -1 if resumed_at is None else resumed_at
        self._points = {name: [p for p in points if p[0] <= last] for name, points in run.curves.items()}
        self._board = SummaryWriter(str(run.path / "tensorboard"), purge_step=last + 1)

    def add(self, step: int, values: Mapping[str, float]) -> None:
        for name, value in values.items():
            self._points.setdefault(name, []).append((step, value))
            self._board.add_scalar(name, value, step)

    def save(self) -> None:
        self._run.write_json(METRICS, {"curves": self._points})
        self._board.flush()

    def close(self) -> None:
        self._board.close()
