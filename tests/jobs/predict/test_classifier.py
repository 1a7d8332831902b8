import json
import shutil

import numpy as np
import pytest
import torch

import fsar
from fsar.jobs.predict.results import LeaveOneOut, Prediction
from fsar.train import machine as hardware
from fsar.train.data.loader import pool_of
from fsar.train.evaluation.scoring import embed, episode_logits
from fsar.train.machine import Machine, MachineSettings
from fsar.train.model import Model, layers_for
from fsar.train.settings.run_settings import resolve
from tests.factories.models import save_clip
from tests.factories.videos import moving_texture, write_video


@pytest.fixture(autouse=True)
def _float32_heads(monkeypatch):
    monkeypatch.setattr(hardware, "pick_precision", lambda device: "float32")


def table(predictions):
    return np.array([list(each.scores.values()) for each in predictions])


@pytest.mark.parametrize(
    ("method", "settings"),
    [
        (None, {}),
        ("fused", {}),
        ("clip-fsar", {}),
        ("trokens", {"points": 8}),
        ("trokens", {"appearance": False}),
    ],
)
def test_scores_equal_those_of_evaluation(method, settings, cache, run_of, support, clips, tiny):
    machine, run = Machine.pick(MachineSettings()), method and run_of(method, **settings)
    if run:
        model = Model.trained(cache, run, machine)
    else:
        model = Model.new(cache, layers_for(cache, resolve({})), resolve({}), machine)
    embedded = embed(model.head, model.videos(pool_of(cache, "train", model.layers.values())))
    episode = ([[0, 1, 2]], [[[0, 1], [4, 5], [8, 9]]], [[2, 7, 10]])
    expected = episode_logits(model.head, embedded, *map(torch.tensor, episode), machine)[0].log_softmax(-1)

    models = {"dino": tiny.dino} if "appearance" in settings else {}  # the run does not read its layer
    classifier = fsar.Classifier(run, precision="float32", **models).fit(support)
    queries = [clips / "falling/2.mp4", clips / "moving_left/3.mp4", clips / "moving_right/2.mp4"]
    found = classifier.predict(queries)

    assert [each.video for each in found] == [str(each) for each in queries]
    assert np.log(table(found)) == pytest.approx(expected.numpy(), abs=2e-4)
    assert (expected[0] - expected[1]).abs().max() > 2e-3  # another query would not pass


@pytest.mark.parametrize("method", [None, "clip-fsar"])
def test_leave_one_out_is_a_fit_without_the_clip(method, run_of, clips):
    counts = {"falling": 1, "moving_left": 3, "moving_right": 2}
    examples = {name: [str(clips / name / f"{i}.mp4") for i in range(n)] for name, n in counts.items()}
    classifier = fsar.Classifier(method and run_of(method))
    result = classifier.fit(examples).leave_one_out()

    assert result.untested == ["falling"]
    assert [truth for truth, _ in result.predictions] == ["moving_left"] * 3 + ["moving_right"] * 2
    for _, prediction in result.predictions[2:4]:
        others = {name: [p for p in paths if p != prediction.video] for name, paths in examples.items()}
        refitted = classifier.fit(others).predict(prediction.video)
        assert np.log(table([prediction])) == pytest.approx(np.log(table(refitted)), abs=1e-3)


def test_a_copy_of_a_clip_does_not_vouch_for_it(support):
    classifier = fsar.Classifier()
    before = classifier.fit(support).leave_one_out().predictions[0][1]
    shutil.copy(support / "falling/0.mp4", support / "falling/copy.mp4")
    after = [prediction for _, prediction in classifier.fit(support).leave_one_out().predictions]
    assert np.log(table([after[0], after[2]])) == pytest.approx(np.log(table([before] * 2)), abs=1e-3)

    shutil.copy(support / "moving_left/0.mp4", support / "moving_left/1.mp4")
    assert classifier.fit(support).leave_one_out().untested == ["moving_left"]

    shutil.copy(support / "moving_right/0.mp4", support / "moving_right/1.mp4")
    (support / "falling/1.mp4").unlink()
    result = classifier.fit(support).leave_one_out()
    assert result.accuracy is None
    assert "no leave-one-out accuracy" in str(result)


