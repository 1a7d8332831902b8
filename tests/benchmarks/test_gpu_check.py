"""The GPU check at its tiny sizes on a CPU, and how it reports failures. No time is checked."""

import os
import time
from copy import deepcopy
from pathlib import Path

import pytest
from click.testing import CliRunner

from benchmarks.gpu_check import __main__ as command
from benchmarks.gpu_check import runner
from benchmarks.gpu_check.runner import Measurement
from benchmarks.speed.workload import Workload


def check(tmp_path, *flags):
    out = tmp_path / "report.md"
    result = CliRunner().invoke(
        command.main, ["--device", "cpu", "--out", out, *flags], catch_exceptions=False
    )
    report = out.read_text("utf-8")
    assert report in result.stdout
    cells = [
        [cell.strip() for cell in line.split("|")[1:-1]] for line in report.splitlines() if line[:2] == "| "
    ]
    return result.exit_code, {name: rest for name, *rest in cells}, report


def test_every_stage_runs_on_a_cpu(tmp_path):
    from fsar.train.heads import METHODS

    status, rows, report = check(tmp_path)
    assert status == 0, report
    assert rows["Machine"][-1].startswith("NO GPU IS USED")
    assert {f"Head {name}" for name in METHODS} <= rows.keys()
    for name in "DINOv2", "extract, a clip", "train trokens, a step", "eval trokens", "detect":
        assert [cell[-1] for cell in rows[name][:3]] == ["s", "%", "B"]
    assert float(rows["Miniature of CoTracker, bfloat16"][-1].split("median of ")[1].split()[0]) > 0


def faulty_stages(scratch, device):
    def fail():
        raise OSError(f"{Path.home()}/a.pt, '/mnt/Jo Bloggs/b.pt' and {scratch}/cache_jo")

    return {
        "raises": fail,
        "crashes": lambda: os._exit(1),
        "differs": lambda: Measurement("by 3 px", failed=True),
        "works": lambda: Measurement("fine", seconds=2, floor=0.5),
    }


def test_failures_are_reported_without_names_or_paths_and_the_other_stages_run(tmp_path, monkeypatch):
    monkeypatch.setenv("USER", "jo")
    monkeypatch.setattr(command, "STAGES", f"{__name__}:faulty_stages")
    status, rows, report = check(tmp_path)
    assert status == 1
    assert rows["raises"][-1] == "FAILED: OSError: …/a.pt, '…/b.pt' and …/cache_USER"
    assert rows["crashes"][-1] == "FAILED: Its process ended."
    assert rows["differs"][-1] == "FAILED: by 3 px"
    assert rows["works"][:2] == ["2 s", "25.0%"]
    assert str(Path(__file__).parents[2]) not in report


def hanging_stages(scratch, device):
    return {"fails": lambda: 1 / 0, "hangs": lambda: time.sleep(600), "waits": lambda: Measurement("fine")}


def test_a_stage_that_hangs_is_stopped_at_the_time_limit(tmp_path, monkeypatch):
    outcomes = runner.run_stages(f"{__name__}:hanging_stages", str(tmp_path), "cpu", 1000)
    assert "ZeroDivisionError" in next(outcomes)[1].result
    later = time.monotonic() + 1000
    monkeypatch.setattr(runner, "monotonic", lambda: later)
    assert [(name, each.result.strip()[:16]) for name, each in outcomes] == [
        ("hangs", "It ran out of ti"),
        ("waits", "No time was left"),
    ]


@pytest.mark.parametrize("part", ["encoder", "tracker", "head"])
def test_a_device_that_computes_wrongly_would_be_noticed(tmp_path, monkeypatch, part):
    from benchmarks.gpu_check import models

    def spoil_second(make, spoil):
        made = []

        def spoiling(*arguments, **options):
            made.append(make(*arguments, **options))
            if len(made) == 2:
                spoil(made[-1])
            return made[-1]

        return spoiling

    def shift(module):
        for weight in module.parameters():
            weight.data = weight.data.roll(1, -1) if weight.ndim else weight.data

    load = Workload(scratch=str(tmp_path), device="cpu", tiny=True, width=64)
    if part == "encoder":
        models.frame_floor(load, "paper", "appearance")
        monkeypatch.setattr(models, "_loaded", spoil_second(models._loaded, lambda each: shift(each.tower)))
        assert models.encoder(load, "paper", "appearance").failed
    elif part == "tracker":
        monkeypatch.setattr(
            models, "miniature", spoil_second(models.miniature, lambda each: shift(each.fnet))
        )
        assert models.tracker_against_cpu(load).failed
    else:
        monkeypatch.setattr(models, "deepcopy", spoil_second(deepcopy, shift))
        assert models.head(load, "trokens").failed
