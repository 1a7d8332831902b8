"""A head's work that has no trained weights is done once for each video and view."""

import numpy as np
import pytest
import torch

import fsar
from fsar.train.data.loader import BatchRequest
from fsar.train.fit.step import Stepper
from fsar.train.fit.training import TrainingJob
from tests.factories.runs import brief_run, same_weights


class Centred(fsar.Head):
    """`frames` comes back changed, `tracks` unchanged, and `visible` not at all."""

    def __init__(self, settings, inputs):
        super().__init__(settings, inputs)
        self.project = torch.nn.Linear(inputs.shapes["frames"][-1], 8)
        self.motion = torch.nn.Linear(2, 8)
        self.register_buffer("centre", torch.zeros(inputs.shapes["frames"][-1]))

    @classmethod
    def reads(cls, settings):
        return ("frames", "tracks", "visible")

    def calibrate(self, videos, constant):
        self.centre.copy_(next(iter(videos))["frames"].float().mean((0, 1)))

    def precompute(self, features):
        frames = features["frames"].float().mean(1) - self.centre
        return {"frames": frames, "seen": features["visible"].sum((1, 2)), "tracks": features["tracks"]}

    def encode(self, features):
        features = self.precomputed(features)
        motion = self.motion(features["tracks"].mean((1, 2))) / features["seen"][:, None]
        return {"video": self.project(features["frames"]) + motion}

    def score(self, prototypes, query, text):
        return -torch.cdist(query["video"], prototypes["video"])


class Flipped(Centred):
    def encode(self, features):
        return super().encode(features | {"visible": features["visible"].flip(1)})


@pytest.mark.parametrize("memory", [None, 0])
def test_each_view_is_computed_once_and_the_run_is_the_same(cache, tmp_path, monkeypatch, memory):
    sizes, precompute = [], Centred.precompute
    monkeypatch.setattr(
        Centred,
        "precompute",
        lambda head, given: sizes.append(len(given["frames"])) or precompute(head, given),
    )
    settings = {"method": Centred, "steps": 12, "rate": 1e-2, "memory": memory}
    once = brief_run(cache, tmp_path / "once", **settings)
    assert sum(sizes) == 2 * 36 + 30
    each_time = brief_run(cache, tmp_path / "each", **settings | {"method": Flipped})
    assert sum(sizes) > 12 * 20
    for name, curve in each_time.curves.items():
        assert dict(once.curves[name]) == pytest.approx(dict(curve), rel=1e-4)


def test_a_resumed_run_precomputes_with_what_was_calibrated(cache, tmp_path, monkeypatch):
    settings, step = {"method": Centred, "steps": 12, "rate": 1e-2}, Stepper.step
    whole = brief_run(cache, tmp_path / "whole", **settings)
    with monkeypatch.context() as patch:
        patch.setattr(Stepper, "step", lambda self, n, batches: step(self, n, batches) if n < 11 else 1 / 0)
        with pytest.raises(ZeroDivisionError):
            brief_run(cache, tmp_path / "stopped", **settings)
    resumed = brief_run(cache, tmp_path / "stopped", **settings)
    assert resumed.curves == whole.curves
    assert same_weights(resumed, whole)


@pytest.mark.parametrize("trajectory", [True, False])
def test_fused_keeps_only_what_it_trains_on_of_the_points_that_evaluation_uses(cache, tmp_path, trajectory):
    job = TrainingJob(cache, {"points": 4, "trajectory": trajectory, "precision": "float32"})
    model = job.model()
    raw, stored, first = (
        model.videos(job.plan.train, use_views=True, draw_points=draw) for draw in (True, True, False)
    )
    stored.precompute(model.head.precomputed, tmp_path, lambda count: None)
    assert not list(tmp_path.iterdir())
    (drawn,), (found,), (undrawn,) = (
        videos.batches([BatchRequest(np.arange(36), seed=3)]) for videos in (raw, stored, first)
    )
    assert not found.keys() & {"flow", "patches"}
    assert ("point_patches" in model.head.precomputed(found)) == trajectory
    assert not torch.equal(drawn["tracks"], undrawn["tracks"])
    expected = model.head.precomputed(undrawn)
    del found["labels"]
    torch.testing.assert_close(model.head.precomputed(found), expected)
    torch.testing.assert_close(model.head.encode(found)["tokens"], model.head.encode(undrawn)["tokens"])
