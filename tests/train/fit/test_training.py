import shlex
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from click.testing import CliRunner
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from fsar.cli import main
from fsar.errors import CacheError, FsarError, UsageError
from fsar.stores.cache import Cache, open_cache
from fsar.train.data.extraction_hints import MissingLayerError
from fsar.train.evaluation.evaluate import evaluate
from fsar.train.fit.step import Stepper
from fsar.train.fit.training import TrainingJob, train
from fsar.train.machine import Machine
from fsar.train.model import Model
from fsar.train.runs import CHECKPOINT, WEIGHTS, hold_run, open_run
from tests.factories.caches import make_cache
from tests.factories.runs import BRIEF, brief_run, contents, same_weights, whole_and_resumed_runs
from tests.factories.videos import moving_texture, write_video

SETTINGS = {
    "trokens": [
        {"sampling": "grid", "points": 4, "draw_points": False, "use_views": False},
        {"intra": False, "inter": False, "variant": "grid"},
        {"descriptor": "displacement", "delta": 2, "block": "prose", "precision": "bfloat16"},
        {"bins": 8, "depth": 2, "width": 32, "heads": 2, "recipe": "ssv2"},
    ],
    "tats": [{"ways": 3, "shots": 2, "queries": 2, "batch": 2}],
    "mvp-shot": [
        {"psti": False},
        {"mvfa": False, "metric": "bi-mhm", "text": False},
        {"levels": [2, 3], "alpha": [1, 2, 3], "interaction": "single-modal", "smoothing": 0.1},
        {"interaction": "multi-modal", "shots": 2, "precision": "bfloat16"},
    ],
    "clip-fsar": [
        {"recipe": "hmdb51", "tune_clip": False, "shots": 2, "precision": "bfloat16"},
        {"merge": "after", "text": False, "dropout": 0},
    ],
    "fused": [
        {"precision": "bfloat16", "shots": 2, "points": 4, "mirror": False, "text": False},
        {
            "version": 1,
            "text": False,
            "points": 4,
            "clip_cue": False,
            "centre": False,
            "remove_camera": False,
        },
        {
            "version": 1,
            "precision": "bfloat16",
            "shots": 2,
            "gate_names": False,
            "weigh_points": False,
            "psti": False,
        },
        dict.fromkeys(
            ("trajectory", "fit_weights", "dino_cue", "variation_cue", "path_cue", "speed_cue"), False
        )
        | {"version": 1},
    ],
}


@pytest.mark.parametrize(
    ("method", "settings"), [(m, s) for m, many in SETTINGS.items() for s in many], ids=str
)
def test_every_setting_trains_and_scores(cache, tmp_path, method, settings):
    run = brief_run(cache, tmp_path, method=method, **settings)
    one, three = evaluate(run.path, cache, shots=[1, 3], episodes=100)
    assert 35 < one.accuracy < three.accuracy
    assert one.parameters == sum(each.numel() for each in run.head().parameters() if each.requires_grad)
    if settings.get("text") is False:
        assert not one.uses_class_names


def test_training_learns_and_keeps_the_best_weights(tmp_path):
    cache = make_cache(tmp_path / "cache", classes={"train": 16, "val": 5}, noise=0.5)
    settings = {"method": "trokens", "steps": 40, "rate": 1e-2, "validations": 4, "val_episodes": 200}
    run = brief_run(cache, tmp_path / "run", **settings)
    curve = dict(run.curves["val/accuracy"])
    assert list(curve) == [0, 10, 20, 30, 40]
    assert curve[run.best_step] == max(curve.values()) > curve[0] + 3
    one, five = evaluate(run, cache, split="val", episodes=200, settings={"precision": "float32"})
    assert (one.accuracy + five.accuracy) / 2 == pytest.approx(curve[run.best_step])
    assert five.accuracy == pytest.approx(dict(run.curves["val/accuracy_5_shot"])[run.best_step])
    board = EventAccumulator(str(run.path / "tensorboard")).Reload()
    assert {event.step: event.value for event in board.Scalars("val/accuracy")} == pytest.approx(curve)


