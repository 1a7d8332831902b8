"""A pool of Ray actors that grows with the cluster.

Ray places the actors, restarts them and repeats their calls, and its `ActorPool` hands out the work. An actor
that waits for a place is what asks an autoscaler for a node. We only say when an actor joins and leaves.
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
from fsar.jobs.ray.placement import Cluster, Resources, choose_share
from fsar.progress import say

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_RESTARTS = 8
_POLL_SECONDS = 0.25
_SURVEY_SECONDS = 2.0
_NOTICE_SECONDS = 60.0
_SECONDS_WITHOUT_NODES = 120.0
_FIRST_ASKED = 8
"""An autoscaler is asked for this many workers, and then for twice what it has given."""


class Worker:
    """The actor. Expected failures are returned, since Ray would print a traceback for one that is raised."""

    def __init__(self, set_up: Callable[[int], Callable[[Any], Any]], share: Resources) -> None:
        self._set_up, self._share = set_up, share
        self._function: Callable[[Any], Any] | None = None
        self._lock = threading.Lock()

    def start(self) -> str | Exception:
        """Says where the worker runs."""
        try:
            self._prepared()
        except (FsarError, OSError) as error:
            return error
        gpus = "".join(f", GPU {gpu}" for gpu in ray.get_gpu_ids())
        return f"{socket.gethostname()} (process {os.getpid()}{gpus})"

    def call(self, index: int, item: Any) -> tuple[int, Any] | Exception:
        try:
            return index, self._prepared()(item)
        except (FsarError, OSError) as error:
            return error

    def _prepared(self) -> Callable[[Any], Any]:
        with self._lock:  # a restarted actor gets its calls again, but no `start`
            if self._function is None:
                here = ray.get_runtime_context().get_node_id()
                node = next(_resources(node["Resources"]) for node in ray.nodes() if node["NodeID"] == here)
                self._function = self._set_up(self._share.cores_on(node))
            return self._function


class Actors(Generic[_Item, _Result]):
    """The pool holds places: an actor and a number below `in_flight`."""

    def __init__(
        self, set_up: Callable[[int], Callable[[_Item], _Result]], settings: PoolSettings, in_flight: int
    ) -> None:
        self._set_up, self._settings, self._in_flight = set_up, settings, in_flight
        self._gcs = GcsClient(address=ray.get_runtime_context().gcs_address)
        self._share = choose_share(settings, self._cluster())
        self._pool = ActorPool([])
        self._starting: dict[Any, Any] = {}
        self._places: Counter[Any] = Counter()
        self._calls: list[Any] = []
        self._draining = False
        self._surveyed_at = -_SURVEY_SECONDS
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
            ray.cancel(call)  # or Ray announces that it will repeat the calls of the actors that we kill
        for actor in self._places:
            ray.kill(actor)

    def _call(self, place: tuple[Any, int], numbered: tuple[int, _Item]) -> Any:
        unfinished = ray.wait(self._calls, num_returns=len(self._calls), timeout=0)[1] if self._calls else []
        self._calls = [*unfinished, place[0].call.remote(*numbered)]
        return self._calls[-1]

    def _next(self, left: int) -> tuple[int, _Result]:
        while True:
            self._survey(left)
            self._admit(left)
            self._release()
            if self._pool.has_next():
                try:
                    outcome: tuple[int, _Result] | Exception = self._pool.get_next_unordered(_POLL_SECONDS)
                except TimeoutError:
                    continue
                return _unwrap(outcome)

    def _survey(self, left: int) -> None:
        """Ask for as many actors as the cluster can hold by now."""
        if (now := time.monotonic()) - self._surveyed_at < _SURVEY_SECONDS:
            return
        self._surveyed_at = now
        cluster = self._cluster()
        if self._share in cluster.refused and not (self._places or cluster.room(self._share)):
            self._stop_starting()  # it never had a node for us: fail, or do without GPUs if we may
            self._share = choose_share(self._settings, cluster)
        room = cluster.room(self._share)
        if room or cluster.may_add(self._share):
            self._had_nodes_at = now
        elif now - self._had_nodes_at > _SECONDS_WITHOUT_NODES:
            raise FsarError(
                f"The Ray cluster has lost every node with {self._share}, and none has joined in "
                f"{_SECONDS_WITHOUT_NODES:g} s. What is done is kept: add a node and run the same command."
            )
        if not (room and self._places) and now - self._noticed_at > _NOTICE_SECONDS:
            self._noticed_at = now
            say(f"Waiting for a worker with {self._share}. `ray status` shows what the cluster is doing.")
        most = self._settings.workers or (max(2 * room, _FIRST_ASKED) if cluster.grows else room)
        wanted = 0 if self._draining else min(most, left)
        for _ in range(wanted - len(self._starting) - len(self._places)):
            actor = ray.remote(
                num_cpus=self._share.cpus,
                num_gpus=self._share.gpus,
                max_concurrency=self._in_flight,
                max_restarts=_RESTARTS,
                max_task_retries=-1,  # any number would be used up before Ray has noticed that a node is lost
            )(Worker).remote(self._set_up, self._share)
            self._starting[actor.start.remote()] = actor

    def _admit(self, left: int) -> None:
        """Only an actor that runs is given work, so none waits for a node that may never come."""
        wait = 0 if self._pool.has_next() else _POLL_SECONDS
        if not self._starting:
            time.sleep(wait)
            return
        for started in ray.wait(list(self._starting), timeout=wait)[0]:
            say(f"A worker with {self._share} runs on {_unwrap(ray.get(started))}.")
            actor = self._starting.pop(started)
            few = left <= len(self._starting) + len(self._places) + 1
            self._places[actor] = 1 if few else self._in_flight
            for number in range(self._places[actor]):
                self._pool.push((actor, number))

    def _release(self) -> None:
        """Once all work is handed out, free the idle actors' hardware: those of a lost node restart on it."""
        while (place := self._pool.pop_idle()) is not None:
            self._draining = True
            self._stop_starting()
            self._places[place[0]] -= 1
            if not self._places[place[0]]:
                del self._places[place[0]]
                ray.kill(place[0])

    def _stop_starting(self) -> None:
        while self._starting:
            start, actor = self._starting.popitem()
            ray.cancel(start)
            ray.kill(actor)

    def _cluster(self) -> Cluster:
        status = GetClusterStatusReply.FromString(self._gcs.get_cluster_status(timeout_s=60))
        state = status.autoscaling_state
        # It also calls infeasible whatever is beyond the nodes that it is still trying to start.
        trying = state.pending_instance_requests or state.pending_instances or state.failed_instance_requests
        refused = [] if trying else state.infeasible_resource_requests
        return Cluster(
            nodes=[_resources(node["Resources"]) for node in ray.nodes() if node["Alive"]],
            # Nodes that were started by hand have no instance id.
            grows=any(node.instance_id for node in status.cluster_resource_state.node_states),
            refused=[_resources(request.resources_bundle) for request in refused],
        )


def _unwrap(outcome: _Result | Exception) -> _Result:
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def _resources(amounts: Mapping[str, float]) -> Resources:
    return Resources(cpus=amounts.get("CPU", 0), gpus=amounts.get("GPU", 0))
