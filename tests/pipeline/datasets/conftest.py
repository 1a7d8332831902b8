import pytest

from fsar.pipeline.datasets import ListingOptions, list_videos
from tests.pipeline.datasets.trees import touch


@pytest.fixture
def read(tmp_path):
    touch(tmp_path, "v/a.mp4", "w/a.mp4", "v/été.mp4", "v/ne\u0301.mp4")

    def read(content, **options):
        (tmp_path / "clips.CSV").write_bytes(content.encode() if isinstance(content, str) else content)
        return list_videos("csv", tmp_path, ListingOptions(**options))

    return read
