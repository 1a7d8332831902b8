import tarfile
from pathlib import Path

import pytest


@pytest.fixture
def release(tmp_path, monkeypatch):
    """A folder of what release 6b91fba wrote, which must never be made again with later code.

    `clips` are 24 generated videos, and `dino` and `clip` are tiny seeded models. `cache` has their features,
    with tokens, one view and a `grid` variant. `runs` has a run of each trainable method and one that was
    interrupted. `expected.json` has the release's scores and probabilities.
    """
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "user-cache"))
    with tarfile.open(Path(__file__).with_name("6b91fba.tar.xz")) as archive:
        archive.extractall(tmp_path / "release", filter="data")
    return tmp_path / "release"
