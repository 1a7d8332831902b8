import numpy as np
import pytest
import torch
from click.testing import CliRunner

from benchmarks.accuracy.__main__ import difference, main
from benchmarks.accuracy.folds import folds
from benchmarks.accuracy.probabilities import reliability, rows
from fsar.errors import FsarError
from fsar.stores.cache import Cache
from fsar.train.data.episodes import EpisodePool
from tests.factories.caches import make_cache

SWEEP = """
ways = [3]
shots = [1]
row = [
    { name = "fused" },
    { name = "the same" },
    { name = "frozen", settings = { method = "dino-freeze" } },
]
"""


def pool(classes):
    return EpisodePool.of(
        "all", [(f"c{n}", f"c{n}/{k}", 2 * n + k) for n in range(classes) for k in range(2)]
    )


def test_each_class_is_held_out_once_and_never_trained_on_meanwhile():
    dealt = list(folds(pool(17), 5, seed=0))
    assert sorted(name for _, held_out in dealt for name in held_out.classes) == list(pool(17).classes)
    assert all(sorted(train.ids + held_out.ids) == sorted(pool(17).ids) for train, held_out in dealt)
    assert dealt[0][1].classes != next(folds(pool(17), 5, seed=1))[1].classes


def test_too_few_classes_are_refused():
    with pytest.raises(FsarError, match="need 10"):
        next(folds(pool(9), 5, seed=0))


def test_the_interval_is_of_the_paired_differences():
    assert difference(np.array([11.0, 53, 91, 73]), np.array([10.0, 50, 90, 70])) == "+2.0 ± 1.1"


def test_accuracy_is_given_for_each_band_of_the_top_probability():
    probabilities = torch.tensor([[[0.95, 0.05], [0.7, 0.3]], [[0.8, 0.2], [0.01, 0.99]]])
    assert reliability(probabilities.log()) == ["75.0", "86.0", "–", "50.0", "100.0"]


def test_names_that_fit_help_and_identical_ones_count_for_nothing(tmp_path):
    cache = make_cache(tmp_path / "cache", noise=3.0)
    alike = torch.ones(6, *cache.constant("clip", "text").shape[1:])
    found = {(naming, shots): figures for _, naming, shots, *figures in rows(cache, "val", alike)}
    assert float(found["the actions", "1"][0]) > float(found["none", "1"][0])
    assert found["unrelated words", "5"] == found["none", "5"]


def test_it_compares_rows_without_embedding_a_test_video(tmp_path, monkeypatch):
    cache = make_cache(tmp_path / "cache", classes={"train": 4, "val": 2, "test": 3}, clips=4)
    (tmp_path / "rows.toml").write_text(SWEEP)
    read, original = set(), Cache.read

    def recording(self, layer, array, rows, **more):
        if array == "patches":  # a training job looks for copies among the frames of every split
            read.update(rows.tolist())
        return original(self, layer, array, rows, **more)

    monkeypatch.setattr(Cache, "read", recording)
    options = ["--cache", str(tmp_path / "cache"), "--seeds", "0", "--episodes", "50", "--steps", "2"]
    result = CliRunner().invoke(main, [str(tmp_path / "rows.toml"), *options], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    figures = [line.split("|")[2].strip() for line in result.stdout.splitlines()[2:5]]
    assert float(figures[0]) > 80
    assert figures[1] == "+0.0 ± 0.0"
    assert read == {*cache.rows("train", []).tolist(), *cache.rows("val", []).tolist()}
