"""The benchmark at its smallest: which rows it gives, and that the tracks agree. No time is checked."""

import json
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import pytest
from click.testing import CliRunner

from benchmarks.speed import __main__ as speed
from benchmarks.speed import processes, sizes
from benchmarks.speed.bench import Bench
from benchmarks.speed.rows import Row, Target
from benchmarks.speed.sections import h100
from benchmarks.speed.sides.__main__ import answer
from fsar.pipeline.trackers.cotracker3 import model
from fsar.train.heads import METHODS

TINY = replace(sizes.QUICK, width=64, lite_clips=1, episodes=4, matrix=32)


@pytest.fixture
def bench(tmp_path, monkeypatch):
    """Runs the benchmark with its sides in this process, which spares each the import of torch."""
    run = processes.run

    def run_here(command, environment=None):
        if "benchmarks.speed.sides" not in command:
            return run(command, environment)
        answer(command[-2], Path(command[-1]))
        return processes.Finished(1.0, 10**9, "")

    def invoke(*words):
        out = tmp_path / "speed.json"
        flags = ["--quick", "--no-tuned", "--device", "cpu", "--scratch", str(tmp_path), "--out", str(out)]
        ended = CliRunner().invoke(speed.main, [*flags, *words], catch_exceptions=False)
        return ended, json.loads(out.read_text()) if out.exists() else None

    monkeypatch.setattr(processes, "run", run_here)
    monkeypatch.setattr(sizes, "QUICK", TINY)
    return invoke


def targets(results):
    return {row["name"]: row["target"]["limit"] for row in results["rows"] if row["target"]}


@pytest.mark.skipif(find_spec("cotracker") is None, reason="needs the cotracker package")
def test_without_a_peer_it_says_so_and_our_tracks_are_the_predictors(bench, monkeypatch):
    kind = type(model._build(0))
    build = kind.__init__
    monkeypatch.setattr(
        kind, "__init__", lambda self, **given: build(self, model_resolution=(64, 96), **given)
    )

    def as_on_a_gpu(bench):
        monkeypatch.setattr(Bench, "on_gpu", True)
        return h100.targets(bench)

    monkeypatch.setitem(speed.SECTIONS, "h100", as_on_a_gpu)
    ended, results = bench("--only", "extract,h100")
    assert ended.exit_code == 0, ended.output
    assert "CoTracker's own predictor and a plain float32 loop" in ended.stdout
    assert list(targets(results).values()) == [3, 3, 6, 0, 0.05, 40, 2, 30]
    frames, tracks = results["rows"][3:5]
    assert frames["value"] == 0
    assert 0 < tracks["value"] < 0.05
    assert tracks["met"]


def test_the_other_sections_give_every_target_and_say_what_they_leave_out(bench, monkeypatch):
    monkeypatch.setattr(Bench, "has_cotracker", False)
    ended, results = bench("--only", "extract,floors,step,eval", "--only", "scoring,reading,h100")
    assert ended.exit_code == 0, ended.output
    found = targets(results)
    assert found["4 test episodes on 60 videos"] == 500
    assert {limit for name, limit in found.items() if name.startswith("`trokens` step, 10 videos")} == {10}
    assert all(found[f"Scoring 4 episodes, `{method}`"] == 1 for method in METHODS)
    assert found["Reading random videos from the page cache"] == 0.5
    assert found["A streamed `fused` step's wait for its videos"] == 5
    assert ended.stdout.count("Left out, since the cotracker package is not installed") == 2
    assert "Left out, since this run has no GPU" in ended.stdout


def test_a_failing_section_keeps_its_rows_and_the_next_one_runs(bench, monkeypatch, tmp_path):
    def failing(_):
        yield Row(table="training", name="fast", value=9.99, unit="×", target=Target("≥", 10))
        assert "| fast | 9.99× | ≥ 10×: MISSED |" in (tmp_path / "speed.md").read_text("utf-8")
        processes.run(["sh", "-c", "echo out of luck; exit 3"])

    def sound(_):
        yield Row(table="overheads", name="small", value=0.5, unit="s", target=Target("≤", 0.5))

    monkeypatch.setitem(speed.SECTIONS, "step", failing)
    monkeypatch.setitem(speed.SECTIONS, "eval", sound)
    ended, results = bench("--only", "step,eval")
    assert ended.exit_code == 1
    assert [row["met"] for row in results["rows"]] == [False, True]
    assert results["failures"] == {"step": "sh ended with status 3:\nout of luck"}
    assert "FAILED, step: out of luck" in ended.stdout


@pytest.mark.parametrize(
    ("words", "message"),
    [(["--only", "stpe"], "'stpe' is not one of"), (["--peer", "."], "is not a checkout of")],
)
def test_wrong_usage_is_refused_before_any_work(bench, words, message):
    ended, results = bench(*words)
    assert (ended.exit_code, results) == (2, None)
    assert message in ended.output
