import av
import numpy as np
import pytest

from fsar.errors import FsarError, UsageError
from fsar.pipeline.video.write import CODECS, write_video
from tests.factories.videos import moving_texture


@pytest.mark.parametrize("extension", CODECS)
def test_frames_of_odd_size_come_back(tmp_path, extension):
    frames, path = moving_texture(10, (63, 47)), tmp_path / f"v{extension.upper()}"
    write_video(path, iter(frames), fps=12.5)
    with av.open(path) as container:
        decoded = list(container.decode(video=0))
    assert decoded[-1].time - decoded[0].time == pytest.approx(9 / 12.5)
    pixels = np.stack([frame.to_ndarray(format="rgb24") for frame in decoded])
    assert np.abs(pixels[:, :47, :63].astype(int) - frames).mean() < 15


def test_what_cannot_be_written(tmp_path):
    with pytest.raises(UsageError, match=r"\.mp4"):
        write_video(tmp_path / "v.txt", moving_texture(), fps=10)
    with pytest.raises(FsarError, match="no frames"):
        write_video(tmp_path / "v.mp4", [], fps=10)
    assert not any(tmp_path.iterdir())