def test_the_untrained_start_is_kept_when_training_does_harm(cache, tmp_path):
    harmed = brief_run(cache, tmp_path / "a", method="mvp-shot", rate=3.0)
    assert harmed.best_step == 0
    assert same_weights(harmed, brief_run(cache, tmp_path / "b", method="mvp-shot", steps=0))


@pytest.mark.parametrize("classes", [{"train": 6, "val": 5, "test": 5}, {"train": 8, "test": 5}])
def test_training_reads_no_test_video(tmp_path, monkeypatch, classes):
    cache, read = make_cache(tmp_path / "cache", classes=classes, clips=3), set()
    stored = Cache.stored
    monkeypatch.setattr(Cache, "stored", lambda *given: read.update(given[3]) or stored(*given))
    run = brief_run(cache, tmp_path / "run")
    assert read == set(range(len(cache.ids) - 15))
    plan = run.record.plan
    assert len(plan["train_classes"]) == 6
    assert len(plan["val_classes"]) == classes.get("val", 2)
    assert not set(plan["train_classes"]) & set(plan["val_classes"])


def test_streaming_gives_the_same_weights_as_memory(cache, tmp_path, monkeypatch):
    devices, storage_device = [], Machine.storage_device
    monkeypatch.setattr(
        Machine, "storage_device", lambda *given: devices.append(storage_device(*given)) or devices[-1]
    )
    settings = {"method": "trokens", "points": 4, "steps": 10, "rate": 1e-2}
    kept = brief_run(cache, tmp_path / "a", **settings)
    streamed = brief_run(cache, tmp_path / "b", memory=0, **settings)
    assert devices == [torch.device("cpu"), None]
    assert kept.curves == streamed.curves
    assert same_weights(kept, streamed)
    assert kept.curves != brief_run(cache, tmp_path / "c", seed=1, **settings).curves


def test_episodes_in_several_passes_give_the_same_update(cache, tmp_path, monkeypatch):
    settings = {"method": "trokens", "batch": 3, "use_views": False, "rate": 1e-2}
    whole = brief_run(cache, tmp_path / "a", **settings)
    monkeypatch.setattr(Machine, "batch_bytes", 1_400_000)  # two episodes
    apart = brief_run(cache, tmp_path / "b", **settings)
    assert dict(apart.curves["train/loss"]) == pytest.approx(dict(whole.curves["train/loss"]), rel=1e-3)


@pytest.fixture(scope="module")
def unvalidated(tmp_path_factory):
    """A cache on which the last weights are kept, so that they show every step."""
    views = {"appearance@1": {}, "motion@1": {}, "clip@1": {}}
    return make_cache(tmp_path_factory.mktemp("three") / "cache", classes={"train": 3}, layers=views)


def test_a_killed_run_resumes_to_the_same_weights(unvalidated, tmp_path):
    settings = BRIEF | {"steps": 12, "validations": 3, "points": 4}
    script = f"""
import os, signal, torch
from fsar.train.fit.step import Stepper
from fsar.train.fit.training import train
torch.set_num_threads({torch.get_num_threads()})
step = Stepper.step
Stepper.step = lambda self, n, batches: os.kill(os.getpid(), 9) if n == 6 else step(self, n, batches)
train({str(unvalidated.location)!r}, {str(tmp_path / "killed")!r}, settings={settings!r})
"""
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == -signal.SIGKILL
    killed = open_run(tmp_path / "killed")
    assert (killed.finished, killed.read_notes(CHECKPOINT)["step"]) == (False, 4)
    resumed = train(unvalidated, killed.path, precision="float32")
    undisturbed = train(unvalidated, tmp_path / "whole", settings=settings)
    assert resumed.best_step == 12
    assert same_weights(resumed, undisturbed)
    assert resumed.curves == undisturbed.curves


