import pytest

from tests.factories.caches import make_cache


@pytest.fixture(scope="session")
def cache(tmp_path_factory):
    """Six training, five validation and five test classes of six clips, with a view and grid points."""
    layers = {"motion.grid": {"sampling": "grid"}, "appearance@1": {}, "motion@1": {}, "clip@1": {}}
    return make_cache(
        tmp_path_factory.mktemp("trainer") / "cache", layers=layers | {"video": {"model": "tiny"}}
    )
