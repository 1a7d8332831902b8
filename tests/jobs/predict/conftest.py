import shutil

import pytest

import fsar
from fsar.pipeline import settings
from fsar.pipeline.extractor import Extractor
from tests.factories.videos import moving_texture, write_video

VELOCITIES = {"falling": (0, 2), "moving_left": (-2, 0), "moving_right": (2, 0)}


@pytest.fixture(autouse=True)
def _tiny_and_private(tiny, monkeypatch, tmp_path):
    """The presets are the tiny models, and the user's cache folder is the test's."""
    for preset in ("lite", "accurate"):
        monkeypatch.setitem(settings.PRESETS, preset, tiny)
    monkeypatch.setattr("pooch.os_cache", lambda name: tmp_path / "user-cache" / name)


@pytest.fixture(scope="package")
def clips(tmp_path_factory):
    """Three classes of four clips, called 0.mp4 to 3.mp4."""
    folder = tmp_path_factory.mktemp("clips")
    for label, (name, velocity) in enumerate(VELOCITIES.items()):
        for take in range(4):
            frames = moving_texture(8, velocity=velocity, seed=10 * label + take)
            write_video(folder / name / f"{take}.mp4", frames, fps=10)
    return folder


@pytest.fixture(scope="package")
def cache(clips, tiny, tmp_path_factory):
    """The same clips as a training split, in float32 so that batches of other sizes agree closely."""
    path = tmp_path_factory.mktemp("cache")
    features = {name: getattr(tiny, name) for name in ("dino", "clip", "points", "clusters")}
    fsar.extract("folder", clips, path, preset="lite", as_split="train", precision="float32", **features)
    return fsar.open_cache(path)


@pytest.fixture(scope="package")
def run_of(cache, tmp_path_factory):
    """A briefly trained run of a method."""
    folder = tmp_path_factory.mktemp("runs")

    def run(method, **settings):
        steps = {"steps": 2, "rate": 0.01} if "freeze" not in method and "zero" not in method else {}
        return fsar.train_head(
            cache, folder / "-".join([method, *settings]), method=method, **steps, **settings
        )

    return run


@pytest.fixture
def support(clips, tmp_path):
    """A folder that a test may change, with the first two clips of each class."""
    return shutil.copytree(clips, tmp_path / "support", ignore=shutil.ignore_patterns("[23].mp4"))


@pytest.fixture
def extracted(monkeypatch):
    """Every request that reaches the models."""
    requests, start = [], Extractor.start
    monkeypatch.setattr(Extractor, "start", lambda self, batch: requests.extend(batch) or start(self, batch))
    return requests
