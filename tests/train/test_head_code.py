"""A run knows when the code of a head of one's own has changed, and only then."""

import runpy
import sys
from itertools import count
from types import ModuleType

import pytest

import fsar
from fsar.code_hash import code_hash
from fsar.jobs.sweep.run import run_sweep
from fsar.train.heads import METHODS
from tests.factories.runs import BRIEF, brief_run

SCRIPT = '''
from dataclasses import dataclass
import torch
import fsar
import my_helpers

BASE = 5
SCALES = [2 * BASE]
CALLS = []
seed = 1

@dataclass(frozen=True, kw_only=True)
class Settings(fsar.HeadSettings):
    width: int = 8

@torch.no_grad()
def mean(frames):
    return frames.float().mean(1)

class Base(fsar.Head):
    order = ["frames"]
    encoded = 0

    @classmethod
    def reads(cls, settings):
        return tuple(cls.order)

@fsar.register_head("mine")
class Mine(Base):
    """My head."""
    Settings = Settings

    def __init__(self, settings, inputs):
        super().__init__(settings, inputs)
        self.project = torch.nn.Linear(inputs.shapes["frames"][-1], settings.width)

    def encode(self, features):
        seed = 0
        CALLS.append(seed)
        Base.encoded += 1
        return {"video": my_helpers.unit(self.project(mean(features["frames"])))}

    def score(self, prototypes, query, text):
        return SCALES[0] * query["video"] @ prototypes["video"].mT

def plot():
    return "red"
'''
HELPERS = """
def unit(x):
    return x / x.norm(dim=-1, keepdim=True)
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Register the head from new files, with `old` replaced by `new` in them."""
    numbers = count()
    monkeypatch.setitem(METHODS, "mine", fsar.Head)
    del METHODS["mine"]

    def load(old="", new=""):
        assert old in SCRIPT + HELPERS
        script, helpers = (tmp_path / f"file{next(numbers)}.py" for _ in range(2))
        script.write_text(SCRIPT.replace(old, new))
        helpers.write_text(HELPERS.replace(old, new))
        module = ModuleType("my_helpers")
        exec(compile(helpers.read_text(), helpers, "exec"), vars(module))
        monkeypatch.setitem(sys.modules, "my_helpers", module)
        return runpy.run_path(str(script), run_name=script.stem)["Mine"]

    return load


@pytest.mark.parametrize(
    ("old", "new", "changes"),
    [
        ("return SCALES", "return -SCALES", True),
        ("mean(1)", "amax(1)", True),
        ("x / x.norm", "x * x.norm", True),
        ("BASE = 5", "BASE = 6", True),
        ("[2 * BASE]", "[3 * BASE]", True),
        ('["frames"]\n', '["frames", "text"]\n', True),
        ("tuple(cls.order)", "tuple(cls.order[:1])", True),
        ("My head.", "A better description.", False),
        ("        seed = 0\n", "        # A remark.\n\n        seed = (\n0)\n", False),
        ("seed = 1", "seed = 2", False),
        ('"red"', '"blue"', False),
        ("width: int = 8", "width: int = 16", False),
        ('@fsar.register_head("mine")\n', "", False),
    ],
)
def test_the_hash_follows_what_the_head_computes(load, old, new, changes):
    assert (code_hash(load()) != code_hash(load(old, new))) == changes


def test_heads_that_one_function_makes_differ_by_its_arguments():
    def made(scale):
        class Scaled(fsar.Head):
            def score(self, prototypes, query, text):
                return scale * query

        return code_hash(Scaled)

    assert made(1) == made(1) != made(2)


def test_a_head_without_a_file_has_a_hash_too():
    def typed(sign):
        scope = {"__name__": "__main__", "fsar": fsar}
        exec(f"class Mine(fsar.Head):\n def score(self, a, b, text): return {sign}(a @ b)", scope)
        return code_hash(scope["Mine"])

    assert typed("") == typed("") != typed("-")
    assert code_hash(METHODS["fused"]) is None


def test_an_edited_head_is_a_new_run_of_a_sweep(cache, load, tmp_path):
    file = tmp_path / "sweep.toml"
    file.write_text('split = "val"\nshots = [1]\nepisodes = 50\n[[row]]\nname = "a"')

    def record():
        settings = BRIEF | {"method": "mine", "steps": 0}
        return run_sweep(file, caches=[str(cache.location)], settings=settings, out=tmp_path).records[0]

    load()
    first = record()
    load("return SCALES", "return -SCALES")
    edited = record()
    assert edited["runs"] != first["runs"]
    assert edited["accuracy"] < 20 < first["accuracy"]
    load("My head.", "Undone.")
    assert record() == first


def test_a_run_of_earlier_code_is_refused_until_the_user_vouches_for_it(cache, load, tmp_path):
    load()
    run = brief_run(cache, tmp_path / "run", method="mine")
    before = fsar.evaluate(run.path, cache, episodes=20)
    load("seed = 0", "seed = 3")
    for use in (
        fsar.Classifier,
        lambda path: fsar.evaluate(path, cache),
        lambda path: brief_run(cache, path),
    ):
        with pytest.raises(fsar.FsarError, match="code of the head 'mine' has changed"):
            use(run.path)
    record = run.path / "run.json"
    record.write_text(record.read_text().replace(f'"{run.record.code}"', "null"))
    assert fsar.evaluate(run.path, cache, episodes=20) == before
    assert brief_run(cache, run.path).finished


@pytest.mark.parametrize(
    ("imports", "body", "helper", "changes"),
    [
        ("from my_parts import CONFIG", "def f(self): return CONFIG['s']", "CONFIG = dict(s={})", True),
        ("from my_parts import *", "def f(self): return box.s", "def box(): pass\nbox.s = {}", True),
        ("import my_parts", "def f(self): return my_parts.W[0]", "W = bytes([{}])", True),
        ("", "def f(self):\n  from my_parts import g\n  return g()", "def g(): return {}", True),
        ("from torch.nn import Conv{}d as Conv", "def f(self): return Conv", "", True),
        ("from torch import nn", "layers = [nn.Conv{}d]", "", True),
        ("from torch.nn import Linear, Conv{}d", "def f(self): return Linear", "", False),
        ("from my_parts import g", "def f(self): return g()", "'Version {}.'\ndef g(): return 1", False),
        ("", "def f(self):\n  import not_installed\n  # {}", "", False),
    ],
)
def test_the_hash_follows_imports(imports, body, helper, changes, tmp_path, monkeypatch):
    hashes = set()
    for number in (1, 2):
        (folder := tmp_path / str(number)).mkdir()
        (folder / "my_parts.py").write_text(helper.format(number))
        (folder / "head.py").write_text(f"{imports}\nclass Mine:\n {body}".format(number))
        monkeypatch.syspath_prepend(folder)
        hashes.add(code_hash(runpy.run_path(str(folder / "head.py"), run_name="head")["Mine"]))
        sys.modules.pop("my_parts", None)
    assert len(hashes) == 1 + changes
