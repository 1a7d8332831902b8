"""A run folder: settings, weights, curves and results, in JSON and safetensors, replaced atomically."""

import json
import shlex
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from fsar.code_hash import code_hash, is_built_in
from fsar.errors import FsarError, UsageError
from fsar.files import PARTIAL, try_lock
from fsar.stores.location import Folder
from fsar.terminal import fsar_command
from fsar.train import run_files
from fsar.train.evaluation.results import Score
from fsar.train.heads import METHODS
from fsar.train.heads.base import Head, Inputs
from fsar.train.machine import out_of_memory
from fsar.train.run_files import Curve, Record
from fsar.train.settings.methods import Method, MethodChoice, find_method
from fsar.train.settings.run_settings import Settings, resolve

FORMAT = 1
RECORD, METRICS, RESULTS = "run.json", "metrics.json", "results.json"
WEIGHTS, CHECKPOINT = "weights.safetensors", "checkpoint.safetensors"
TENSORBOARD = "tensorboard"
_LOCK = ".lock"
_TENSOR_FILES = (WEIGHTS, CHECKPOINT)
_TRAIN_ELSEWHERE = "train into a new folder"


class DamagedRunError(FsarError):
    """A file of a run is not as it was written. The arguments are the file, the reason and the remedy."""

    @property
    def problem(self) -> str:
        return f"{self.args[0]} is damaged ({run_files.describe(self.args[1])})."

    def __str__(self) -> str:
        return f"{self.problem} Restore it from a copy, or {self.args[2]}."


