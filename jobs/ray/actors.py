"""A pool of Ray actors that grows with the cluster.

Ray schedules the actors, restarts them and retries their calls, and its `ActorPool` hands out the work. An
actor that is waiting to be scheduled makes the autoscaler add a node. This module only decides when an actor
joins the pool and when it leaves.
"""

import os
import socket
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Generic, TypeVar

import ray
from ray._raylet import GcsClient  # type: ignore[attr-defined]
from ray.core.generated.autoscaler_pb2 import GetClusterStatusReply
from ray.util import ActorPool

from fsar.errors import FsarError
from fsar.jobs.extract.workers import PoolSettings
from fsar.jobs.ray.placement import Cluster, Resources, choose_resources
from fsar.progress import say

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_RESTARTS = 8
_POLL_SECONDS = 0.25
_SCALE_UP_SECONDS = 2.0
_NOTICE_SECONDS = 60.0
_SECONDS_WITHOUT_NODES = 120.0
_FIRST_REQUEST = 8
"""The first request to an autoscaler is for this many workers. Later ones are for twice as many as fit."""


class Worker:
    """The actor. Expected failures are returned, since Ray would print a traceback for one that is raised."""

    def __init__(self, set_up: Callable[[int], Callable[[Any], Any]], resources: Resources) -> None:
        self._set_up, self._per_worker = set_up, resources
        self._function: Callable[[Any], Any] | None = None
        self._lock = threading.Lock()

    def start(self) -> str | Exception:
        """Load the worker's models, and return its host, process and GPU as text."""
        try:
            self._set_up_once()
        except (FsarError, OSError) as error:
            return error
        gpus = "".join(f", GPU {gpu}" for gpu in ray.get_gpu_ids())
        return f"{socket.gethostname()} (process {os.getpid()}{gpus})"

    def call(self, index: int, item: Any) -> tuple[int, Any] | Exception:
        try:
            return index, self._set_up_once()(item)
        except (FsarError, OSError) as error:
            return error

    def _set_up_once(self) -> Callable[[Any], Any]:
        with self._lock:  # Ray retries the calls of a restarted actor, but does not call `start` again.
            if self._function is None:
                here = ray.get_runtime_context().get_node_id()
                node = next(_resources(node["Resources"]) for node in ray.nodes() if node["NodeID"] == here)
                self._function = self._set_up(self._per_worker.cores_on(node))
            return self._function


