from importlib.util import find_spec

import pytest

from fsar.pipeline.trackers.cotracker3 import network, tracker
from fsar.pipeline.trackers.cotracker3.model import load_model, random_weights

SMALL = (64, 96)


@pytest.fixture(scope="session")
def cotracker_weights(tmp_path_factory):
    if find_spec("cotracker") is None:
        pytest.skip("needs the cotracker package")
    path = tmp_path_factory.mktemp("cotracker") / "random.pth"
    random_weights(path, seed=0)
    return path


@pytest.fixture
def small_frames(monkeypatch):
    """CoTracker resizes frames to SMALL instead of 384 × 512, which leaves its encoder a 32nd of the work."""

    def load_small(weights):
        model = load_model(weights)
        model.model_resolution = SMALL
        return model

    monkeypatch.setattr(tracker, "load_model", load_small)


@pytest.fixture
def brief(small_frames, monkeypatch):
    """And it iterates twice, where a test does not compare it with the package's predictor."""
    monkeypatch.setattr(network, "ITERATIONS", 2)