@pytest.mark.parametrize("validated", [False, True])
def test_a_run_stopped_before_any_of_its_writes_resumes_alike(
    cache, unvalidated, tmp_path, monkeypatch, validated
):
    settings = {"method": "clip-fsar", "rate": 1e-3}  # it has dropout
    whole, *others = whole_and_resumed_runs(
        cache if validated else unvalidated, tmp_path, monkeypatch, **settings
    )
    assert len(others) >= 9
    for resumed in others:
        assert same_weights(resumed, whole)
        assert resumed.curves == whole.curves


def test_a_loss_that_is_not_finite_stops_the_run_and_keeps_the_checkpoint(cache, tmp_path, monkeypatch):
    step = Stepper.step

    def poisoned(self, number, batches):
        if number == 2:
            for each in self.head.parameters():
                each.data.fill_(float("nan"))
        return step(self, number, batches)

    monkeypatch.setattr(Stepper, "step", poisoned)
    with pytest.raises(FsarError, match=r"loss is not finite by step 3.*checkpoint, of step 2"):
        brief_run(cache, tmp_path, method="trokens")
    run = open_run(tmp_path)
    assert not run.finished
    assert all(t.isfinite().all() for name in (WEIGHTS, CHECKPOINT) for t in run.read_tensors(name).values())
    assert evaluate(run, cache, shots=1, episodes=50)[0].accuracy > 35


def test_the_folder_follows_the_settings_and_the_data(cache, unvalidated):
    paths = [
        TrainingJob(cache, {}).path,
        TrainingJob(cache, {"seed": 1}).path,
        TrainingJob(cache, {"text": False}).path,
        TrainingJob(unvalidated, {}).path,
    ]
    assert len(set(paths)) == 4
    assert paths[0].parent == Path("runs")
    assert (
        TrainingJob(open_cache(str(cache.location)), {"seed": "0", "device": "cpu", "memory": 0}).path
        == paths[0]
    )


def test_features_that_are_stored_otherwise_get_a_run_of_their_own(tmp_path):
    a, b = (
        make_cache(tmp_path / each, classes={"train": 2}, clips=2, layers={"clip": {"precision": each}})
        for each in ("float32", "bfloat16")
    )
    assert TrainingJob(a, {}).path != TrainingJob(b, {}).path
    brief_run(a, tmp_path / "run", method="clip-freeze")
    with pytest.raises(FsarError, match=f"other videos, features.*fsar eval .*run --cache {b.location}"):
        brief_run(b, tmp_path / "run", method="clip-freeze")


def test_a_variant_that_differs_in_more_than_was_asked_is_taken_only_by_name(tmp_path):
    usual = {"clustering": "kmeans", "seeding": "largest"}
    layers = {
        "motion": usual,
        "motion.both": {"clustering": "bipartite", "seeding": "first"},
        "motion.grid": {"sampling": "grid", "points": 4},
    }
    cache = make_cache(tmp_path, classes={"train": 2}, clips=2, layers=layers)
    with pytest.raises(MissingLayerError, match="other than --variant both, whose clustering is bipartite"):
        TrainingJob(cache, {"seeding": "first"})
    with pytest.raises(MissingLayerError, match=r"points is 4, not 8.*--sampling grid --variant grid2$"):
        TrainingJob(cache, {"method": "tats"})
    for settings, layer in [
        ({"seeding": "first", "clustering": "bipartite"}, "motion.both"),
        ({"method": "tats", "tracked_points": 4}, "motion.grid"),
        ({"method": "tats", "variant": "grid"}, "motion.grid"),
    ]:
        assert TrainingJob(cache, settings).layers["motion"] == layer


def test_a_variant_without_the_caches_views_is_pointed_out(cache):
    usual, grid = (TrainingJob(cache, {"method": method}).plan for method in ("trokens", "tats"))
    assert (usual.views, usual.notes, grid.views) == (1, (), 0)
    assert "layer motion.grid has 0" in grid.notes[0]


