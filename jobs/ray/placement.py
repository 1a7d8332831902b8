"""What each worker asks of a cluster, and how many such workers the cluster can hold."""

from collections.abc import Sequence
from dataclasses import dataclass

from fsar.errors import FsarError
from fsar.jobs.extract.workers import PoolSettings

_USUAL_CORES = 4
"""Each worker holds the models, so a worker for every core would want too much memory."""


@dataclass(frozen=True, kw_only=True)
class Resources:
    """What a node has, or what Ray reserves for one worker."""

    cpus: float = 0
    gpus: float = 0

    def __str__(self) -> str:
        parts = [(self.gpus, "GPU"), (self.cpus, "CPU")]
        return " and ".join(f"{amount:g} {name}" for amount, name in parts if amount) or "nothing"

    def room_on(self, node: "Resources") -> int:
        by_cpus = [_times(self.cpus, node.cpus)] if self.cpus else []
        by_gpus = [int(node.gpus) * _times(self.gpus, 1)] if self.gpus else []  # no share spans two GPUs
        return min(by_cpus + by_gpus)

    def cores_on(self, node: "Resources") -> int:
        """The cores that a worker may keep busy: those reserved, or else those that go with its GPU."""
        return max(int(self.cpus or node.cpus / self.room_on(node)), 1)


@dataclass(frozen=True, kw_only=True)
class Cluster:
    nodes: Sequence[Resources]
    grows: bool = False
    """An autoscaler may add nodes, of kinds that we cannot know."""
    refused: Sequence[Resources] = ()
    """Requests for which the autoscaler can get no node."""

    def room(self, share: Resources) -> int:
        return sum(share.room_on(node) for node in self.nodes)

    def may_add(self, share: Resources) -> bool:
        return self.grows and share not in self.refused


def _times(part: float, whole: float) -> int:
    return int(whole / part + 1e-6)


def choose_share(settings: PoolSettings, cluster: Cluster) -> Resources:
    """Settle what the user left open. A request that the cluster cannot meet is refused."""
    gpus, cpus = settings.gpus_per_worker, settings.cpus_per_worker or 0
    if gpus is None:
        found = any(node.gpus for node in cluster.nodes) or cluster.may_add(Resources(cpus=cpus, gpus=1))
        gpus = float(settings.device == "cuda" or (found and settings.device != "cpu"))
    # With a GPU no CPUs are reserved, so that a node with few of them still uses all its GPUs.
    share = Resources(cpus=cpus, gpus=gpus) if cpus or gpus else _cores(settings.workers, cluster)
    if (room := cluster.room(share)) < (settings.workers or 1) and not cluster.may_add(share):
        raise FsarError(
            f"The Ray cluster has room for {room} workers with {share} each, and this job needs "
            f"{settings.workers or 1}: its nodes have {sum(node.gpus for node in cluster.nodes):g} GPU and "
            f"{sum(node.cpus for node in cluster.nodes):g} CPU in all. Add nodes, or ask for less with "
            "--workers, --cpus-per-worker or --gpus-per-worker (0.5 puts two workers on a GPU, and 0 uses "
            "CPUs alone)."
        )
    return share


def _cores(workers: int | None, cluster: Cluster) -> Resources:
    """The most cores that leave room for `workers`; or for two, with at least one on every node."""
    sizes = [int(node.cpus) for node in cluster.nodes if node.cpus >= 1] or [1]
    most = max(sizes) if workers else min(*sizes, _USUAL_CORES)
    shares = (Resources(cpus=cores) for cores in range(most, 1, -1))
    return next((share for share in shares if cluster.room(share) >= (workers or 2)), Resources(cpus=1))