@dataclass(frozen=True)
class Run:
    path: Path
    record: Record
    given: Method | None = None
    """The head that the user named for this run."""

    @property
    def definition(self) -> Method:
        """The head that was named, or else the built-in or registered one. Nothing is imported for it."""
        if self.given:
            return replace(self.given, name=self.method)
        if self.method not in METHODS:
            raise FsarError(
                f"{self.path} is a run of the head {self.method!r}, which is not built in, and fsar runs no "
                f"code that you have not named. Add --method {shlex.quote(self._origin)} (in Python, "
                f"method={self._origin!r}), with the path at which that head's file is now."
            )
        return find_method(self.method)

    @property
    def _origin(self) -> str:
        return self.record.origin or "FILE.py:Class"

    def has_head(self, method: Method) -> bool:
        """Whether this is the run's head, wherever its file is now and whether or not it was edited."""
        if is_built_in(method.head_class) or is_built_in(METHODS.get(self.method)):
            return method.name == self.method
        same_class = self._origin.endswith(f":{method.head_class.__name__}")
        return method.name == self.method or same_class or self.record.code == code_hash(method.head_class)

    @property
    def settings(self) -> Settings:
        recorded, of_head = self.record.settings, self.definition.head_class.Settings.UNRECORDED
        # Runs that record neither were validated at their training shots, and kept their best weights.
        of_training = {"val_shots": recorded.get("shots"), "require_gain": False}
        return resolve({**of_head, **of_training, **recorded, "method": self.definition})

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
    def curves(self) -> dict[str, Curve]:
        """(step, value) pairs by name: train/loss, train/accuracy, train/rate, val/accuracy, val/loss."""
        with self.reading(METRICS):
            return run_files.parse_curves(self.read_json(METRICS))

    @property
    def steps(self) -> int:
        """The number of steps that were made."""
        return max((step for step, _ in self.curves.get("train/loss", ())), default=0)

    @property
    def best_step(self) -> int:
        """The step whose weights were kept."""
        return int(self.read_notes(WEIGHTS)["step"])

    @property
    def kept(self) -> str:
        """A sentence on which weights were kept, and why. Empty where the run does not record it."""
        return str(self.read_json(METRICS).get("kept", ""))

    @property
    def results(self) -> list[Score]:
        """The test scores from the end of training; none if it is unfinished or had no test split."""
        return self.read_scores(RESULTS)

    def head(self, device: torch.device | str = "cpu") -> Head:
        """The head with the weights that validation chose, ready to score. It needs no cache."""
        settings = self.settings
        self.require_same_code()
        weights = self._read_weights()
        if weights is None:
            raise FsarError(
                f"The run {self.path} has no weights yet. Resume it with {self._training_command()}."
            )
        with torch.random.fork_rng(devices=[]):
            head = settings.head_class(settings.head, self.inputs)
        with self.reading(WEIGHTS, _TRAIN_ELSEWHERE):
            head.load_state_dict(weights)
        return head.to(device).eval()

    def require_same_code(self) -> None:
        """Refuse a user's head that has been edited since it was trained."""
        if self.record.code not in (None, code_hash(self.definition.head_class)):
            raise FsarError(
                f"The code of the head {self.method!r} has changed since {self.path} was trained. Undo the "
                f"edit, or {_TRAIN_ELSEWHERE}. If the edit cannot change what the head computes, set "
                f'"code" to null in {self.path / RECORD}.'
            )

    def damage(self) -> str | None:
        """What is wrong with the weights, or with the checkpoint of an unfinished run."""
        try:
            self._read_weights()
            if not self.finished and (self.path / CHECKPOINT).exists():
                self.read_tensors(CHECKPOINT)
        except DamagedRunError as error:
            return error.problem
        return None

    def set_aside(self) -> Path:
        """Move all that training wrote into a new subfolder, which is returned. Call it inside `hold_run`."""
        folder = next(each for n in count(1) if not (each := self.path / f"damaged-{n}").exists())
        folder.mkdir()
        # In this order, a run that is killed halfway is still seen to be damaged.
        for pattern in ("scores-*.json", METRICS, TENSORBOARD, WEIGHTS, CHECKPOINT, RESULTS):
            for path in list(self.path.glob(pattern)):
                path.rename(folder / path.name)
        return folder

    def _read_weights(self) -> dict[str, Tensor] | None:
        """Return None if training has not written the weights yet."""
        due = self.finished or (self.path / CHECKPOINT).exists()
        if (self.path / WEIGHTS).exists():
            return self.read_tensors(WEIGHTS)
        if due:
            raise DamagedRunError(self.path / WEIGHTS, "it is missing", self._advice(WEIGHTS))
        return None

    def read_json(self, name: str) -> dict[str, Any]:
        """A file's content; empty where it is not written yet."""
        with self.reading(name):
            return dict(json.loads(Folder(self.path).get(name) or "{}"))

    def read_scores(self, name: str) -> list[Score]:
        with self.reading(name):
            return run_files.parse_scores(self.read_json(name))

    def read_tensors(self, name: str) -> dict[str, Tensor]:
        with self.reading(name):
            tensors, notes = run_files.unpack_tensors((self.path / name).read_bytes())
            # Files of fsar 0.1.0 have no checksum. Only a user's head can start as nothing but zeros.
            could_be_zero = notes["step"] == 0 and not is_built_in(METHODS.get(self.method))
            if "sha256" not in notes and not could_be_zero and run_files.all_zero(tensors):
                raise ValueError("all its values are zero")
            return tensors

    def read_notes(self, name: str) -> dict[str, Any]:
        """The metadata of a safetensors file; empty where it is not written yet."""
        if not (self.path / name).exists():
            return {}
        with self.reading(name), safe_open(self.path / name, "np") as file:
            return run_files.parse_notes(file.metadata())

    def write_json(self, name: str, value: Mapping[str, Any]) -> None:
        text = json.dumps(
            {"format": FORMAT, **value}, indent=None if name == METRICS else 1, ensure_ascii=False
        )
        Folder(self.path).put(name, f"{text}\n".encode())

    def write_scores(self, name: str, scores: Iterable[Score], **notes: Any) -> None:
        self.write_json(name, notes | {"scores": [score.to_json(by_class=True) for score in scores]})

    def write_tensors(self, name: str, tensors: Mapping[str, Tensor], **notes: Any) -> None:
        Folder(self.path).put(name, run_files.pack_tensors(tensors, {"format": FORMAT, **notes}))

    @contextmanager
    def reading(self, name: str, advice: str | None = None) -> Iterator[None]:
        """Report an error in parsing or loading the file `name` as damage to that file."""
        try:
            yield
        except (ValueError, KeyError, TypeError, RuntimeError, SafetensorError) as error:
            if out_of_memory(error):
                raise FsarError(f"There is not enough memory to read {self.path / name}.") from error
            raise DamagedRunError(self.path / name, error, advice or self._advice(name)) from error

    def _advice(self, name: str) -> str:
        return (
            f"train the run again with {self._training_command()}" if name in _TENSOR_FILES else "delete it"
        )

    def _training_command(self) -> str:
        method = () if is_built_in(METHODS.get(self.method)) else ("--method", self._origin)
        return f"`{fsar_command('train', '--cache', self.record.cache, '--out', self.path, *method)}`"


