"""Training off the CPU. A meta tensor has no values, so a step that reads or misplaces one fails."""

import pytest
import torch

from fsar.train.fit.step import Stepper
from fsar.train.fit.training import TrainingJob
from fsar.train.heads import METHODS
from fsar.train.machine import Machine
from fsar.train.parts.cuda_graphs import replayed, value_and_slope, with_slope
from fsar.train.parts.matching import otam

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
TRAINED = [name for name, head in METHODS.items() if head.trainable]


def stepper(cache, method, device):
    job = TrainingJob(cache, {"method": method, "steps": 3, "precision": "float32"})
    job.machine = Machine(device=device, precision="float32")
    model = job.model()
    return Stepper(model.head, model.videos(job.plan.train), job.plan, job.settings.training)


@pytest.mark.parametrize("method", TRAINED)
def test_a_step_stays_on_its_device_and_reads_nothing_back(cache, method):
    steps = stepper(cache, method, torch.device("meta"))
    result = steps.step(0, steps.batches(0))
    assert (result.device.type, result.shape) == ("meta", (2,))


@pytest.mark.gpu
@needs_gpu
@pytest.mark.parametrize("method", TRAINED)
def test_a_step_does_not_wait_for_the_gpu(cache, method):
    steps = stepper(cache, method, torch.device("cuda", 0))
    batches = steps.batches(0)
    steps.step(0, batches)  # which captures the graphs
    torch.cuda.set_sync_debug_mode("error")
    try:
        result = steps.step(1, batches)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert result.isfinite().all()


def by_slope(metric, d, setting):
    return with_slope(d, *value_and_slope(metric, d, setting))


@pytest.mark.parametrize(
    ("device", "route"),
    [("cpu", by_slope), pytest.param("cuda", replayed, marks=[pytest.mark.gpu, needs_gpu])],
)
def test_a_replayed_metric_has_the_values_and_gradients_of_the_plain_one(device, route):
    draw = torch.Generator().manual_seed(0)
    both = torch.rand(2, 3, 5, 8, 8, generator=draw).to(device).requires_grad_()
    weights = torch.randn(2, 3, 5, generator=draw).to(device)
    found, expected = torch.stack([route(otam, d, 0.5) for d in both]), otam(both, 0.5)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(each, both, weights)[0] for each in (found, expected)))
