from pathlib import Path

import pytest

from fsar.pipeline.settings import FeatureSettings
from tests.factories.models import save_clip, save_dino


@pytest.fixture(scope="session")
def shared():
    """The folder of public clips and split lists that lies beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not (folder / "data").is_dir():
        pytest.skip("needs the public test files in ../shared")
    return folder


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """Feature settings whose models are tiny, so that a video takes milliseconds."""
    folder = tmp_path_factory.mktemp("models")
    dino, clip = save_dino(folder / "dino"), save_clip(folder / "clip")
    return FeatureSettings.preset("lite", dino=str(dino), clip=str(clip), points=16, clusters=4)


@pytest.fixture(scope="session")
def tiny_flags(tiny):
    """The same settings, for the command line."""
    return ["--preset", "lite", "--dino", tiny.dino, "--clip", tiny.clip, "--points", "16", "--clusters", "4"]
