"""Choose the CPUs and GPUs of each worker, and count how many workers fit on a cluster."""

from collections.abc import Sequence
from dataclasses import dataclass

from fsar.errors import FsarError
from fsar.jobs.extract.workers import PoolSettings

_DEFAULT_MAX_CORES = 4
"""The most cores that a CPU worker gets by default.

Each worker holds the models, so one worker for each core would need too much memory.
"""


@dataclass(frozen=True, kw_only=True)
class Resources:
    """The CPUs and GPUs that a node has, or that Ray reserves for one worker."""

    cpus: float = 0
    gpus: float = 0

    def __str__(self) -> str:
        parts = [(self.gpus, "GPU"), (self.cpus, "CPU")]
        return " and ".join(f"{amount:g} {name}" for amount, name in parts if amount) or "nothing"

    def count_on(self, node: "Resources") -> int:
        """Return how many workers of this size fit on `node`."""
        by_cpus = [_count_fitting(self.cpus, node.cpus)] if self.cpus else []
        # A worker cannot use parts of two GPUs.
        by_gpus = [int(node.gpus) * _count_fitting(self.gpus, 1)] if self.gpus else []
        return min(by_cpus + by_gpus)

    def cores_on(self, node: "Resources") -> int:
        """Return the cores that a worker may use: those reserved, or else its GPU's share of the node."""
        return max(int(self.cpus or node.cpus / self.count_on(node)), 1)


@dataclass(frozen=True, kw_only=True)
class Cluster:
    nodes: Sequence[Resources]
    autoscaling: bool = False
    """Whether an autoscaler may add nodes. Their CPUs and GPUs are not known in advance."""
    refused: Sequence[Resources] = ()
    """Requests for which the autoscaler can get no node."""

    def capacity(self, resources: Resources) -> int:
        return sum(resources.count_on(node) for node in self.nodes)

    def may_add(self, resources: Resources) -> bool:
        return self.autoscaling and resources not in self.refused


def _count_fitting(part: float, whole: float) -> int:
    return int(whole / part + 1e-6)


def choose_resources(settings: PoolSettings, cluster: Cluster) -> Resources:
    """Choose each worker's resources, and refuse a request that the cluster cannot meet."""
    gpus, cpus = settings.gpus_per_worker, settings.cpus_per_worker or 0
    if gpus is None:
        found = any(node.gpus for node in cluster.nodes) or cluster.may_add(Resources(cpus=cpus, gpus=1))
        gpus = float(settings.device == "cuda" or (found and settings.device != "cpu"))
    # With a GPU no CPUs are reserved, so that a node with few of them still uses all its GPUs.
    resources = Resources(cpus=cpus, gpus=gpus) if cpus or gpus else _choose_cores(settings.workers, cluster)
    if (capacity := cluster.capacity(resources)) < (settings.workers or 1) and not cluster.may_add(resources):
        raise FsarError(
            f"The Ray cluster has room for {capacity} workers with {resources} each, and this job needs "
            f"{settings.workers or 1}: its nodes have {sum(node.gpus for node in cluster.nodes):g} GPU and "
            f"{sum(node.cpus for node in cluster.nodes):g} CPU in all. Add nodes, or ask for less with "
            "--workers, --cpus-per-worker or --gpus-per-worker (0.5 puts two workers on a GPU, and 0 uses "
            "CPUs alone)."
        )
    return resources


def _choose_cores(workers: int | None, cluster: Cluster) -> Resources:
    """Choose the most cores for each worker such that `workers` workers fit.

    Without `workers`, at least two must fit, and at least one on every node.
    """
    sizes = [int(node.cpus) for node in cluster.nodes if node.cpus >= 1] or [1]
    most = max(sizes) if workers else min(*sizes, _DEFAULT_MAX_CORES)
    candidates = (Resources(cpus=cores) for cores in range(most, 1, -1))
    return next(
        (resources for resources in candidates if cluster.capacity(resources) >= (workers or 2)),
        Resources(cpus=1),
    )