def test_the_interval_is_wilsons():
    answer = Prediction(video="", scores={"a": 0.6, "b": 0.4})
    result = LeaveOneOut(predictions=[("a", answer)] * 8 + [("b", answer)] * 2, untested=[])
    assert result.accuracy == 80
    assert result.interval == pytest.approx((49.02, 94.33), abs=0.01)


@pytest.mark.parametrize("method", [None, "fused", "clip-fsar"])
def test_placeholder_names_give_the_scores_of_no_text(method, run_of, support):
    run = method and run_of(method)
    named = {each.name: sorted(each.iterdir()) for each in sorted(support.iterdir())}
    numbered = dict(zip(["class1", "class2", "class3"], named.values(), strict=True))

    def scores(examples, **settings):
        return table(p for _, p in fsar.Classifier(run, **settings).fit(examples).leave_one_out().predictions)

    assert scores(numbered).tolist() == scores(named, text=False).tolist()
    if method == "clip-fsar":  # `fused` may itself distrust the names of a random CLIP
        assert scores(numbered).tolist() != scores(named).tolist()


def test_names_alone_cannot_do_without_names(run_of, support):
    with pytest.raises(fsar.UsageError, match="class names alone"):
        fsar.Classifier(run_of("clip-zero-shot"), text=False).fit(support)


def test_only_the_layers_that_the_head_reads_are_extracted(run_of, support, extracted):
    run = run_of("clip-freeze")
    extracted.clear()
    fsar.Classifier(run).fit(support)
    assert [[layer.kind for layer in request.layers] for request in extracted] == [["clip"]] * 6


def test_a_run_is_held_to_its_own_weights_wherever_they_are(run_of, tiny, tmp_path):
    run = run_of("clip-freeze")
    fsar.Classifier(run, clip=str(shutil.copytree(tiny.clip, tmp_path / "moved")))
    with pytest.raises(fsar.FsarError, match=r"trained on other weights.*clip layer"):
        fsar.Classifier(run, clip=str(save_clip(tmp_path / "other", seed=1)))
    with pytest.raises(fsar.UsageError, match="Leave out --preset"):
        fsar.Classifier(run, preset="paper")


def test_a_run_on_published_tracks_is_refused(run_of, tmp_path):
    path = shutil.copytree(run_of("trokens", points=8).path, tmp_path / "run") / "run.json"
    record = json.loads(path.read_text())
    record["layers"]["motion"] |= {"tracker": "published", "file": str(tmp_path)}
    path.write_text(json.dumps(record))
    with pytest.raises(fsar.FsarError, match="published tracks"):
        fsar.Classifier(path.parent)


def test_a_broken_clip_raises_unless_it_is_handled(run_of, support):
    classifier = fsar.Classifier(run_of("clip-freeze"))
    with pytest.raises(fsar.UsageError, match="`fit` first"):
        classifier.predict("any.mp4")
    for clip in (support / "falling").iterdir():
        clip.write_text("no video")
    with pytest.raises(fsar.VideoError, match=r"0\.mp4 is not a video"):
        classifier.fit(support)
    errors = []
    with pytest.raises(fsar.FsarError, match="'falling' has no clip that can be read"):
        classifier.fit(support, on_error=errors.append)
    assert len(errors) == 2


def test_a_window_scores_as_the_same_frames_in_a_file_of_their_own(tmp_path):
    parts = [moving_texture(10, velocity=v, seed=seed) for seed, v in enumerate([(2, 0), (0, 2), (-2, 0)])]
    files = [write_video(tmp_path / f"{i}.mkv", part, 10, "ffv1") for i, part in enumerate(parts)]
    long = write_video(tmp_path / "long.mkv", np.concatenate(parts * 7), 10, "ffv1")
    classifier = fsar.Classifier().fit(dict(zip(["right", "down", "left"], files, strict=True)))
    kept = sorted((tmp_path / "user-cache").rglob("*"))

    timeline = classifier.predict(long, window=1, stride=1)

    assert [(each.start, each.end) for each in timeline] == [(i, i + 1) for i in range(21)]
    assert [each.label for each in timeline] == ["right", "down", "left"] * 7
    assert np.log(table(timeline[-3:])) == pytest.approx(np.log(table(classifier.predict(files))), abs=1e-3)
    assert sorted((tmp_path / "user-cache").rglob("*")) == kept
