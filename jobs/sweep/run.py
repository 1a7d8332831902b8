"""Run a sweep: train and score what is not done yet, and gather one table."""

import socket
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial
from itertools import product
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

from fsar.errors import FsarError, UsageError
from fsar.jobs.extract.workers import PoolSettings
from fsar.jobs.sweep.plan import SweepTask, plan_sweep
from fsar.jobs.sweep.table import SweepResult, Table
from fsar.progress import Reporter
from fsar.train.data.loader import pool_of
from fsar.train.evaluation.evaluate import score_model
from fsar.train.evaluation.results import Score
from fsar.train.fit.training import RUNS, TrainingJob
from fsar.train.model import Model

Results = dict[tuple[Path, str], list[Score] | str]
"""By each task's key, its scores or why there are none."""


def run_sweep(
    file: str | Path,
    *,
    caches: Sequence[str | Path] = (),
    settings: Mapping[str, Any] | None = None,
    seeds: Iterable[int] | None = None,
    out: str | Path = RUNS,
    ray: bool = False,
    progress: bool = False,
) -> Table:
    """Run what is left of the sweep in `file`. A run that fails is noted in the table, and the rest go on.

    `caches` replace the file's, `settings` overrule every row's, and the runs are folders in `out`.
    """
    sweep, cells = plan_sweep(file, caches=caches, settings=settings, seeds=seeds, out=out, progress=progress)
    reporter = Reporter(progress)
    tasks = {cell.task.key: cell for cell in cells}
    done: Results = {k: c.task.saved_scores() for k, c in tasks.items()}
    left: dict[Path, list[SweepTask]] = {}  # by run, since only one process may train it
    for key, cell in tasks.items():
        if not done[key]:
            left.setdefault(cell.task.out, []).append(cell.task)
    reporter.say(f"{len({path for path, _ in tasks})} runs, {len(left)} of them still to do.")
    results = _run_on_ray(left) if ray and left else map(train_and_score, left.values())
    for count, result in enumerate(results, 1):
        done |= result
        for key, scores in result.items():
            outcome = scores if isinstance(scores, str) else str(scores[0])
            reporter.say(
                f"Run {count} of {len(left)}, {tasks[key].row.name}, {tasks[key].data.name}: {outcome}"
            )
    entries = [
        SweepResult(
            row=c.row,
            dataset=c.data.name,
            run=c.task.out,
            unlike_paper=c.unlike_paper,
            result=done[c.task.key],
        )
        for c in cells
    ]
    return Table(sweep, entries)


def _run_on_ray(runs: Mapping[Path, list[SweepTask]]) -> Iterator[Results]:
    """Run the tasks on Ray. Each worker first checks that it sees the folder of the runs."""
    from fsar.jobs.ray.cluster import spread

    out = next(iter(runs)).parent
    out.mkdir(parents=True, exist_ok=True)
    with NamedTemporaryFile(dir=out, prefix=".sweep-") as marker:
        set_up = partial(_set_up_worker, Path(marker.name))
        with closing(spread(set_up, runs.values(), PoolSettings())) as results:
            yield from (result for _, result in results)


def _set_up_worker(marker: Path, _cores: int) -> Callable[[Sequence[SweepTask]], Results]:
    if not marker.exists():
        raise FsarError(
            f"A worker on {socket.gethostname()} does not see {marker.parent} as the driver does, so its "
            "runs would be lost. Name an --out on a disk that every node mounts at that path."
        )
    return train_and_score


def train_and_score(tasks: Sequence[SweepTask]) -> Results:
    """Train one run and score it for each task."""
    results: Results = {}
    for task in tasks:
        try:
            results[task.key] = _scores(task)
        except UsageError:
            raise  # such as a device that is not there, which no other run would have either
        except FsarError as error:
            results[task.key] = str(error)
    return results


def _scores(task: SweepTask) -> list[Score]:
    job, reporter, protocol = (
        TrainingJob(task.cache, task.settings, task.out),
        Reporter(task.progress),
        task.protocol,
    )
    run = job.run(reporter)
    scores = []
    if protocol.split == "test":
        job.test(run, reporter)
        wanted = [(ways, shots, protocol.episodes) for ways, shots in product(protocol.ways, protocol.shots)]
        scores = [score for score in run.results if (score.ways, score.shots, score.episodes) in wanted]
    if len(scores) < len(protocol.ways) * len(protocol.shots):
        model = Model.trained(job.cache, run, job.machine)
        pool = pool_of(job.cache, protocol.split, job.layers.values())
        scores = [score for score, _ in score_model(model, pool, protocol, reporter)]
    run.write_scores(task.scores_file, scores)
    return scores
