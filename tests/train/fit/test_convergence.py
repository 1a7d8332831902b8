"""A run of no given length goes on while validation improves."""

import pytest

from fsar.errors import FsarError
from fsar.train.fit.convergence import MAX_VALIDATIONS, plateaus, validation_interval
from fsar.train.fit.step import Stepper
from fsar.train.fit.training import TrainingJob
from tests.factories.runs import brief_run, same_weights
from tests.train.fit.test_validation import Distracted

OPEN = {"method": Distracted, "steps": None, "validations": 10}


def stages(accuracies, losses=None):
    losses = losses or [1] * len(accuracies)
    return [plateaus(accuracies[:count], losses[:count]) for count in range(1, len(accuracies) + 1)]


def test_the_first_plateau_lowers_the_rate_and_the_second_ends_the_run():
    assert stages([50, 50.1, 49, 50, 50, 50]) == [0, 0, 0, 1, 1, 2]
    assert stages([50, 49, 49, 55, 54, 54, 54, 54, 56, 56, 56]) == [0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 2]


def test_a_falling_loss_counts_as_progress_at_chance():
    assert stages([20] * 7, [1.6, 1.58, 1.56, 1.54, 1.52, 1.5, 1.48]) == [0] * 7


def test_a_loss_that_is_near_zero_already_does_not_prolong_a_run():
    assert stages([99.9] * 6, [0.01 / 2**n for n in range(6)]) == [0, 0, 0, 1, 1, 2]


def test_a_run_that_reaches_the_limit_ends_at_the_lower_rate():
    assert stages(list(range(MAX_VALIDATIONS + 1)))[-7:] == [0, 1, 1, 1, 1, 1, 1]


def test_validation_stays_cheap_beside_the_steps(cache):
    settings = [{}, {"steps": 125}, {"val_episodes": 3000}]
    assert [TrainingJob(cache, each).plan.val_episodes for each in settings] == [250, 2000, 3000]
    assert [validation_interval(*clips, 20) for clips in [(360, 100), (200, 720), (2700, 720)]] == [
        25,
        72,
        135,
    ]


def test_a_run_that_learns_nothing_ends_soon_and_one_that_learns_goes_on(cache, tmp_path):
    idle, learning = (brief_run(cache, tmp_path / str(rate), rate=rate, **OPEN) for rate in (1e-6, 1e-2))
    assert idle.steps == 5 * 25 < learning.steps < TrainingJob(cache, OPEN).plan.steps
    rates = dict(idle.curves["train/rate"])
    assert rates[5] < rates[25] < rates[30] == rates[75] == 1e-6
    assert rates[80] == rates[125] == pytest.approx(1e-7)
    with pytest.raises(FsarError, match="holds another run, whose steps"):
        TrainingJob(cache, {"method": Distracted, "steps": idle.record.plan["steps"]}, idle.path)


def test_a_run_resumes_exactly_at_either_rate_and_after_its_last_step(cache, tmp_path, monkeypatch):
    settings, step = OPEN | {"rate": 0.1}, Stepper.step
    whole = brief_run(cache, tmp_path / "whole", **settings)
    for stop in (30, whole.steps - 10):
        with monkeypatch.context() as patch:
            patch.setattr(Stepper, "step", lambda s, n, b, stop=stop: step(s, n, b) if n < stop else 1 / 0)
            with pytest.raises(ZeroDivisionError):
                brief_run(cache, tmp_path / "stopped", **settings)
    with monkeypatch.context() as patch:
        patch.setattr("fsar.train.runs.Run.write_scores", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            brief_run(cache, tmp_path / "stopped", **settings)
    resumed = brief_run(cache, tmp_path / "stopped", **settings)
    assert resumed.curves == whole.curves
    assert same_weights(resumed, whole)
