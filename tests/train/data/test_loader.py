import resource
from collections import Counter

import numpy as np
import psutil
import pytest
import torch

from fsar.train import machine as hardware
from fsar.train.data.loader import BatchRequest, VideoLoader, pool_of
from fsar.train.data.points import draw_points
from fsar.train.machine import Machine, cgroup_room, free_memory

CPU = Machine(device=torch.device("cpu"), precision="float32")
LAYERS = {"motion": "motion", "clip": "clip"}


def videos_of(cache, **options):
    return VideoLoader(
        cache, LAYERS, ["tracks", "visible", "frames"], pool_of(cache, "train", []), CPU, **options
    )


@pytest.mark.parametrize("kept", [False, True])
def test_a_video_comes_whole_from_one_of_its_views(cache, kept):
    videos = videos_of(cache, use_views=True)
    if kept:
        videos.preload(CPU.device)
    positions = np.arange(36)[::-1].copy()
    drawn, plain = videos.batches([BatchRequest(positions, seed=1), BatchRequest(positions)])
    rows = videos.pool.rows[positions]
    assert np.array_equal(plain["frames"], cache.read("clip", "frames", rows))
    assert np.array_equal(plain["labels"], cache.labels[rows])
    views = [
        [(drawn[array].numpy() == cache.read(name, array, rows)).reshape(36, -1).all(1) for name in names]
        for array, names in (("frames", ("clip", "clip@1")), ("tracks", ("motion", "motion@1")))
    ]
    assert np.array_equal(*views)
    assert (views[0][0] ^ views[0][1]).all()
    assert 8 < views[0][1].sum() < 28


def test_evaluation_takes_the_first_points_and_training_draws_them(cache):
    videos = videos_of(cache, points=4, draw_points=True)
    plain, drawn = videos.batches([BatchRequest(np.arange(36)), BatchRequest(np.arange(36), seed=0)])
    tracks, visible = (cache.read("motion", name, videos.pool.rows) for name in ("tracks", "visible"))
    assert np.array_equal(plain["tracks"], tracks[:, :, :4])
    index = (drawn["tracks"].numpy()[:, 0, :, None] == tracks[:, 0, None]).all(-1).argmax(-1)
    assert np.array_equal(drawn["tracks"], np.take_along_axis(tracks, index[:, None, :, None], 2))
    assert np.array_equal(drawn["visible"], np.take_along_axis(visible, index[:, None], 2))
    assert (index % 2 == [0, 1, 0, 1]).all()
    assert set(index.ravel()) == set(range(8))


def test_drawn_points_keep_the_clusters_and_their_order_and_are_uniform():
    cluster = torch.tensor([2, 0, 1, 2, 0, 2, 2, 0]).expand(3600, -1)
    noise = torch.randint(2**31, cluster.shape, generator=torch.Generator().manual_seed(0))
    index = draw_points(cluster, 4, noise)
    assert (cluster.gather(1, index) == cluster[:, :4]).all()
    assert (index[:, 0] < index[:, 3]).all()
    counts = Counter(map(tuple, index.tolist()))
    assert len(counts) == 6 * 3  # two of cluster 2's four points, one of cluster 0's three
    assert 150 < min(counts.values()) <= max(counts.values()) < 250


def test_features_are_kept_only_where_they_fit(monkeypatch):
    monkeypatch.setattr(hardware, "free_memory", lambda: 4 << 30)
    assert [CPU.storage_device(size << 30) for size in (1, 3)] == [CPU.device, None]
    told = Machine(device=CPU.device, precision="float32", memory=8)
    assert [told.storage_device(size << 30) for size in (3, 5)] == [CPU.device, None]


def test_a_limit_on_the_process_counts(monkeypatch):
    limit = psutil.Process().memory_info().vms + (100 << 20)
    unlimited = resource.RLIM_INFINITY
    monkeypatch.setattr(
        resource, "getrlimit", lambda kind: (limit if kind == resource.RLIMIT_AS else unlimited,)
    )
    assert 50 << 20 < free_memory() < 150 << 20


def test_the_limits_of_cgroups_and_their_parents_count(tmp_path):
    files = {
        "self": "4:memory:/hidden\n0::/pod/job\n",
        "pod/job/memory.max": "max\n",
        "pod/job/memory.stat": "anon 10\n",
        "pod/memory.max": "1000\n",
        "pod/memory.stat": "anon 300\nfile 600\n",
        "memory/memory.limit_in_bytes": "500\n",
        "memory/memory.stat": "total_rss 100\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert list(cgroup_room(tmp_path / "self", tmp_path)) == [400, 700]
