"""Training and scoring where memory is short."""

import pytest
import torch

import fsar
from fsar.errors import FsarError
from fsar.train.data.loader import VideoLoader
from fsar.train.fit.step import Stepper
from fsar.train.fit.training import TrainingJob
from fsar.train.heads import METHODS
from fsar.train.machine import Machine
from tests.factories.runs import brief_run, same_weights
from tests.train.heads import tiny

TROKENS = {"method": "trokens", "points": 4, "batch": 3, "rate": 1e-2}


def limit(monkeypatch, method, name, most):
    """Make a method of the head run out of memory on more than `most` videos or episodes."""
    work, sizes = getattr(METHODS[method], name), []

    def limited(head, arrays, *others):
        sizes.append(len(next(iter(arrays.values()))))
        if sizes[-1] > most:
            raise RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`")
        return work(head, arrays, *others)

    monkeypatch.setattr(METHODS[method], name, limited)
    return sizes


def gradients(stepper, batches, chunks):
    found = {}
    stepper.chunks = chunks
    stepper.optimizer.step = lambda: found.update(
        {name: each.grad for name, each in stepper.head.named_parameters() if each.grad is not None}
    )
    found["loss"] = stepper.step(1, batches)
    return found


@pytest.mark.parametrize("settings", [{"method": "fused", "points": 4}, TROKENS, {"method": "tats"}])
def test_chunks_give_the_gradient_of_the_whole_pass_with_the_same_views_and_points(cache, settings):
    job = TrainingJob(
        cache, settings | {"steps": 3, "queries": 1, "precision": "float32", "max_grad_norm": None}
    )
    model = job.model()
    model.head.calibrate([], None)
    for each in model.head.parameters():  # layers that start at zero would stop the gradient
        each.data += 0.05 * torch.randn(each.shape, generator=torch.Generator().manual_seed(0))
    videos = model.videos(job.plan.train, use_views=True, draw_points=True)
    stepper = Stepper(model.head, videos, job.plan, job.settings.training)
    assert stepper.chunks == 1
    whole, *split = (gradients(stepper, stepper.batches(1), chunks) for chunks in (1, 3, 10))
    assert whole["loss"][0] > 0
    assert sum(each.any() for each in whole.values()) > 20
    for each in split:
        torch.testing.assert_close(each, whole, rtol=1e-3, atol=2e-5)


def test_chunks_leave_dropout_as_it_is_while_clip_is_tuned(cache):
    job = TrainingJob(
        cache, {"method": "clip-fsar", "steps": 3, "ways": 3, "queries": 3, "precision": "float32"}
    )
    model = job.model()
    stepper = Stepper(model.head, model.videos(job.plan.train), job.plan, job.settings.training)
    stepper.head, features, _ = tiny.build("clip-fsar", tune_clip=True, dropout=0.5)
    found = []
    for chunks in (1, 5):
        found.append(gradients(stepper, iter([features | {"labels": tiny.LABELS}]), chunks))
        stepper.head.zero_grad()
    assert found[0]["tail.proj"].any()
    torch.testing.assert_close(*found, rtol=1e-3, atol=2e-5)


def test_a_step_that_runs_out_of_memory_is_made_again_in_chunks(cache, tmp_path, monkeypatch):
    whole = brief_run(cache, tmp_path / "a", **TROKENS)
    sizes = limit(monkeypatch, "trokens", "encode", 7)
    split = brief_run(cache, tmp_path / "b", **TROKENS)
    assert 30 in sizes
    for name, curve in whole.curves.items():
        assert dict(split.curves[name]) == pytest.approx(dict(curve), rel=1e-3)


def test_features_give_way_first_and_a_failed_step_leaves_no_gradient(cache, tmp_path, monkeypatch):
    monkeypatch.setattr(Machine, "batch_bytes", 1_400_000)  # two passes a step
    calm = brief_run(cache, tmp_path / "a", **TROKENS)
    loss, seen = Stepper._loss, []

    def failing_once(stepper, *given):
        seen.append((stepper.videos._preloaded is not None, stepper.chunks))
        if len(seen) == 4:  # the second pass of the second step
            raise torch.OutOfMemoryError
        return loss(stepper, *given)

    monkeypatch.setattr(Stepper, "_loss", failing_once)
    disturbed = brief_run(cache, tmp_path / "b", **TROKENS)
    assert seen == [(True, 1)] * 4 + [(False, 1)] * 6
    assert disturbed.curves == calm.curves
    assert same_weights(disturbed, calm)


def test_features_that_do_not_fit_after_all_are_streamed(cache, tmp_path, monkeypatch):
    calm, tried = brief_run(cache, tmp_path / "a", **TROKENS), []
    monkeypatch.setattr(
        VideoLoader, "preload", lambda *_: tried.append(1) or torch.empty(2**60, dtype=torch.uint8)
    )
    assert brief_run(cache, tmp_path / "b", **TROKENS).curves == calm.curves
    assert tried == [1]


def test_a_step_that_never_fits_ends_in_a_message(cache, tmp_path, monkeypatch):
    monkeypatch.setattr(Stepper, "_loss", lambda *_: bytearray(2**60))
    with pytest.raises(FsarError, match="ran out of memory"):
        brief_run(cache, tmp_path, **TROKENS)


def test_features_take_half_of_what_the_step_leaves(monkeypatch):
    monkeypatch.setattr(Machine, "free_bytes", lambda _: 15)
    monkeypatch.setattr("fsar.train.machine.free_memory", lambda: 20)
    gpu = Machine(device=torch.device("cuda", 0), precision="float32")
    assert [str(gpu.storage_device(size, 11)) for size in (2, 3, 11)] == ["cuda:0", "cpu", "None"]
    cpu = Machine(device=torch.device("cpu"), precision="float32")
    assert [str(cpu.storage_device(size, 11)) for size in (2, 3)] == ["cpu", "None"]


def test_scoring_in_smaller_batches_gives_the_same_scores(cache, monkeypatch):
    options = {"method": "clip-freeze", "episodes": 40, "settings": {"precision": "float32"}}
    whole = fsar.evaluate(None, cache, **options)
    videos, episodes = (limit(monkeypatch, "clip-freeze", name, 7) for name in ("encode", "score"))
    assert fsar.evaluate(None, cache, **options) == whole
    assert min(videos[0], episodes[0]) > 7
