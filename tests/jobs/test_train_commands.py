"""`fsar train`, `fsar eval` and `fsar compare`, as typed."""

import json

import pytest
from click.testing import CliRunner

from fsar.cli import main
from fsar.train.runs import open_run
from tests.factories.caches import make_cache


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return make_cache(
        tmp_path_factory.mktemp("commands") / "cache", classes={"train": 5, "val": 5, "test": 6}
    )


@pytest.fixture
def fsar(cache, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda words: CliRunner().invoke(main, [*words.split(), "--cache", str(cache.location)])


def test_train_picks_a_folder_and_ends_with_the_score_that_eval_gives(fsar, tmp_path):
    (tmp_path / "a.toml").write_text('method = "mvp-shot"\nsteps = 9\nrate = 1.0\nval_episodes = 20')
    words = "train --config a.toml --set rate=1e-3 --steps 2 --no-text"
    first = fsar(words)
    (folder,) = (tmp_path / "runs").iterdir()
    settings = open_run(folder).settings
    assert (settings.training.steps, settings.training.rate, settings.head.text) == (2, 1e-3, False)
    assert first.stdout == f"Run: runs/{folder.name}\n" + fsar(f"eval {folder}").stdout
    assert "mvp-shot, test, 5-way 5-shot" in first.stdout.splitlines()[-1]
    again = fsar(words)
    assert again.stdout == first.stdout
    assert "already trained" in again.stderr


def test_eval_prints_json_alone_for_every_ways_and_shots(fsar):
    result = fsar("eval --method clip-zero-shot --ways 4-6 --shots 1,3 --episodes 20 --by-class --json")
    scores = json.loads(result.stdout)
    assert [(score["ways"], score["shots"]) for score in scores] == [
        (n, k) for n in (4, 5, 6) for k in (1, 3)
    ]
    expected = {"method": "clip-zero-shot", "split": "test", "episodes": 20, "videos": 36, "coverage": 1}
    assert scores[-1].items() >= (expected | {"uses_class_names": True}).items()
    assert sum(scores[-1]["by_class"].values()) / 6 == pytest.approx(scores[-1]["accuracy"])
    assert "| test_15 " in fsar("eval --method fused --episodes 20 --by-class").stdout


def test_compare_prints_the_difference(fsar):
    words = "compare clip-freeze dino-freeze --shots 1 --episodes 50"
    (result,) = json.loads(fsar(f"{words} --json").stdout)
    assert result["difference"] == pytest.approx(result["a"]["accuracy"] - result["b"]["accuracy"])
    assert f"{result['difference']:+.2f} ± {result['ci95']:.2f}" in fsar(words).stdout


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("train --set rte=1", 2, "Did you mean 'rate'"),
        ("train --set rate", 2, "key=value"),
        ("train --device gpu7", 2, "gpu7"),
        ("train --method tats", 1, "--sampling grid"),
        ("train --set passes=1e308", 2, "from 0 to 1,000,000"),
        ("eval clip-freeze", 2, "--method clip-freeze"),
        ("eval nowhere", 1, "not a run"),
        ("eval --method fused --ways 7-5", 2, "rising range"),
        ("eval --method fused --ways 7", 1, "needs 7 classes"),
        ("eval --method fused --shots 6", 1, "needs 7 clips"),
        ("compare clip-freez fused", 2, "Did you mean 'clip-freeze'"),
    ],
)
def test_a_mistake_ends_in_a_message_and_writes_nothing(fsar, tmp_path, words, status, message):
    result = fsar(words)
    assert (result.exit_code, result.stdout) == (status, "")
    assert message in result.stderr
    assert not list(tmp_path.iterdir())
