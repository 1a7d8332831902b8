import json

import torch
from click.testing import CliRunner

from benchmarks.none_of_these import __main__ as benchmark
from benchmarks.none_of_these.episodes import Shape
from fsar.jobs.predict.none.rule import coefficients_for
from tests.factories.caches import make_cache


def test_a_rule_fitted_on_one_cache_rejects_other_classes_in_the_other(tmp_path, monkeypatch):
    classes = {"train": 3, "val": 2, "test": 2}
    caches = [make_cache(tmp_path / str(seed), classes=classes, grid=4, seed=seed) for seed in (0, 1)]
    width = caches[0].spec("clip", "frames").shape[-1]
    rivals = torch.randn(20, width, generator=torch.Generator().manual_seed(0))
    monkeypatch.setattr(benchmark, "rival_text", lambda _: rivals)
    monkeypatch.setattr(benchmark, "SHAPES", {Shape(2, 3): 1.0, Shape(2, 3, none=True): 1.0})
    monkeypatch.setattr(benchmark, "STATISTICS", {"gait": benchmark.STATISTICS["gait"]})
    arguments = [tmp_path / "0", tmp_path / "1", "--episodes", 10, "--fit", tmp_path / "rule.json"]

    result = CliRunner().invoke(benchmark.main, list(map(str, arguments)), catch_exceptions=False)

    for line in result.stdout.splitlines()[2:4]:
        kept, same_set, _ = map(float, line.split("|")[3].split("/"))
        assert (kept > 80, same_set < 20) == (True, True), line
    fitted = json.loads((tmp_path / "rule.json").read_text())["gait"]
    assert {k: [*x] for k, x in fitted.items()} == {k: [*x] for k, x in coefficients_for(["gait"]).items()}
