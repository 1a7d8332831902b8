"""The benchmark at its smallest sizes. No time is checked."""

import json
import sys
from importlib.util import find_spec

import click
import pytest
from click.testing import CliRunner

from benchmarks import processes
from benchmarks.speed import sections, workload
from benchmarks.speed.__main__ import main
from fsar.pipeline.trackers.cotracker3 import model


@pytest.fixture
def bench(tmp_path, monkeypatch):
    """Measures in this process, to save the imports of torch. A peer takes 8 s a step and 2 s an episode."""

    def run_here(python, flag, module, function, request, file, env):
        if function == "peer.step_and_episode":
            file.write_text(json.dumps({"seconds": 6 if "MALLOC_MMAP_MAX_" in env else 8, "episode": 2}))
        else:
            workload.call(function, request, file)
        return processes.Usage(1.0, 10**9, "")

    def invoke(*words):
        out = tmp_path / "speed.json"
        flags = ["--quick", "--device", "cpu", "--scratch", str(tmp_path), "--out", str(out)]
        result = CliRunner().invoke(main, [*flags, *words], catch_exceptions=False)
        return result, json.loads(out.read_text()) if out.exists() else None

    monkeypatch.setattr(processes, "run", run_here)
    monkeypatch.setattr(workload, "QUICK", workload.QUICK | {"width": 64, "clip_frames": 12})
    return invoke


def test_training_is_compared_with_the_peer_and_with_its_floors(bench, tmp_path, monkeypatch):
    monkeypatch.setattr(sections, "find_spec", lambda _: None)
    (tmp_path / "point_tracking").mkdir()
    (tmp_path / "point_tracking/new_point_tracking.py").touch()
    result, tables = bench("--peer", str(tmp_path), "--only", "extract,step,eval", "--only", "floors")
    assert "needs the cotracker package" in result.stdout
    step = tables["step"][-1]
    assert step["Work"] == "A trokens step, 10 videos, float32"
    assert (step["Peer"], step["Tuned peer"]) == ("8 s, 1.0 GB", "6 s, 1.0 GB")
    ratio, seconds = float(step["Peer / ours"][:-1]), float(step["Ours"].split()[0])
    assert ratio == pytest.approx(8 / seconds, rel=0.01, abs=0.06)
    assert tables["eval"][-1]["Peer"] == "100 s, 1.0 GB"
    stages = {row["Stage"].split(",")[0] for row in tables["floors"]}
    assert stages == {"CLIP", "DINOv2", "k-means", "trokens step", "Embedding 20 videos"}
    assert (tmp_path / "speed.md").read_text("utf-8") + "\n" == result.stdout


@pytest.mark.skipif(find_spec("cotracker") is None, reason="needs the cotracker package")
def test_without_a_peer_only_our_extraction_is_timed(bench, monkeypatch):
    kind = type(model._build(0))
    init = kind.__init__
    monkeypatch.setattr(
        kind, "__init__", lambda self, **given: init(self, model_resolution=(64, 96), **given)
    )
    _, tables = bench("--only", "extract")
    assert [row["Work"] for row in tables["extract"]] == [
        f"A clip, tracker in {each}" for each in ("float32", "bfloat16")
    ]
    assert list(tables["extract"][0]) == ["Work", "Ours"]


def test_a_process_gives_its_peak_memory_or_the_reason_for_its_failure():
    usage = processes.run(sys.executable, "-c", "print(len(b'x' * 200_000_000))")
    assert (usage.output, usage.peak > 2e8) == ("200000000\n", True)
    with pytest.raises(click.ClickException, match="failed:\nno luck"):
        processes.run(sys.executable, "-c", "raise SystemExit('no luck')")


@pytest.mark.parametrize(
    ("words", "message"),
    [(["--only", "stpe"], "'stpe' is not one of"), (["--peer", "."], "is not a checkout of")],
)
def test_wrong_usage_is_refused_before_any_work(bench, words, message):
    result, tables = bench(*words)
    assert (result.exit_code, tables) == (2, None)
    assert message in result.output
