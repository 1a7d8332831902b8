"""Heads of one's own: named as a file, a module or a class, and made from the built-in ones."""

import json
import shlex
import sys
from dataclasses import dataclass

import pytest
from click.testing import CliRunner

import fsar
from fsar.cli import main
from fsar.jobs.sweep.run import run_sweep
from fsar.train.heads import METHODS
from tests.factories.runs import brief_run

HEAD = """
from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import fsar


class Mine(fsar.ClipFreeze):
    @dataclass(frozen=True, kw_only=True)
    class Settings(fsar.ClipFreeze.Settings):
        pool: Literal["none", "other"] = "none"

    def score(self, prototypes, query, text):
        return +super().score(prototypes, query, text)
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (tmp_path / "my heads").mkdir()
    (tmp_path / "my heads/good.py").write_text(HEAD)
    (tmp_path / "my heads/bad.py").write_text(HEAD.replace("+super", "-super"))


def run_command(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)))


@pytest.mark.parametrize("name", METHODS)
def test_every_built_in_head_is_public_and_can_be_subclassed(cache, name):
    base = getattr(fsar, METHODS[name].__name__)

    class Scaled(base):
        @dataclass(frozen=True, kw_only=True)
        class Settings(base.Settings):
            sign: int = 1

        def score(self, prototypes, query, text):
            return self.settings.sign * super().score(prototypes, query, text)

    def accuracy(run, **more):
        return fsar.evaluate(run, cache, shots=1, episodes=20, **more)[0].accuracy

    original = brief_run(cache, "original", method=base, steps=1, validations=1)
    brief_run(cache, "same", method=Scaled, steps=1, validations=1)
    assert original.method == name
    assert accuracy("same", method=Scaled) == accuracy(original)
    assert fsar.open_run("same", Scaled).head().settings.sign == 1


def test_a_run_says_what_to_type_and_opens_after_the_file_has_moved(cache, tmp_path):
    where = ["--cache", cache.location]
    assert run_command("train", *where, "--out", "run", "--method", "my heads/good.py:Mine").exit_code == 0
    evaluate = ["eval", "run", *where, "--episodes", 20]
    hint = f"Add --method {shlex.quote(f'{tmp_path}/my heads/good.py:Mine')} "
    assert hint in run_command(*evaluate).stderr
    assert hint in run_command("train", *where, "--out", "run").stderr

    (tmp_path / "my heads/good.py").rename("moved_head.py")
    for method in ("moved_head.py:Mine", "moved_head:Mine"):
        assert "Mine, test, 5-way" in run_command(*evaluate, "--method", method).stdout
    assert "already trained" in run_command("train", *where, "--out", "run", "--method", method).stderr
    assert "has changed" in run_command(*evaluate, "--method", "my heads/bad.py:Mine").stderr
    assert "is a run of Mine, not fused" in run_command(*evaluate, "--method", "fused").stderr


def test_text_in_a_run_is_never_imported(cache, tmp_path):
    run = brief_run(cache, "run", method="my heads/good.py:Mine")
    (tmp_path / "other.py").write_text("open('imported', 'w')")
    record = json.loads((run.path / "run.json").read_text())
    record["origin"] = record["settings"]["method"] = "other.py:Mine"
    (run.path / "run.json").write_text(json.dumps(record))
    for use in (lambda: fsar.evaluate("run", cache), lambda: fsar.train_head(cache, "run")):
        with pytest.raises(fsar.FsarError, match="Add --method"):
            use()
    assert fsar.evaluate("run", cache, method="my heads/good.py:Mine", episodes=5)
    assert brief_run(cache, "run", method="my heads/good.py:Mine").finished
    assert not (tmp_path / "imported").exists()


def test_classes_of_one_name_stay_apart_in_a_sweep_and_a_comparison(cache, tmp_path):
    rows = (f'[[row]]\nname = "{n}"\nsettings = {{method = "{n}.py:Mine"}}\n' for n in ("good", "bad"))
    (tmp_path / "my heads/sweep.toml").write_text(
        'split = "val"\nshots = [1]\nepisodes = 50\n' + "".join(rows)
    )
    good, bad = run_sweep("my heads/sweep.toml", caches=[str(cache.location)]).records
    assert bad["accuracy"] < 20 < good["accuracy"]

    flags = ["--cache", cache.location, "--split", "val", "--shots", 1, "--episodes", 50, "--json"]
    heads = ["--method", "my heads/bad.py:Mine", "--method", "my heads/good.py:Mine"]
    for sides in ([*good["runs"], *bad["runs"], *heads], [heads[3], heads[1]]):
        (paired,) = json.loads(run_command("compare", *sides, *flags).stdout)
        assert paired["difference"] == pytest.approx(good["accuracy"] - bad["accuracy"])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("Mine(fsar.ClipFreeze)", "Mine(fsar.Head)", "lacks the method `reads`"),
        ("pool:", "seed:", "has a setting named seed"),
        ("@dataclass(frozen=True, kw_only=True)", "", "Write @dataclass"),
        ("class Mine", "class Other", "has no class Mine"),
    ],
)
def test_a_head_in_a_file_is_checked(cache, tmp_path, old, new, message):
    (tmp_path / "wrong.py").write_text(HEAD.replace(old, new))
    with pytest.raises(fsar.UsageError, match=message):
        fsar.train_head(cache, method="wrong.py:Mine")
