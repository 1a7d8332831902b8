import pytest

from fsar.errors import FsarError
from fsar.jobs.extract.workers import PoolSettings
from fsar.jobs.ray.placement import Cluster, Resources, choose_resources

HEAD, GPUS, CPUS = Resources(), Resources(cpus=12, gpus=4), Resources(cpus=16)


@pytest.mark.parametrize(
    ("nodes", "settings", "share", "room", "cores"),
    [
        ([HEAD, CPUS, GPUS], {}, Resources(gpus=1), 4, 3),
        ([GPUS], {"gpus_per_worker": 0.4}, Resources(gpus=0.4), 8, 1),  # not 10: no worker spans two GPUs
        ([GPUS], {"gpus_per_worker": 0.1}, Resources(gpus=0.1), 40, 1),
        ([GPUS], {"cpus_per_worker": 6}, Resources(cpus=6, gpus=1), 2, 6),
        ([HEAD, GPUS, CPUS], {"device": "cpu"}, Resources(cpus=4), 7, 4),
        ([GPUS, CPUS], {"gpus_per_worker": 0, "workers": 3}, Resources(cpus=8), 3, 8),
        ([Resources(cpus=2)], {}, Resources(cpus=1), 2, 1),
        ([Resources(cpus=1)], {"cpus_per_worker": 0.5}, Resources(cpus=0.5), 2, 1),
    ],
)
def test_the_share_of_a_worker(nodes, settings, share, room, cores):
    cluster = Cluster(nodes=nodes)
    assert choose_resources(PoolSettings(**settings), cluster) == share
    assert (cluster.capacity(share), share.cores_on(nodes[-1])) == (room, cores)


@pytest.mark.parametrize(
    ("nodes", "settings"),
    [
        ([CPUS], {"device": "cuda"}),
        ([CPUS, CPUS], {"cpus_per_worker": 20}),
        ([HEAD], {}),
        ([GPUS], {"workers": 5}),
    ],
)
def test_what_does_not_fit_is_refused_unless_nodes_may_be_added(nodes, settings):
    with pytest.raises(FsarError, match="has room for"):
        choose_resources(PoolSettings(**settings), Cluster(nodes=nodes))
    assert choose_resources(PoolSettings(**settings), Cluster(nodes=nodes, autoscaling=True)).gpus == 1