def test_a_finished_run_is_neither_trained_again_nor_overwritten(cache, unvalidated, tmp_path, monkeypatch):
    run = train(cache, tmp_path, method="mvp-shot", **BRIEF)
    assert [(s.split, s.ways, s.shots, s.episodes) for s in run.results] == [
        ("test", 5, 1, 10_000),
        ("test", 5, 5, 10_000),
    ]
    before = contents(tmp_path)
    assert tmp_path / CHECKPOINT not in before
    monkeypatch.setattr(Cache, "stored", None)
    assert train(cache, tmp_path).results == train(cache, tmp_path, steps=4, ways=5).results == run.results
    for other, message in [({"steps": 5}, "steps is 4, not 5"), ({"method": "fused"}, "method is mvp-shot")]:
        with pytest.raises(FsarError, match=message):
            train(cache, tmp_path, **other)
    with pytest.raises(FsarError, match="trained on other videos"):
        train(unvalidated, tmp_path)
    assert contents(tmp_path) == before


def test_a_folder_that_is_no_run_is_left_alone(cache, tmp_path):
    (tmp_path / "thesis.txt").write_text("mine")
    for out in (tmp_path, tmp_path / "thesis.txt"):
        with pytest.raises(FsarError, match="not a run"):
            brief_run(cache, out)
    assert contents(tmp_path) == {tmp_path / "thesis.txt": b"mine"}


def test_only_one_process_trains_a_run(cache, tmp_path):
    with (
        hold_run(tmp_path, TrainingJob(cache, BRIEF).record),
        pytest.raises(FsarError, match="Another process"),
    ):
        brief_run(cache, tmp_path)
    assert brief_run(cache, tmp_path).finished


def test_training_leaves_the_callers_random_state(cache, tmp_path):
    state = torch.get_rng_state()
    brief_run(cache, tmp_path, method="clip-fsar").head()
    assert torch.equal(state, torch.get_rng_state())


def test_small_data_is_trained_on_and_the_run_says_how(tmp_path, capsys):
    cache = make_cache(tmp_path / "cache", classes={"train": 3, "val": 2, "test": 3}, clips=3)
    run = train(cache, tmp_path / "run", method="mvp-shot", steps=2, progress=True)
    assert (run.record.plan["ways"], run.record.plan["queries"]) == (3, 2)
    assert [(score.ways, score.shots) for score in run.results] == [(3, 1)]
    said = capsys.readouterr().err
    assert all(text in said for text in ("episodes are 3-way", "2 validation classes", "no 5-shot score"))
    for settings, message in [({"ways": 5}, "needs 5 classes"), ({"shots": 3}, "needs 4 clips")]:
        with pytest.raises(FsarError, match=message):
            train(cache, tmp_path / "refused", **settings)
    assert not (tmp_path / "refused").exists()


def test_a_run_that_cannot_follow_validation_has_a_length_from_the_data(cache, unvalidated):
    for plan in (
        TrainingJob(unvalidated, {"require_gain": False}).plan,
        TrainingJob(cache, {"schedule": "steps"}).plan,
    ):
        assert (plan.steps, plan.interval) == (100, None)
    given = {"passes": 100, "ways": 5, "queries": 1, "batch": 2}
    assert TrainingJob(cache, given).plan.steps == 100 * 36 / (2 * 10)


def test_fewer_training_clips_are_even_nested_and_seeded(cache):
    whole = TrainingJob(cache, {}).plan
    few, more, other, every = (
        TrainingJob(cache, {"train_clips": count, "seed": seed}).plan
        for count, seed in [(14, 0), (25, 0), (14, 1), (99, 0)]
    )
    assert (sorted(few.train.counts), sorted(more.train.counts)) == ([2, 2, 2, 2, 3, 3], [4, 4, 4, 4, 4, 5])
    assert set(few.train.ids) < set(more.train.ids) < set(every.train.ids) == set(whole.train.ids)
    assert few.train.ids != other.train.ids
    assert few.train.ids == tuple(cache.ids[row] for row in few.train.rows)
    assert few.val.ids == whole.val.ids
    assert "only 36 training clips" in every.notes[0]
    with pytest.raises(UsageError, match=r"train_clips is 11.*at least 12"):
        TrainingJob(cache, {"train_clips": 11})


