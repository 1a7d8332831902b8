"""A run folder: settings, weights, curves and results, in JSON and safetensors, replaced atomically."""

import fcntl
import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from fsar.errors import FsarError
from fsar.files import PARTIAL
from fsar.stores.location import Folder
from fsar.train.hardware import out_of_memory
from fsar.train.heads import METHODS
from fsar.train.heads.base import Head, Inputs
from fsar.train.results import Score
from fsar.train.settings import Settings, resolve

FORMAT = 1
RECORD, METRICS, RESULTS = "run.json", "metrics.json", "results.json"
WEIGHTS, CHECKPOINT = "weights.safetensors", "checkpoint.safetensors"
_LOCK = ".lock"


@dataclass(frozen=True, kw_only=True)
class Record:
    """What a run is. It is written once, before training starts."""

    version: str
    settings: dict[str, Any]
    """Flat, as `resolve` takes them."""
    plan: dict[str, Any]
    """What was worked out from the data: steps, ways, queries, views, and the classes of each use."""
    dataset: str
    cache: str
    data: str
    """A hash of the training and validation videos."""
    layers: dict[str, dict[str, Any]]
    """The settings of each layer that the head reads, by kind."""
    shapes: dict[str, list[int]]


@dataclass(frozen=True)
class Run:
    path: Path
    record: Record

    @property
    def settings(self) -> Settings:
        if self.method not in METHODS:
            raise FsarError(
                f"{self.path} is a run of the head {self.method!r}, which this process does not know. Use it "
                "from Python, after importing the module that registers that head."
            )
        return resolve(self.record.settings)

    @property
    def method(self) -> str:
        return str(self.record.settings["method"])

    @property
    def layers(self) -> dict[str, dict[str, Any]]:
        """The settings of the extraction that it was trained on, for each kind of layer that it reads."""
        return self.record.layers

    @property
    def inputs(self) -> Inputs:
        shapes = {name: tuple(shape) for name, shape in self.record.shapes.items()}
        return Inputs(shapes=shapes, layers=self.layers, train_classes=len(self.record.plan["train_classes"]))

    @property
    def finished(self) -> bool:
        return (self.path / RESULTS).exists()

    @property
    def curves(self) -> dict[str, list[tuple[int, float]]]:
        """(step, value) pairs by name: train/loss, train/accuracy, train/rate, val/accuracy, val/loss."""
        curves = self.read_json(METRICS).get("curves", {})
        return {name: [(step, value) for step, value in points] for name, points in curves.items()}

    @property
    def best_step(self) -> int:
        """The step whose weights were kept."""
        return int(self.read_notes(WEIGHTS)["step"])

    @property
    def results(self) -> list[Score]:
        """The test scores from the end of training; none if it is unfinished or had no test split."""
        return self.read_scores(RESULTS)

    def head(self, device: torch.device | str = "cpu") -> Head:
        """The head with the weights that validation chose, ready to score. It needs no cache."""
        if not (self.path / WEIGHTS).exists():
            raise FsarError(
                f"The run {self.path} has no weights yet. Resume it with "
                f"`fsar train --cache {self.record.cache} --out {self.path}`."
            )
        settings = self.settings
        with torch.random.fork_rng(devices=[]):
            head = METHODS[settings.method](settings.head, self.inputs)
        with self.reading(WEIGHTS):
            head.load_state_dict(self.read_tensors(WEIGHTS))
        return head.to(device).eval()

    def read_json(self, name: str) -> dict[str, Any]:
        """A file's content; empty where it is not written yet."""
        with self.reading(name):
            return dict(json.loads(Folder(self.path).get(name) or "{}"))

    def read_scores(self, name: str) -> list[Score]:
        with self.reading(name):
            return [Score.from_json(score) for score in self.read_json(name).get("scores", [])]

    def read_tensors(self, name: str) -> dict[str, Tensor]:
        with self.reading(name):
            return safetensors.torch.load((self.path / name).read_bytes())

    def read_notes(self, name: str) -> dict[str, Any]:
        """What was written with a file's tensors; empty where it is not written yet."""
        if not (self.path / name).exists():
            return {}
        with self.reading(name), safe_open(self.path / name, "np") as file:
            return dict(json.loads(file.metadata()["fsar"]))

    def write_json(self, name: str, value: Mapping[str, Any]) -> None:
        text = json.dumps(
            {"format": FORMAT, **value}, indent=None if name == METRICS else 1, ensure_ascii=False
        )
        Folder(self.path).put(name, f"{text}\n".encode())

    def write_scores(self, name: str, scores: Iterable[Score], **notes: Any) -> None:
        self.write_json(name, notes | {"scores": [score.to_json(by_class=True) for score in scores]})

    def write_tensors(self, name: str, tensors: Mapping[str, Tensor], **notes: Any) -> None:
        apart = {key: value.to("cpu", copy=True).contiguous() for key, value in tensors.items()}
        metadata = {"fsar": json.dumps({"format": FORMAT, **notes})}
        Folder(self.path).put(name, safetensors.torch.save(apart, metadata))

    @contextmanager
    def reading(self, name: str) -> Iterator[None]:
        """Blame a file of the run for what goes wrong while its content is used."""
        try:
            yield
        except (ValueError, KeyError, TypeError, RuntimeError, SafetensorError) as error:
            if out_of_memory(error):
                raise FsarError(f"There is not enough memory to read {self.path / name}.") from error
            raise _damaged(self.path / name, error) from error


def is_run(path: str | Path) -> bool:
    return (Path(path).expanduser() / RECORD).is_file()


def open_run(path: str | Path) -> Run:
    """Open a run folder, finished or not."""
    path = Path(path).expanduser()
    try:
        value = json.loads((path / RECORD).read_bytes()) if is_run(path) else None
        if not isinstance(value, dict) or value.pop("kind", None) != "fsar-run":
            raise FsarError(f"{path} is not a run of fsar. Name a folder that `fsar train` made.")
        if (found := value.pop("format")) != FORMAT:
            raise FsarError(
                f"{path} has run format {found}, and this fsar reads format {FORMAT}. Upgrade fsar."
            )
        return Run(path, Record(**value))
    except (ValueError, KeyError, TypeError) as error:
        raise _damaged(path / RECORD, error) from error


@contextmanager
def hold_run(path: Path, record: Record) -> Iterator[Run]:
    """Be the only writer of the run at `path`, making it from `record` if there is none.

    The lock is the kernel's, so a process that dies leaves nothing to clear.
    """
    if path.exists() and not is_run(path):
        others = not path.is_dir() or any(p.name[0] != "." and p.suffix != PARTIAL for p in path.iterdir())
        if others and not is_run(path):
            raise FsarError(f"{path} exists and is not a run, so it is left alone. Choose another --out.")
    path.mkdir(parents=True, exist_ok=True)
    with (path / _LOCK).open("ab") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise FsarError(
                f"Another process is training {path}. Wait for it to end, or choose another --out."
            ) from None
        if not is_run(path):
            Run(path, record).write_json(RECORD, {"kind": "fsar-run", **asdict(record)})
        run = open_run(path)
        if not run.finished:  # scores are written to a finished run without the lock
            for draft in path.glob("[0-9a-f]" * 32 + PARTIAL):
                draft.unlink()
        yield run


def _damaged(path: Path, error: Exception) -> FsarError:
    reason = " ".join(str(error).split())[:200]
    return FsarError(f"{path} is damaged ({reason}). Restore it from a copy, or train into a new folder.")
