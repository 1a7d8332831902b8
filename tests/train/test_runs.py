"""Damaged weights are noticed, and `train`, `eval` and `sweep` agree on the way out."""

import json
import re
import shlex
import shutil
from pathlib import Path

import pytest
import safetensors.torch
import torch

from fsar.errors import FsarError
from fsar.jobs.sweep.run import run_sweep
from fsar.train.fit.step import Stepper
from fsar.train.runs import CHECKPOINT, WEIGHTS, open_run
from tests.factories.contents import fsar
from tests.factories.runs import brief_run, same_weights

METHOD = {"method": "clip-fsar", "rate": 1e-3}


def zero(file):
    content = file.read_bytes()
    file.write_bytes(content[: 8 + int.from_bytes(content[:8], "little")].ljust(len(content), b"\0"))


def flip(file):
    content = bytearray(file.read_bytes())
    content[-2] ^= 1
    file.write_bytes(content)


def cut(file):
    file.write_bytes(file.read_bytes()[:-8])


def zero_without_checksum(file):
    tensors = {
        name: torch.zeros_like(each) for name, each in safetensors.torch.load(file.read_bytes()).items()
    }
    safetensors.torch.save_file(tensors, file, {"fsar": json.dumps({"format": 1, "step": 0})})


@pytest.fixture(scope="module")
def sound(cache, tmp_path_factory):
    return brief_run(cache, tmp_path_factory.mktemp("sound"), **METHOD)


@pytest.mark.parametrize("spoil", [zero, flip, cut, zero_without_checksum, Path.unlink])
def test_the_command_that_eval_prints_mends_the_weights(cache, sound, tmp_path, spoil):
    run = shutil.copytree(sound.path, tmp_path / "my run; 2")
    spoil(run / WEIGHTS)
    said = fsar("eval", run, "--cache", cache.location, status=1).stderr
    assert f"{run / WEIGHTS} is damaged" in said
    command = shlex.split(re.search("`fsar (.*)`", said)[1])
    assert "is trained again" in fsar(*command, "--precision", "float32").stderr
    assert same_weights(open_run(run), sound)
    assert open_run(run).curves == sound.curves
    assert (run / "damaged-1/results.json").read_bytes() == (sound.path / "results.json").read_bytes()


@pytest.mark.parametrize(("name", "spoil"), [(CHECKPOINT, flip), (WEIGHTS, flip), (WEIGHTS, Path.unlink)])
def test_a_run_is_not_resumed_from_damaged_files(cache, sound, tmp_path, monkeypatch, name, spoil):
    step = Stepper.step
    with monkeypatch.context() as patch:
        patch.setattr(Stepper, "step", lambda self, n, batches: step(self, n, batches) if n < 3 else 1 / 0)
        with pytest.raises(ZeroDivisionError):
            brief_run(cache, tmp_path, **METHOD)
    assert open_run(tmp_path).damage() is None
    spoil(tmp_path / name)
    assert name in open_run(tmp_path).damage()
    again = brief_run(cache, tmp_path, **METHOD)
    assert same_weights(again, sound)
    assert again.curves == sound.curves


def test_the_checksum_covers_the_step(sound, tmp_path):
    file = shutil.copytree(sound.path, tmp_path / "run") / WEIGHTS
    file.write_bytes(re.sub(rb'(step\\": )\d', rb"\g<1>9", file.read_bytes(), count=1))
    with pytest.raises(FsarError, match="fails its checksum"):
        open_run(file.parent).head()


def test_a_sweep_trains_a_damaged_run_again(cache, tmp_path):
    file = tmp_path / "sweep.toml"
    file.write_text(
        'split = "val"\nepisodes = 20\n[[row]]\nname = "a"\n'
        'settings = {method = "clip-fsar", steps = 2, val_episodes = 9}'
    )
    places = {"caches": [str(cache.location)], "out": tmp_path}
    before = run_sweep(file, **places).records
    run = open_run(before[0]["runs"][0])
    zero(run.path / WEIGHTS)
    listed = fsar("sweep", file, "--cache", cache.location, "--out", tmp_path, "--dry-run").stdout
    assert listed.startswith("to do")
    assert run_sweep(file, **places).records == before
    assert run.damage() is None
