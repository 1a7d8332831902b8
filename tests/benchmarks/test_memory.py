import pytest
import torch
from click.testing import CliRunner

from benchmarks.memory import GIB, RESERVED, SimulatedGpu, main, measure
from fsar.train.settings.run_settings import resolve

CAPACITY = 16 * 10**9 - RESERVED


def test_the_gpu_counts_what_lives_and_refuses_what_does_not_fit():
    with SimulatedGpu(1000) as gpu:
        x = torch.ones(100, device="meta", requires_grad=True)
        loss = x.exp()[:10].sum()  # which saves the exponentials
        assert gpu.used == 804
        with pytest.raises(torch.OutOfMemoryError):
            x + 1
        del loss
        assert (gpu.used, gpu.peak) == (400, 804)


@pytest.mark.parametrize("recipe", ["trokens/ssv2", "tats/ssv2", "clip-fsar/ssv2", "mvp-shot/ssv2"])
def test_the_largest_case_of_each_recipe_fits_16_gb(recipe):
    peaks = measure(resolve({"recipe": recipe, "shots": 5}), "ViT-B-16", 4, CAPACITY)
    assert 4 * GIB < peaks.step <= CAPACITY
    assert GIB < peaks.scoring <= CAPACITY


def test_a_step_is_split_only_where_it_does_not_fit():
    settings = resolve({"recipe": "mvp-shot/hmdb51"})
    roomy, tight = (measure(settings, "ViT-B-16", 4, capacity) for capacity in (39 * GIB, 3 * GIB))
    assert (roomy.chunks, roomy.step > CAPACITY) == (1, True)
    assert tight.chunks > 9


@pytest.mark.parametrize(("gigabytes", "status"), [("16", 0), ("1.5", 1)])
def test_the_command_prints_a_row_for_each_case_and_fails_where_one_does_not_fit(gigabytes, status):
    result = CliRunner().invoke(main, ["--only", "trokens-table5: TATs", "--gigabytes", gigabytes])
    assert (result.exit_code, result.output.count("| trokens-table5: TATs |")) == (status, 2)
    assert ("does not fit" in result.output) == bool(status)


def test_the_default_method_fits_16_gb():
    peaks = measure(resolve({"shots": 5}), "ViT-B-16", 1, CAPACITY)
    assert 0 < peaks.step <= CAPACITY
    assert peaks.step > 2 * measure(resolve({"shots": 5, "ways": 5}), "ViT-B-16", 1, CAPACITY).step
    assert 0 < peaks.scoring <= CAPACITY