class ElasticActorPool(Generic[_Item, _Result]):
    """Runs one call for each item.

    An actor runs up to `in_flight` calls at once, so Ray's pool holds slots: pairs of an actor and a number.
    """

    def __init__(
        self, set_up: Callable[[int], Callable[[_Item], _Result]], settings: PoolSettings, in_flight: int
    ) -> None:
        self._set_up, self._settings, self._in_flight = set_up, settings, in_flight
        self._gcs = GcsClient(address=ray.get_runtime_context().gcs_address)
        self._per_worker = choose_resources(settings, self._cluster())
        self._pool = ActorPool([])
        self._starting: dict[Any, Any] = {}
        self._slots: Counter[Any] = Counter()
        self._calls: list[Any] = []
        self._draining = False
        self._scaled_at = -_SCALE_UP_SECONDS
        self._had_nodes_at = self._noticed_at = time.monotonic()

    def run(self, items: Sequence[_Item]) -> Iterator[tuple[int, _Result]]:
        for numbered in enumerate(items):
            self._pool.submit(self._call, numbered)
        for left in range(len(items), 0, -1):
            try:
                yield self._next(left)
            except ray.exceptions.RayTaskError:
                raise  # a bug, with the worker's traceback
            except ray.exceptions.RayError as error:
                raise FsarError(
                    f"A Ray worker could not start, or died {_RESTARTS + 1} times. What is done is kept: run "
                    "the same command again, with fewer --workers if memory was short. Ray says: "
                    f"{' '.join(str(error).split())}"
                ) from error

    def close(self) -> None:
        self._stop_starting()
        for call in self._calls:
            ray.cancel(call)  # Otherwise Ray prints that it will retry the calls of the killed actors.
        for actor in self._slots:
            ray.kill(actor)

    def _call(self, slot: tuple[Any, int], numbered: tuple[int, _Item]) -> Any:
        unfinished = ray.wait(self._calls, num_returns=len(self._calls), timeout=0)[1] if self._calls else []
        self._calls = [*unfinished, slot[0].call.remote(*numbered)]
        return self._calls[-1]

    def _next(self, left: int) -> tuple[int, _Result]:
        while True:
            self._scale_up(left)
            self._add_started(left)
            self._stop_idle()
            if self._pool.has_next():
                try:
                    outcome: tuple[int, _Result] | Exception = self._pool.get_next_unordered(_POLL_SECONDS)
                except TimeoutError:
                    continue
                return _unwrap(outcome)

    def _scale_up(self, left: int) -> None:
        """Start as many actors as the cluster can hold now, and fail if it has lost all suitable nodes."""
        if (now := time.monotonic()) - self._scaled_at < _SCALE_UP_SECONDS:
            return
        self._scaled_at = now
        cluster = self._cluster()
        if self._per_worker in cluster.refused and not (self._slots or cluster.capacity(self._per_worker)):
            # The autoscaler has no such node. Use CPUs if the settings allow it, or else fail.
            self._stop_starting()
            self._per_worker = choose_resources(self._settings, cluster)
        capacity = cluster.capacity(self._per_worker)
        if capacity or cluster.may_add(self._per_worker):
            self._had_nodes_at = now
        elif now - self._had_nodes_at > _SECONDS_WITHOUT_NODES:
            raise FsarError(
                f"The Ray cluster has lost every node with {self._per_worker}, and none has joined in "
                f"{_SECONDS_WITHOUT_NODES:g} s. What is done is kept: add a node and run the same command."
            )
        if not (capacity and self._slots) and now - self._noticed_at > _NOTICE_SECONDS:
            self._noticed_at = now
            say(f"Waiting for a worker with {self._per_worker}. `ray status` shows the state of the cluster.")
        most = max(2 * capacity, _FIRST_REQUEST) if cluster.autoscaling else capacity
        wanted = 0 if self._draining else min(self._settings.workers or most, left)
        for _ in range(wanted - len(self._starting) - len(self._slots)):
            actor = ray.remote(
                num_cpus=self._per_worker.cpus,
                num_gpus=self._per_worker.gpus,
                max_concurrency=self._in_flight,
                max_restarts=_RESTARTS,
                # A finite number of retries would be used up before Ray notices that a node is lost.
                max_task_retries=-1,
            )(Worker).remote(self._set_up, self._per_worker)
            self._starting[actor.start.remote()] = actor

    def _add_started(self, left: int) -> None:
        """Add started actors to the pool. No work is given to an actor whose node may never come."""
        wait = 0 if self._pool.has_next() else _POLL_SECONDS
        if not self._starting:
            time.sleep(wait)
            return
        for started in ray.wait(list(self._starting), timeout=wait)[0]:
            say(f"A worker with {self._per_worker} runs on {_unwrap(ray.get(started))}.")
            actor = self._starting.pop(started)
            few = left <= len(self._starting) + len(self._slots) + 1
            self._slots[actor] = 1 if few else self._in_flight
            for number in range(self._slots[actor]):
                self._pool.push((actor, number))

    def _stop_idle(self) -> None:
        """Stop idle actors once all work is handed out, so that those of a lost node can restart there."""
        while (slot := self._pool.pop_idle()) is not None:
            self._draining = True
            self._stop_starting()
            self._slots[slot[0]] -= 1
            if not self._slots[slot[0]]:
                del self._slots[slot[0]]
                ray.kill(slot[0])

    def _stop_starting(self) -> None:
        while self._starting:
            start, actor = self._starting.popitem()
            ray.cancel(start)
            ray.kill(actor)

    def _cluster(self) -> Cluster:
        """Read the nodes and the autoscaler's state. Ray has no public call for the autoscaler's state."""
        status = GetClusterStatusReply.FromString(self._gcs.get_cluster_status(timeout_s=60))
        state = status.autoscaling_state
        # While the autoscaler is starting nodes, it also reports as infeasible what does not fit on them.
        trying = state.pending_instance_requests or state.pending_instances or state.failed_instance_requests
        refused = [] if trying else state.infeasible_resource_requests
        return Cluster(
            nodes=[_resources(node["Resources"]) for node in ray.nodes() if node["Alive"]],
            # Nodes that were started by hand have no instance id.
            autoscaling=any(node.instance_id for node in status.cluster_resource_state.node_states),
            refused=[_resources(request.resources_bundle) for request in refused],
        )


def _unwrap(outcome: _Result | Exception) -> _Result:
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def _resources(amounts: Mapping[str, float]) -> Resources:
    return Resources(cpus=amounts.get("CPU", 0), gpus=amounts.get("GPU", 0))
