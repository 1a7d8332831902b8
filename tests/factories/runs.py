"""Short training runs."""

import pytest
import torch

from fsar.progress import Reporter
from fsar.stores.location import Folder
from fsar.train.fit.training import TrainingJob
from fsar.train.runs import WEIGHTS

BRIEF = {"steps": 4, "queries": 1, "validations": 2, "val_episodes": 50, "precision": "float32"}


def brief_run(cache, out, **settings):
    """A trained run without test scores."""
    return TrainingJob(cache, BRIEF | settings, out).run(Reporter(False))


def whole_and_resumed_runs(cache, folder, monkeypatch, **settings):
    """An undisturbed run, and then one for each of its writes, which was stopped before it and resumed."""
    put, left = Folder.put, [-1]

    def failing(*given):
        left[0] -= 1
        if left[0] == -1:
            raise KeyboardInterrupt
        put(*given)

    monkeypatch.setattr(Folder, "put", failing)
    yield brief_run(cache, folder / "whole", **settings)
    for count in range(-1 - left[0]):
        left[0] = count
        with pytest.raises(KeyboardInterrupt):
            brief_run(cache, folder / str(count), **settings)
        yield brief_run(cache, folder / str(count), **settings)


def same_weights(a, b):
    first, second = (run.read_tensors(WEIGHTS) for run in (a, b))
    return first.keys() == second.keys() and all(torch.equal(first[name], second[name]) for name in first)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
