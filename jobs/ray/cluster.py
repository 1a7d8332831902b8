"""Connect to a Ray cluster, and run calls on a pool of its actors."""

import os
import socket
import sys
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, redirect_stdout
from pathlib import Path
from typing import TypeVar
from urllib.parse import urlsplit

import ray
from ray import cloudpickle

from fsar.errors import FsarError, UsageError
from fsar.jobs.extract.workers import PoolSettings
from fsar.jobs.ray.actors import ElasticActorPool
from fsar.jobs.ray.local_head import private_ray
from fsar.plugins import USER_MODULES

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_CONNECT_SECONDS = 10


def map_tasks(
    function: Callable[[_Item], _Result], items: Iterable[_Item], settings: PoolSettings | None = None
) -> Iterator[_Result]:
    """Apply `function` to each item on the cluster, and yield the results in order.

    Each worker runs one call at a time, and has a GPU if the cluster has any. A call is retried if its worker
    dies. Until the iterator ends, everything that is printed goes to standard error.
    """
    results = spread(lambda _choose_cores: function, items, settings or PoolSettings())
    with closing(results):
        early: dict[int, _Result] = {}
        due = 0
        for index, result in results:
            early[index] = result
            while due in early:
                yield early.pop(due)
                due += 1


def spread(
    set_up: Callable[[int], Callable[[_Item], _Result]],
    items: Iterable[_Item],
    settings: PoolSettings,
    *,
    in_flight: int = 1,
) -> Generator[tuple[int, _Result]]:
    """Yield each item's index and result as soon as it is ready.

    Each worker calls `set_up(cores)` once, and applies the returned function to its items.
    """
    if settings.device not in (None, "auto", "cpu", "cuda"):
        raise UsageError(
            f"--device is {settings.device!r}, but on Ray each worker is given its GPU: use cpu or cuda, and "
            "choose among this machine's GPUs with CUDA_VISIBLE_DEVICES. Or pass --no-ray."
        )
    for module in USER_MODULES:
        cloudpickle.register_pickle_by_value(module)
    if listed := list(items):
        with _connected(), closing(ElasticActorPool(set_up, settings, in_flight)) as actors:
            yield from actors.run(listed)


def uses_private_ray() -> bool:
    return not ray.is_initialized() and os.environ.get("RAY_ADDRESS", "") in ("", "local")


@contextmanager
def _connected() -> Iterator[None]:
    """Use the Ray that the caller has initialised, or else that at `RAY_ADDRESS`, or else a private one."""
    with ExitStack() as stack:
        stack.enter_context(redirect_stdout(sys.stderr))  # Ray prints its notices to standard output
        if not ray.is_initialized():
            if uses_private_ray():
                address = stack.enter_context(private_ray())
                # The workers need the user's own HOME, for the model cache and the AWS settings.
                environment = {"env_vars": {"HOME": str(Path.home())}}
            else:
                address, environment = os.environ["RAY_ADDRESS"], None
            stack.callback(ray.shutdown)
            _connect(address, environment)
        yield


def _connect(address: str, environment: object) -> None:
    if "://" in address:
        raise UsageError(
            f"RAY_ADDRESS is {address}, and fsar must run on a node of the cluster. Send the command there "
            "with `ray job submit` or `make submit`; or on a node set RAY_ADDRESS=auto; or unset it to work "
            "on this machine."
        )
    try:
        if address != "auto":  # Test the address first, because Ray would retry for minutes.
            parts = urlsplit(f"//{address}")
            socket.create_connection((parts.hostname, parts.port or 0), _CONNECT_SECONDS).close()
        ray.init(address=address, runtime_env=environment, logging_level="error")
    except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        raise FsarError(
            f"The Ray cluster at {address} cannot be used ({' '.join(str(error).split())}). Check that it "
            "runs and that this machine is one of its nodes, or unset RAY_ADDRESS to work on this machine."
        ) from error
