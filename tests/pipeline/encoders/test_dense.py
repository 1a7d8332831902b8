import cv2
import numpy as np
import pytest
import torch

from fsar.pipeline.encoders.dense import SHAPE, dense_motion
from fsar.train.heads.fused.cues import flow_cues

TEXTURE = cv2.GaussianBlur(np.random.default_rng(0).integers(0, 256, (320, 320, 3), np.uint8), (0, 0), 1)


def walker(*, left=20, top=20, across=3, down=1, pan=0):
    """Ten frames in which a textured block crosses a textured scene, seen by a camera that may pan."""
    frames = []
    for t in range(10):
        scene, x, y = TEXTURE[:96].copy(), left + across * t, top + down * t
        scene[y : y + 40, x : x + 30] = TEXTURE[200:240, :30]
        frames.append(scene[:, pan * t : pan * t + 128])
    return np.stack(frames)


def cues(frames):
    return flow_cues(torch.from_numpy(dense_motion(np.ascontiguousarray(frames)))[None])


def alike(a, b):
    return float(a @ b.T)


@pytest.mark.parametrize("shape", [(4, 1, 1), (8, 2, 640), (9, 640, 3), (128, 24, 32)], ids=str)
@pytest.mark.parametrize("most", [1, 256], ids=["black", "noise"])
def test_any_clip_gives_finite_values(shape, most):
    motion = dense_motion(np.random.default_rng(0).integers(0, most, (*shape, 3), np.uint8))
    assert motion.shape == SHAPE
    assert np.isfinite(motion).all()
    assert not motion[shape[0] - 1 :].any()


@pytest.mark.parametrize("change", [{"left": 55, "top": 35}, {"left": 40, "pan": 1}], ids=str)
def test_neither_the_actors_place_nor_a_pan_hides_how_it_moves(change):
    usual, moved = cues(walker())["gait"], cues(walker(**change))["gait"]
    other = cues(walker(top=40, across=0, down=-3))["gait"]
    assert alike(usual, moved) > 0.9 > alike(usual, other)


def test_the_mirrored_layer_is_that_of_the_mirrored_clip():
    usual, flipped = cues(walker()), cues(walker()[:, :, ::-1])
    assert alike(usual["mirrored"], flipped["gait"]) > 0.97
    assert alike(usual["gait"], flipped["gait"]) < 0.8
