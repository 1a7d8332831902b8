import numpy as np
import pytest

from tests.factories.videos import moving_texture, write_video
from tests.jobs.predict.conftest import _tiny_and_private, extracted  # noqa: F401
from tests.pipeline.video.numbered import encode

ACTIONS = {
    "falling": ((0, 2), (1, 0.2, 0.2)),
    "rising": ((0, -2), (0.2, 1, 0.2)),
    "sliding": ((2, 0), (0.2, 0.2, 1)),
    "unrelated": ((0, 0), (1, 1, 1)),
}
"""Each action's velocity and tint. Even models with random weights tell them apart."""
SCRIPT = [("sliding", 4.0), ("falling", 3.5), ("rising", 4.5)]


def acted(script=SCRIPT, seed=99):
    """One texture that does each action in turn, at 10 frames a second."""
    steps, tints = zip(
        *(ACTIONS[name] for name, seconds in script for _ in range(round(10 * seconds))), strict=True
    )
    (texture,) = moving_texture(1, seed=seed)
    frames = np.stack([np.roll(texture, (y, x), (0, 1)) for x, y in np.cumsum(steps, 0)])
    return (frames * np.array(tints)[:, None, None]).astype(np.uint8)


def lossless(path, frames):
    return encode(path, frames, "ffv1", fps=10, pix_fmt="bgr0")


@pytest.fixture(scope="package")
def examples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")
    for name, _ in SCRIPT:
        for take in range(3):
            write_video(folder / name / f"{take}.mp4", acted([(name, 3)], seed=take), fps=10)
    return folder


@pytest.fixture(scope="package")
def recording(tmp_path_factory):
    return lossless(tmp_path_factory.mktemp("recording") / "day.mkv", acted())
