import threading
import time

import pytest
import torch

from fsar.cores import MAX_WORKERS, map_on_cores, part_size, use_threads

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def _threads_restored():
    before = torch.get_num_threads()
    yield
    use_threads(before)


@pytest.mark.parametrize(
    ("cores", "parts", "workers", "threads"),
    [(1, 3, 1, 1), (3, 6, 3, 1), (4, 2, 2, 2), (16, 16, MAX_WORKERS, 2)],
)
def test_the_cores_work_at_once_and_the_results_keep_their_order(cores, parts, workers, threads):
    use_threads(cores)
    together = threading.Barrier(workers, timeout=60)

    def work(part):
        together.wait()
        return part, threading.get_ident(), torch.get_num_threads(), torch.is_grad_enabled()

    order, names, counts, gradients = zip(*map_on_cores(work, range(parts), CPU), strict=True)
    assert order == tuple(range(parts))
    assert len(set(names)) == workers
    assert (set(counts), set(gradients)) == ({threads}, {False})
    assert torch.get_num_threads() == cores


def test_cores_that_do_not_divide_evenly_are_all_used():
    use_threads(5)
    together = threading.Barrier(2, timeout=60)
    found = map_on_cores(lambda _: (together.wait(), torch.get_num_threads())[1], range(2), CPU)
    assert sorted(found) == [2, 3]


def test_another_device_is_fed_by_the_caller_alone():
    use_threads(4)
    names = map_on_cores(lambda _: time.sleep(0.01) or threading.get_ident(), range(4), torch.device("meta"))
    assert set(names) == {threading.get_ident()}


@pytest.mark.parametrize("in_caller", [True, False])
def test_an_error_in_either_worker_stops_both_and_reaches_the_caller(in_caller):
    use_threads(2)
    caller, begun = threading.get_ident(), []

    def work(part):
        begun.append(part)
        if (threading.get_ident() == caller) == in_caller:
            raise MemoryError
        time.sleep(0.05)

    with pytest.raises(MemoryError):
        map_on_cores(work, range(500), CPU)
    assert len(begun) < 500
    assert torch.get_num_threads() == 2


@pytest.mark.parametrize(
    ("cores", "items", "limit", "size"),
    [(1, 60, 7, 7), (2, 60, 7, 6), (2, 60, 100, 30), (16, 292, 34, 19), (4, 3, 9, 1), (2, 5, 0, 1)],
)
def test_parts_stay_within_the_limit_and_are_shared_evenly(cores, items, limit, size):
    use_threads(cores)
    assert part_size(items, limit, CPU) == size
