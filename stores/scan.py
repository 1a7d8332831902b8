"""Process a cache out of core, with one dask task for each shard and only a few shards in memory at once."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import dask

from fsar.progress import Progress
from fsar.stores.schema import SHARD_ROWS

_T = TypeVar("_T")
_THREADS = (2, 8)
"""The minimum keeps a disk busy, and the maximum limits the memory."""


def scan(title: str, rows: Iterable[int], work: Callable[[list[int]], _T]) -> list[_T]:
    """Call `work` on the rows of each shard, and return the results in order. The results must be small."""
    shards: defaultdict[int, list[int]] = defaultdict(list)
    for row in sorted(rows):
        shards[row // SHARD_ROWS].append(row)
    if not shards:
        return []
    count = min(max(os.cpu_count() or 1, _THREADS[0]), _THREADS[1])
    # Use our own thread pool, so that no task is still running when this returns after an error or Ctrl-C.
    with Progress(title, sum(map(len, shards.values()))) as progress, ThreadPoolExecutor(count) as threads:

        def task(shard: int) -> _T:
            result = work(shards[shard])
            progress.advance(len(shards[shard]))
            return result

        delayed = dask.delayed(task, name="shard")
        tasks = [delayed(shard, dask_key_name=f"shard-{shard:09}") for shard in shards]
        return list(dask.compute(*tasks, scheduler=threads, optimize_graph=False))
