"""Short training runs."""

import torch

from fsar.progress import Reporter
from fsar.train.fit.training import TrainingJob
from fsar.train.runs import WEIGHTS

BRIEF = {"steps": 4, "queries": 1, "validations": 2, "val_episodes": 50, "precision": "float32"}


def brief_run(cache, out, **settings):
    """A trained run without test scores."""
    return TrainingJob(cache, BRIEF | settings, out).run(Reporter(False))


def same_weights(a, b):
    first, second = (run.read_tensors(WEIGHTS) for run in (a, b))
    return first.keys() == second.keys() and all(torch.equal(first[name], second[name]) for name in first)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
