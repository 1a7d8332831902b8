import numpy as np
import pytest

from fsar.pipeline.trackers.base import Tracks
from fsar.pipeline.video.clip import DecodedClip
from fsar.pipeline.views import View

WIDTH, HEIGHT, COUNT = 80, 60, 24


@pytest.fixture(scope="module")
def dot():
    """A white pixel that crosses a black clip, and its track."""
    frames = np.zeros((COUNT, HEIGHT, WIDTH, 3), np.uint8)
    x, y = 3 + 3 * np.arange(COUNT), 55 - 2 * np.arange(COUNT)
    frames[np.arange(COUNT), y, x] = 255
    xy = np.stack([(2 * x + 1) / WIDTH - 1, (2 * y + 1) / HEIGHT - 1], -1)[:, None]
    clip = DecodedClip.of(frames, np.arange(COUNT) / 10, (WIDTH, HEIGHT))
    return clip, Tracks(xy.astype(np.float32), np.ones((COUNT, 1), bool))


def test_tracks_move_with_the_pictures(dot):
    clip, tracks = dot
    views = [View.draw(clip, "a/b", number, flippable=True) for number in range(12)]
    hidden = 0
    for view in views:
        assert (np.diff(view.frames) > 0).all()
        for picture, xy, visible in zip(view.images(clip), *view.tracks(clip, tracks), strict=True):
            where = np.argwhere(picture[..., 0] > 60)
            assert len(where) == visible[0]
            hidden += not visible[0]
            if visible[0]:
                np.testing.assert_allclose(
                    (xy[0, ::-1] + 1) / 2 * picture.shape[:2] - 0.5, where[0], atol=1e-3
                )
    assert hidden
    assert {view.flip for view in views} == {False, True}
    assert len({tuple(view.frames) for view in views}) == len(views)


def test_view_zero_is_the_clip_and_flips_need_leave(dot):
    clip, _ = dot
    np.testing.assert_array_equal(
        View.draw(clip, "a", 0, flippable=True).images(clip), clip.frames[clip.cached_indices]
    )
    assert not any(View.draw(clip, "a", number, flippable=False).flip for number in range(1, 30))


def test_colour_factors():
    clip = DecodedClip.of(np.full((8, 2, 2, 3), (200, 100, 0), np.uint8), np.arange(8.0), (2, 2))

    def coloured(*factors):
        return View(frames=clip.cached_indices, box=(0, 0, 2, 2), colour=factors).images(clip)[0, 0, 0]

    grey = 0.299 * 200 + 0.587 * 100
    np.testing.assert_allclose(coloured(0.5, 1, 1), (100, 50, 0), atol=1)
    np.testing.assert_allclose(coloured(1, 1, 0), (grey,) * 3, atol=1)
    np.testing.assert_allclose(coloured(1, 0.5, 1), (100 + grey / 2, 50 + grey / 2, grey / 2), atol=1)
