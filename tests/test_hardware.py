import os
import subprocess
import sys
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import torch

import fsar
from fsar.cores import use_threads
from fsar.errors import FsarError
from fsar.hardware import out_of_memory, pick_device
from fsar.pipeline.settings import PRESETS
from fsar.pipeline.threads import thread_counts_borrowed
from tests.factories.videos import moving_texture, write_video

CUDA_13 = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120", "compute_120"]
CUDA_12_6 = ["sm_50", "sm_60", "sm_70", "sm_75", "sm_80", "sm_86", "sm_90"]


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError(),
        torch.AcceleratorError("CUDA error: out of memory"),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
        RuntimeError("cuDNN error: CUDNN_STATUS_ALLOC_FAILED"),
        RuntimeError("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED"),
        RuntimeError("MPS backend out of memory (MPS allocated: 17.5 GB, other allocations: 0.4 GB)"),
    ],
)
def test_a_gpu_that_is_out_of_memory_is_known(error):
    assert out_of_memory(error)


@pytest.mark.parametrize(
    "allocate",
    [
        lambda: torch.empty(2**60, dtype=torch.uint8),
        lambda: np.empty(2**60, np.uint8),
        lambda: cv2.resize(np.zeros((2, 2), np.uint8), (2**30, 2**30)),
    ],
)
def test_a_cpu_that_is_out_of_memory_is_known(allocate):
    with pytest.raises((RuntimeError, MemoryError, cv2.error)) as caught:
        allocate()
    assert out_of_memory(caught.value)


@pytest.mark.parametrize(
    "error",
    [
        torch.AcceleratorError("CUDA error: an illegal memory access was encountered"),
        RuntimeError("CUDA error: CUBLAS_STATUS_EXECUTION_FAILED"),
        FsarError("out of memory.mp4 is damaged."),
    ],
)
def test_other_errors_are_not_taken_for_it(error):
    assert not out_of_memory(error)


def pretend_gpu(monkeypatch, builds, capability):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: builds)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "Some GPU")


@pytest.mark.parametrize("name", [None, "cuda:0"])
@pytest.mark.parametrize(
    ("builds", "capability", "wheel"), [(CUDA_13, (7, 0), "cu126"), (CUDA_12_6, (12, 0), "cu130")]
)
def test_a_gpu_that_torch_was_not_built_for_names_the_wheel(monkeypatch, name, builds, capability, wheel):
    pretend_gpu(monkeypatch, builds, capability)
    with pytest.raises(FsarError, match=f"Some GPU.*pip install .*/whl/{wheel}`.*--device cpu"):
        pick_device(name)
    assert pick_device("cpu").type == "cpu"


@pytest.mark.parametrize(
    ("builds", "capability"),
    [(CUDA_12_6, (7, 0)), (CUDA_13, (7, 5)), (CUDA_13, (8, 9)), (CUDA_13, (13, 0)), (["gfx942"], (9, 4))],
)
def test_any_other_gpu_is_chosen(monkeypatch, builds, capability):
    pretend_gpu(monkeypatch, builds, capability)
    assert pick_device().type == "cuda"


@pytest.fixture
def counts():
    """The thread counts of OpenCV and torch, which start at 3 and 2."""
    before = cv2.getNumThreads(), torch.get_num_threads()
    cv2.setNumThreads(3)
    use_threads(2)
    yield lambda: (cv2.getNumThreads(), torch.get_num_threads())
    cv2.setNumThreads(before[0])
    use_threads(before[1])


def test_the_last_of_overlapping_borrowers_puts_the_thread_counts_back(counts):
    first, second = thread_counts_borrowed(), thread_counts_borrowed()
    first.__enter__()
    use_threads(1)
    with second:
        first.__exit__(None, None, None)
        assert counts() == (1, 1)
    assert counts() == (3, 2)


def test_the_library_leaves_its_callers_process_as_it_was(counts, tiny, tmp_path, monkeypatch):
    tuned = []
    monkeypatch.setattr("fsar.hardware.ctypes", SimpleNamespace(CDLL=tuned.append))
    monkeypatch.setitem(PRESETS, "lite", tiny)
    monkeypatch.setattr("pooch.os_cache", lambda name: tmp_path / "user-cache" / name)
    clips = {name: [tmp_path / f"clips/{name}/0.mp4"] for name in ("left", "right")}
    for seed, (path,) in enumerate(clips.values()):
        write_video(path, moving_texture(8, seed=seed), fps=10)
    fsar.extract("folder", tmp_path / "clips", tmp_path / "cache", preset="lite", as_split="test")
    assert counts() == (3, 2)
    assert fsar.Classifier().fit(clips).predict(clips["left"][0])[0].label == "left"
    assert (counts(), tuned) == ((3, 2), [])


@pytest.mark.parametrize(
    ("given", "spins"),
    [({}, "3000"), ({"GOMP_SPINCOUNT": "7"}, "7"), ({"OMP_WAIT_POLICY": "PASSIVE"}, "None")],
)
def test_threads_spin_briefly_unless_the_user_says_otherwise(given, spins):
    env = {name: value for name, value in os.environ.items() if "OMP_" not in name} | given
    code = "import os, sys, fsar.cli; print('torch' in sys.modules, os.environ.get('GOMP_SPINCOUNT'))"
    assert subprocess.check_output([sys.executable, "-c", code], env=env, text=True).split() == [
        "False",
        spins,
    ]
