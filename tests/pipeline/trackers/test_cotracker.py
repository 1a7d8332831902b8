import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from fsar.errors import FsarError
from fsar.pipeline.trackers.cotracker3.model import load_model
from fsar.pipeline.trackers.cotracker3.network import Chunks, Network
from fsar.pipeline.trackers.cotracker3.tracker import GPU, CoTracker
from tests.pipeline.trackers.conftest import SMALL
from tests.pipeline.trackers.scenes import HEIGHT, WIDTH, pixel_error, scene

TINY = Chunks(batch_frames=1, encoder_frames=1, correlation_tokens=60, transformer_tokens=100)


def predict(weights, video, queries, resolution=None):
    """The package's own predictor: pixel positions, and visibility inside the picture."""
    from cotracker.predictor import CoTrackerPredictor

    predictor = CoTrackerPredictor(weights)
    if resolution:
        predictor.interp_shape = predictor.model.model_resolution = resolution
    asked = np.column_stack([queries[:, 0], ((queries[:, 1:] + 1) * [WIDTH, HEIGHT] - 1) / 2])
    frames = torch.tensor(video).permute(0, 3, 1, 2).float()
    xy, visible = predictor(frames[None], torch.tensor(asked).float()[None], backward_tracking=True)
    xy = xy[0].numpy()
    return xy, visible[0].numpy() & ((xy >= -0.5) & (xy <= [WIDTH - 0.5, HEIGHT - 0.5])).all(-1)


def assert_same(tracks, xy, visible):
    error = pixel_error(tracks.xy, xy).max()
    print(f"largest difference: {error:.5f} px")
    assert error < 0.05
    np.testing.assert_array_equal(tracks.visible, visible)


def ours(weights, device="cpu", precision="float32", chunks=None):
    return CoTracker(weights, device=device, precision=precision, chunks=chunks)


def test_matches_the_predictor_and_would_not_on_the_wrong_video(cotracker_weights):
    video, queries, *_ = scene(0, frames=4, points=24)
    xy, visible = predict(cotracker_weights, video, queries)
    right, wrong = ours(cotracker_weights).track([video, scene(1, frames=4)[0]], [queries, queries])
    assert_same(right, xy, visible)
    assert 0.1 < visible[np.arange(4)[:, None] != queries[:, 0]].mean() < 0.9
    assert np.median(pixel_error(wrong.xy, xy)) > 1
    assert (wrong.visible != visible).any()


@pytest.mark.parametrize(("start", "passes"), [(0, [False]), (2, [True]), (1, [False, True])])
def test_runs_only_the_passes_that_are_needed(cotracker_weights, small_frames, start, passes):
    video, queries, *_ = scene(2, frames=3, points=8)
    queries[:, 0] = start
    queries[:2, 1:] = [[-1, -1], [1, 1]]  # neighbourhoods that cross the border
    tracker, asked = ours(cotracker_weights, chunks=TINY), []
    network = tracker.network
    tracker.network = lambda *arguments: asked.append(arguments[2]) or network(*arguments)
    assert_same(tracker.track([video], [queries])[0], *predict(cotracker_weights, video, queries, SMALL))
    assert asked == [passes]


def test_a_gpus_batches_give_the_tracks_of_single_videos(cotracker_weights, brief):
    videos, queries, *_ = zip(*(scene(seed, n, points=6) for seed, n in enumerate([4, 3, 4])), strict=True)
    videos = [videos[0][:, :201, :133], *videos[1:]]
    queries[2][:, 0] = 0
    batched = ours(cotracker_weights, chunks=replace(GPU, encoder_frames=3)).track(videos, queries)
    for together, alone in zip(batched, ours(cotracker_weights).track(videos, queries), strict=True):
        np.testing.assert_allclose(together.xy, alone.xy, atol=1e-5)
        np.testing.assert_array_equal(together.visible, alone.visible)


