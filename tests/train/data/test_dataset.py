import pickle

import numpy as np
import pytest
import torch
import zarr
from torch.utils.data import DataLoader

import fsar
from tests.factories.caches import make_cache


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("cache")
    layers = {"motion.grid": {"sampling": "grid"}}
    make_cache(path, classes={"train": 2, "test": 2}, clips=3, failed=[7], layers=layers)
    return path


def test_items_are_what_zarr_holds_less_the_failed_video(path):
    dataset, group = fsar.CacheDataset(path, "test"), zarr.open_group(path, mode="r")
    rows = [6, 8, 9, 10, 11]
    assert dataset.classes == ["test_02", "test_03"]
    assert dataset.ids[:2] == ["test_02/000", "test_02/002"]
    assert [int(item["label"]) for item in dataset] == [0, 0, 1, 1, 1]
    for array in ("appearance/patches", "motion/tracks", "motion/visible", "motion/cluster", "clip/frames"):
        values = np.stack([item[array.partition("/")[2]] for item in dataset])
        assert np.array_equal(values, group[array][:][rows])
    assert np.array_equal(dataset.text(), group["clip/text"][2:])
    grid = fsar.CacheDataset(path, "test", "tracks", variant="grid")
    assert np.array_equal(grid[-1]["tracks"], group["motion.grid/tracks"][11])


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:This DataLoader will create")
def test_workers_read_the_same(path):
    dataset = fsar.CacheDataset(path, arrays=["frames"])
    expected = torch.stack([item["frames"] for item in dataset])
    loader = DataLoader(dataset, batch_size=2, num_workers=2, multiprocessing_context="fork", timeout=60)
    assert torch.equal(torch.cat([batch["frames"] for batch in loader]), expected)
    assert torch.equal(pickle.loads(pickle.dumps(dataset))[3]["frames"], expected[3])  # as spawn sends it


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["val"], "no usable video"),
        (["tset"], "not a split"),
        (["test", ["patch"]], "Did you mean 'patches'"),
    ],
)
def test_mistakes_are_named(path, arguments, words):
    with pytest.raises(fsar.UsageError, match=words):
        fsar.CacheDataset(path, *arguments)