def is_run(path: str | Path) -> bool:
    return (Path(path).expanduser() / RECORD).is_file()


def open_run(path: str | Path | Run, method: MethodChoice | None = None) -> Run:
    """Open a run folder, finished or not. `method` names its head, if that is not built in or registered."""
    (run,) = open_runs([path], [] if method is None else [method])
    return run


def open_runs(paths: Iterable[str | Path | Run], methods: Iterable[MethodChoice] = ()) -> list[Run]:
    """Open several runs, and give each the one of `methods` that it was trained with."""
    runs = [each if isinstance(each, Run) else _read_run(Path(each).expanduser()) for each in paths]
    found = [find_method(each) for each in methods]
    for method in found:
        if not any(run.has_head(method) for run in runs):
            actual = "; ".join(f"{run.path} is a run of {run.method}" for run in runs)
            raise UsageError(f"{actual}, not {method.name}. Correct --method, or leave it out.")
    for index, run in enumerate(runs):
        if fitting := list(filter(run.has_head, found)):  # two files may have classes of the same name
            best = max(fitting, key=lambda each: code_hash(each.head_class) == run.record.code)
            runs[index] = replace(run, given=best)
    return runs


def _read_run(path: Path) -> Run:
    try:
        value = json.loads((path / RECORD).read_bytes()) if is_run(path) else None
        if not isinstance(value, dict) or value.pop("kind", None) != "fsar-run":
            raise FsarError(f"{path} is not a run of fsar. Name a folder that `fsar train` made.")
        if (found := value.pop("format")) != FORMAT:
            raise FsarError(
                f"{path} has run format {found}, and this fsar reads format {FORMAT}. Upgrade fsar."
            )
        return Run(path, run_files.parse_record(value))
    except (ValueError, KeyError, TypeError) as error:
        raise DamagedRunError(path / RECORD, error, _TRAIN_ELSEWHERE) from error


@contextmanager
def hold_run(path: Path, record: Record) -> Iterator[Run]:
    """Lock the run at `path` for writing. If there is none, make it from `record`.

    The lock is the kernel's, so a process that dies leaves nothing to clear.
    """
    if path.exists() and not is_run(path):
        others = not path.is_dir() or any(p.name[0] != "." and p.suffix != PARTIAL for p in path.iterdir())
        if others and not is_run(path):
            raise FsarError(f"{path} exists and is not a run, so it is left alone. Choose another --out.")
    path.mkdir(parents=True, exist_ok=True)
    with (path / _LOCK).open("ab") as lock:
        if not try_lock(lock):
            raise FsarError(
                f"Another process is training {path}. Wait for it to end, or choose another --out."
            )
        if not is_run(path):
            Run(path, record).write_json(RECORD, {"kind": "fsar-run", **asdict(record)})
        run = open_run(path)
        if not run.finished:  # scores are written to a finished run without the lock
            for draft in path.glob("[0-9a-f]" * 32 + PARTIAL):
                draft.unlink()
        yield run