def test_bfloat16_stays_close(cotracker_weights, brief):
    video, queries, *_ = scene(0, frames=4, points=16)
    full, half = (
        ours(cotracker_weights, precision=precision).track([video], [queries])[0]
        for precision in ("float32", "bfloat16")
    )
    assert 0 < np.abs(full.xy - half.xy).max() * WIDTH / 2 < 1


def test_ignores_and_keeps_the_callers_precision(cotracker_weights, brief):
    video, queries, *_ = scene(0, frames=2, points=4)
    tracker = ours(cotracker_weights)
    (plain,) = tracker.track([video], [queries])
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.autocast("cpu"):
            (inside,) = tracker.track([video], [queries])
        assert torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_float32_matmul_precision("highest")
    np.testing.assert_array_equal(inside.xy, plain.xy)


def test_keeps_a_precision_that_was_set_for_one_backend(cotracker_weights, brief):
    video, queries, *_ = scene(0, frames=2, points=4)
    matmul = torch.backends.cuda.matmul
    before, matmul.fp32_precision = matmul.fp32_precision, "tf32"
    try:
        ours(cotracker_weights).track([video], [queries])
        assert matmul.fp32_precision == "tf32"
    finally:
        matmul.fp32_precision = before


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_network_stays_on_its_device_and_reads_no_value_back(cotracker_weights, dtype):
    network = Network(load_model(cotracker_weights).to("meta"), dtype, GPU)
    videos = [torch.empty(8, 24, side, 3, dtype=torch.uint8, device="meta") for side in (32, 17)]
    estimates = network(videos, torch.empty(2, 5, 3, device="meta"), [False, True])
    assert (estimates.device.type, estimates.dtype) == ("meta", torch.float32)
    assert estimates.shape == (2, 5, 2, 8, 3)


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_cuda_matches_the_predictor(cotracker_weights):
    videos, queries, *_ = zip(scene(0, 8, 24), scene(1, 8, 24), strict=True)
    full = ours(cotracker_weights, "cuda").track(videos, queries)
    half = ours(cotracker_weights, "cuda", "bfloat16").track(videos, queries)
    for video, asked, exact, rough in zip(videos, queries, full, half, strict=True):
        xy, visible = predict(cotracker_weights, video, asked)
        assert_same(exact, xy, visible)
        assert np.median(pixel_error(rough.xy, xy)) < 0.5


def test_loading_leaves_the_random_state_alone(cotracker_weights):
    code = """
import pathlib, sys, torch
from fsar.pipeline.trackers.cotracker3.tracker import CoTracker
before = torch.manual_seed(7).get_state()
CoTracker(pathlib.Path(sys.argv[1]), device="cpu", precision="float32")
print(torch.equal(before, torch.get_rng_state()))
"""
    assert subprocess.check_output([sys.executable, "-c", code, cotracker_weights], text=True) == "True\n"


def test_reads_safetensors_and_training_checkpoints(cotracker_weights, tmp_path):
    state = torch.load(cotracker_weights)
    save_file(state, tmp_path / "weights.safetensors")
    torch.save({"model": state, "total_steps": 3}, tmp_path / "checkpoint.pth")
    for file in tmp_path.iterdir():
        torch.testing.assert_close(load_model(file).state_dict(), state, rtol=0, atol=0)


def test_bad_weights_are_refused_with_the_reason(cotracker_weights, tmp_path):
    class Touch:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    file, state = tmp_path / "bad.pth", torch.load(cotracker_weights)
    for write, reason in [
        (lambda: file.write_bytes(cotracker_weights.read_bytes()[:5000]), "cut short"),
        (lambda: torch.save(Touch(), file), "plain weights"),
        (lambda: torch.save([1], file), "other weights"),
        (lambda: torch.save(state | {"time_emb": torch.zeros(1, 16, 1110)}, file), "other weights"),
        (lambda: torch.save(state | {"time_emb": state["time_emb"] / 0}, file), "not finite"),
    ]:
        write()
        with pytest.raises(FsarError, match=f"bad.pth .*{reason}.*--tracker flow"):
            load_model(file)
    assert not (tmp_path / "ran").exists()
