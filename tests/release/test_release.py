"""Caches and runs of release 6b91fba still open, score, resume and train as they did."""

import json
import shlex
import shutil

import cv2
import numpy as np
import pytest

import fsar
from fsar.stores.schema import layer_differences
from fsar.stores.verify import verify
from fsar.train.heads.fused.head import Fused
from fsar.train.heads.fused.version1.head import FusedVersion1

TRAINED = ["fused", "trokens", "tats", "mvp-shot", "clip-fsar"]
EPISODES = {
    "ways": 3,
    "shots": (1, 2),
    "episodes": 200,
    "settings": {"precision": "float32", "device": "cpu"},
}
MACHINE = EPISODES["settings"]


def expected(release, what):
    return json.loads((release / "expected.json").read_text())[what]


def models(release):
    return {"dino": str(release / "dino"), "clip": str(release / "clip")}


def extract(release, cache, **more):
    flags = {"preset": "lite", "points": 16, "clusters": 4, "precision": "float32", "device": "cpu"}
    return fsar.extract("folder", release / "clips", cache, **flags, **models(release), **more)


def assert_same_curves(found, released):
    for name in ("train/loss", "val/loss", "val/accuracy"):
        np.testing.assert_allclose(found.curves[name], released.curves[name], rtol=1e-3, atol=1e-4)
    assert found.best_step == released.best_step


@pytest.mark.parametrize("method", [*TRAINED, "clip-freeze", "dino-freeze", "clip-zero-shot"])
def test_a_method_scores_as_it_did(release, method):
    run = release / "runs" / method if method in TRAINED else None
    scores = fsar.evaluate(run, release / "cache", method=method, **EPISODES)
    assert [score.accuracy for score in scores] == pytest.approx(expected(release, "scores")[method])


@pytest.mark.parametrize("method", TRAINED)
def test_the_settings_of_a_run_give_its_loss_curve_again(release, method):
    released = fsar.open_run(release / "runs" / method)
    again = fsar.train_head(
        release / "cache", release / "again", settings=released.settings.flat(), **MACHINE
    )
    assert_same_curves(again, released)


def test_a_finished_run_is_left_as_it_is_and_an_interrupted_one_resumes(release):
    weights = release / "runs/fused/weights.safetensors"
    before = weights.read_bytes()
    finished = fsar.train_head(release / "cache", release / "runs/fused", **MACHINE)
    assert weights.read_bytes() == before
    assert not fsar.open_run(release / "runs/fused-unfinished").finished
    assert_same_curves(
        fsar.train_head(release / "cache", release / "runs/fused-unfinished", **MACHINE), finished
    )


@pytest.mark.skipif(cv2.__version__ < "5", reason="the release's tracks were made with OpenCV 5's flow")
@pytest.mark.parametrize("method", TRAINED)
def test_a_run_labels_new_videos_as_it_did(release, method, monkeypatch):
    monkeypatch.setattr("torch.cpu.get_capabilities", dict)
    probabilities = expected(release, "probabilities")[method]
    run = fsar.open_run(release / "runs" / method)
    moved = models(release) if method == "fused" else {"clip": str(release / "clip")}
    moved = {"dino": str(release / "dino")} if method in ("trokens", "tats") else moved
    support = {name: [release / f"clips/test/{name}/{take}.mp4" for take in (0, 1)] for name in probabilities}
    (found,) = (
        fsar.Classifier(run, device="cpu", **moved).fit(support).predict(release / "clips/test/wave/2.mp4")
    )
    assert found.scores == pytest.approx(probabilities, abs=0.02)


def test_the_cache_verifies_and_takes_a_new_video_without_redoing_the_others(release):
    assert not verify(release / "cache").damage
    assert extract(release, release / "cache").extracted == 0
    video = (release / "clips/test/wave/0.mp4").read_bytes()
    (release / "clips/test/wave/new.mp4").write_bytes(video + bytes(8))
    assert extract(release, release / "cache").extracted == 1
    cache = fsar.open_cache(release / "cache")
    old, new = (cache.read("motion", "tracks", [cache.ids.index(f"wave/{name}")]) for name in ("0", "new"))
    assert np.median(np.abs(new - old)) < 1e-3
    assert not verify(release / "cache").damage


def test_trokens_trains_without_the_point_mask_until_the_motion_layer_is_redone(release, capsys):
    cache = release / "cache"
    brief = {"method": "trokens", "steps": 2, "val_episodes": 4, "ways": 3, **MACHINE}
    before = fsar.train_head(cache, release / "before", progress=True, **brief)
    assert "--redo motion" in capsys.readouterr().err
    with pytest.raises(fsar.FsarError, match="--redo motion"):
        fsar.train_head(cache, release / "refused", point_mask=True, **brief)
    extract(release, cache, redo=["motion"])
    after = fsar.train_head(cache, release / "after", **brief)
    assert [run.settings.head.point_mask for run in (before, after)] == [False, True]


def test_the_cache_trains_without_dense_motion_and_says_how_to_add_it(release, capsys):
    cache, brief = release / "cache", {"steps": 2, "val_episodes": 4, "ways": 3, **MACHINE}
    before = fsar.train_head(cache, release / "before", progress=True, **brief)
    (line,) = [line for line in capsys.readouterr().err.splitlines() if "--dense" in line]
    assert "version 1 of fused" in line
    assert extract(release, cache, dense=True).extracted == 24
    after = fsar.train_head(cache, release / "after", **brief)
    assert [run.settings.head_class for run in (before, after)] == [FusedVersion1, Fused]
    scores = fsar.evaluate(release / "runs/fused", cache, **EPISODES)
    assert [score.accuracy for score in scores] == pytest.approx(expected(release, "scores")["fused"])


def test_an_interrupted_run_says_which_prompts_let_it_resume(release):
    extract(release, release / "cache", prompt="a clip of {}")
    with pytest.raises(fsar.FsarError, match="extract with --prompt") as refusal:
        fsar.train_head(release / "cache", release / "runs/fused-unfinished", **MACHINE)
    extract(release, release / "cache", prompt=shlex.split(str(refusal.value).split("extract with")[1])[1::2])
    assert fsar.train_head(release / "cache", release / "runs/fused-unfinished", **MACHINE).finished


def test_the_same_videos_give_the_features_that_the_cache_holds(release):
    for name in ("run", "sit"):
        shutil.rmtree(release / "clips/train" / name)
    extract(release, release / "again", clip_tokens=1, views=1)
    old, new = fsar.open_cache(release / "cache"), fsar.open_cache(release / "again")
    for layer in old.layers.keys() - {"motion", "motion@1", "motion.grid", "motion.grid@1"}:
        assert not layer_differences(new.features(layer), old.features(layer))
        rows = new.rows(None, [layer])
        for array in old.layer(layer).arrays:
            before = old.read(layer, array, [old.ids.index(new.ids[row]) for row in rows])
            np.testing.assert_allclose(new.read(layer, array, rows), before, atol=0.02)
    labels = [old.classes.index(name) for name in new.classes]
    np.testing.assert_allclose(new.constant("clip", "text"), old.constant("clip", "text")[labels], atol=1e-4)