def test_what_the_cache_lacks_is_named(unvalidated, tmp_path):
    with pytest.raises(MissingLayerError, match=r"fsar extract folder .* --sampling grid --variant grid"):
        TrainingJob(unvalidated, {"method": "tats"})
    with pytest.raises(UsageError, match=r"points is 9, but layer motion .* has 8"):
        TrainingJob(unvalidated, {"points": 9})
    with pytest.raises(CacheError, match="no variant 'big'"):
        TrainingJob(unvalidated, {"variant": "big"})
    with pytest.raises(UsageError, match="needs sampling grid"):
        TrainingJob(unvalidated, {"method": "tats", "sampling": "semantic"})
    with pytest.raises(FsarError, match="no training split"):
        TrainingJob(make_cache(tmp_path, classes={"test": 2}), {})


def test_a_step_stays_on_the_device_and_never_asks_it_for_a_value(cache):
    """Tensors on the meta device have no values, and refuse to mix with those on the CPU."""
    job = TrainingJob(cache, BRIEF | {"points": 4, "batch": 2})
    meta = replace(job.machine, device=torch.device("meta"))
    model = Model.new(cache, job.layers, job.settings, meta, job.plan.train.classes)
    videos = model.videos(job.plan.train, use_views=True, draw_points=True)
    stepper = Stepper(model.head, videos, job.plan, job.settings.training)
    assert stepper.step(0, stepper.batches(0)).is_meta


def test_the_command_in_the_error_adds_what_is_missing_and_that_trains(tmp_path, tiny_flags):
    for k in range(2):
        for i in range(2):
            frames = moving_texture(8, (96, 64), (2 - 4 * k, i), 2 * k + i)
            write_video(tmp_path / f"my clips/class{k}/{i}.mp4", frames, fps=10)
    cache = str(tmp_path / "cache")
    first = [
        "extract",
        "folder",
        "--data",
        str(tmp_path / "my clips"),
        "--cache",
        cache,
        "--as-split",
        "train",
    ]
    assert CliRunner().invoke(main, first + tiny_flags).exit_code == 0
    rates = {"rate": 0, "clip_rate": 1e-3}
    for name, settings in {
        "tuned": {"method": "clip-fsar", "tune_clip": True, **rates},
        "all": {"tune_clip": True, "clustering": "bipartite", "seeding": "first", "tracked_points": 8},
    }.items():
        with pytest.raises(MissingLayerError) as missing:
            TrainingJob(cache, settings)
        result = CliRunner().invoke(main, shlex.split(missing.value.args[1])[1:])
        assert result.exit_code == 0, result.output
        run = brief_run(cache, tmp_path / name, **settings)
        assert evaluate(run, cache, split="train", ways=2, shots=1, episodes=10)[0].seen_classes == 2
    assert (run.layers["motion"]["clustering"], run.layers["motion"]["points"]) == ("bipartite", 8)
    start = (
        brief_run(cache, tmp_path / "start", method="clip-fsar", tune_clip=True, steps=0).head().state_dict()
    )
    tuned = open_run(tmp_path / "tuned").head().state_dict()
    assert {name.split(".")[0] for name in start if not torch.equal(start[name], tuned[name])} == {"tail"}
    untrained = brief_run(cache, tmp_path / "untrained", tune_clip=True, steps=None).head().state_dict()
    assert all(torch.equal(start[name], untrained[name]) for name in start if name.startswith("tail."))
    assert not untrained["in_run"]  # which would add the learned cue, at its random start
