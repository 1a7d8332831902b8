"""Trained weights replace a head that needs no training only if they beat it by more than chance could."""

import numpy as np
import pytest
import torch

import fsar
from fsar.train.fit.training import TrainingJob
from fsar.train.fit.validation import gain_over_untrained
from fsar.train.runs import METRICS
from tests.factories.caches import make_cache
from tests.factories.runs import brief_run, same_weights, whole_and_resumed_runs

SCORED = {"episodes": 200, "settings": {"precision": "float32"}}


class Distracted(fsar.Head):
    """Compares mean frames, and also where the points start, which says nothing of a class."""

    needs_training = False

    def __init__(self, settings, inputs):
        super().__init__(settings, inputs)
        self.distraction = torch.nn.Parameter(torch.tensor(2.0))
        self.register_buffer("projection", torch.randn(16, 8))

    @classmethod
    def reads(cls, settings):
        return ("frames", "tracks")

    def calibrate(self, videos, constant):
        self.projection *= 1.2

    def encode(self, features):
        places = self.distraction * features["tracks"][:, 0].flatten(1) @ self.projection
        return {"video": torch.cat([features["frames"].float().mean(1), places], 1)}

    def score(self, prototypes, query, text):
        return -torch.cdist(query["video"], prototypes["video"])


def scores(run, cache):
    return [
        (each.accuracy, each.confusion) for each in fsar.evaluate(run, cache, method=Distracted, **SCORED)
    ]


def test_a_run_that_does_not_win_scores_exactly_as_no_run(cache, tmp_path):
    settings = {"method": Distracted, "seed": 4, "rate": 1e-3}
    run = brief_run(cache, tmp_path / "a", **settings)
    assert scores(run, cache) == scores(None, cache)
    assert run.kept.startswith("Keeping the untrained classifier")
    assert scores(brief_run(cache, tmp_path / "b", require_gain=False, **settings), cache) != scores(
        None, cache
    )


def test_without_validation_it_trains_only_where_the_user_asks(tmp_path):
    cache = make_cache(tmp_path / "cache", classes={"train": 3, "test": 5})
    for steps in (None, 0):
        run = brief_run(cache, tmp_path / str(steps), method=Distracted, steps=steps, seed=4)
        assert (run.steps, scores(run, cache)) == (0, scores(None, cache))
        assert run.kept.startswith("Keeping the untrained classifier, since without validation")
    assert brief_run(cache, tmp_path / "fixed", method=Distracted).best_step == 4
    for asked in ({"passes": 1}, {"require_gain": False}, {"method": "trokens"}):
        assert TrainingJob(cache, asked).plan.steps == 100


def test_a_run_that_wins_is_kept(cache, tmp_path):
    run = brief_run(cache, tmp_path, method=Distracted, rate=0.3, steps=12)
    assert run.kept.startswith(f"Keeping the weights of step {run.best_step}. Against")
    assert scores(run, cache)[0][0] > scores(None, cache)[0][0] + 15


@pytest.mark.parametrize("rate", [1e-3, 0.3])
def test_a_run_stopped_before_any_of_its_writes_makes_the_same_choice(cache, tmp_path, monkeypatch, rate):
    whole, *others = whole_and_resumed_runs(
        cache, tmp_path, monkeypatch, method=Distracted, rate=rate, steps=10
    )
    assert (whole.best_step > 0) == (rate == 0.3)
    for resumed in others:
        assert same_weights(resumed, whole)
        assert resumed.read_json(METRICS) == whole.read_json(METRICS)


def test_validation_has_the_shots_that_its_classes_can_fill(cache, tmp_path):
    small = make_cache(tmp_path, classes={"train": 2, "val": 2}, clips=4)
    assert [TrainingJob(each, {"shots": 2}).plan.val_shots for each in (cache, small)] == [(1, 5), (1, 3)]
    with pytest.raises(fsar.FsarError, match="5-shot episode needs 6 clips"):
        TrainingJob(small, {"val_shots": "1,5"})


def judged(accuracies, asked=100):
    """`accuracies` are (weights, shots, classes, clips), the untrained head's first."""
    *_, classes, clips = accuracies.shape
    right = np.rint(asked * accuracies.reshape(*accuracies.shape[:2], -1)).astype(int)
    answers = np.stack([right, np.full_like(right, asked)], 1)
    best = int(right[1:].sum((1, 2)).argmax())
    return gain_over_untrained(answers, best, np.arange(classes).repeat(clips), (1, 5))


def with_gains(gains):
    """The untrained head, and one candidate with these gains in points (shots, classes, clips)."""
    return np.stack([np.full_like(gains, 0.5), 0.5 + gains / 100])


def test_the_noise_is_that_of_the_classes_however_many_episodes_there_are():
    gains = np.broadcast_to(np.array([9.0, -3, 1, 5, -2])[:, None], (2, 5, 10))
    few, many = (judged(with_gains(gains), asked) for asked in (100, 10_000))
    assert few.noise == pytest.approx(many.noise)
    assert few.by_shots == {1: 2, 5: 2}
    assert few.noise == pytest.approx(2.132 * 5 / 5**0.5, rel=0.03)  # t(4) × deviation / √classes
    assert not few.wins
    assert judged(with_gains(gains + 3)).wins


def test_classes_that_agree_because_of_one_clip_each_do_not_win():
    gains = np.zeros((2, 3, 10))
    gains[:, :, 0] = 30
    assert not judged(with_gains(gains)).wins
    assert judged(with_gains(np.full_like(gains, 3))).wins


def test_a_win_at_one_shot_does_not_pay_for_a_loss_at_five():
    gain = judged(with_gains(np.broadcast_to(np.array([10.0, -2])[:, None, None], (2, 5, 10))))
    assert not gain.wins
    assert "+10.0 points at 1-shot and -2.0 points at 5-shot, and a loss" in str(gain)


def test_the_best_of_many_worthless_candidates_rarely_wins_and_a_real_gain_does():
    rng, wins = np.random.default_rng(0), {0: 0, 0.06: 0}
    for _ in range(200):
        for real in wins:
            changes = real + rng.normal(0, 0.05, (20, 1, 12, 1)) + rng.normal(0, 0.05, (20, 2, 12, 5))
            wins[real] += judged(0.5 + np.concatenate([np.zeros_like(changes[:1]), changes])).wins
    assert wins[0] < 0.1 * 200
    assert wins[0.06] > 0.85 * 200
