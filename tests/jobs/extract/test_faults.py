"""Faults of an extraction in one process. After each, the same command must give the undisturbed cache."""

import errno
import json
import os
import random
import resource
import shutil
import signal
import sys
import threading
import time
from functools import partial
from itertools import count
from pathlib import Path

import pytest
import torch

from fsar.errors import CacheError
from fsar.jobs.extract import shard
from fsar.jobs.extract.batch_runner import BatchRunner
from fsar.jobs.extract.plan import ExtractionJob, plan_tasks
from fsar.pipeline.encoders.dino import DinoEncoder
from fsar.pipeline.extractor import Extractor
from fsar.pipeline.feature_spec import FeatureSpec
from fsar.stores import location as locations
from fsar.stores.cache import open_cache
from fsar.stores.location import Folder, locate
from fsar.stores.manifest import read_manifest
from fsar.stores.schema import LayerName
from fsar.stores.writer import open_writer
from tests.jobs.processes import Workplace, wait_for

VIDEOS = 18
"""A whole shard and the start of another."""
REDO = ("--redo", "motion", "--points", "8")


def at_each_change(cache, action):
    """Call `action` before the process creates, renames or removes anything in the cache."""

    def hook(event, arguments):
        changes = event in ("os.rename", "os.remove", "shutil.rmtree") or (
            event == "open" and arguments[2] & os.O_CREAT
        )
        if changes and str(arguments[0]).startswith(str(cache)):
            action()

    sys.addaudithook(hook)


def count_changes(cache):
    at_each_change(cache, lambda: os.write(2, b"\1"))


def die(cache, change, delay):
    changes = count()
    kill = partial(os.kill, os.getpid(), signal.SIGKILL)
    at_each_change(
        cache, lambda: next(changes) == change and (threading.Timer(delay, kill).start() if delay else kill())
    )


@pytest.fixture(scope="module")
def calm(tmp_path_factory, tiny_flags):
    place = Workplace(tmp_path_factory.mktemp("calm"), tiny_flags).draw(VIDEOS)
    place.changes = place.start(prepare=partial(count_changes, place.cache)).end(0).stderr.count("\1")
    return place


@pytest.fixture(scope="module")
def redone(calm, tmp_path_factory):
    place = calm.like(tmp_path_factory.mktemp("redone"))
    shutil.copytree(calm.cache, place.cache)
    place.changes = place.start(*REDO, prepare=partial(count_changes, place.cache)).end(0).stderr.count("\1")
    return place


@pytest.fixture
def place(calm, tmp_path):
    place = calm.like(tmp_path)
    yield place
    place.close()


def kill_at_random(place, like, seed, of, *flags):
    """Each seed has its own stretch of the run, and dies at a change to the cache or shortly after one."""
    draw = random.Random(seed)
    change = int((seed + draw.random()) / of * like.changes)
    delay = draw.uniform(0, 0.3) if seed % 3 == 1 and seed < of / 2 else 0
    place.start(*flags, prepare=partial(die, place.cache, change, delay)).end(-signal.SIGKILL)


def assert_resumes(place, calm):
    """What is committed is right already, and only the rest is done again."""
    done = place.committed()
    if done:
        place.assert_same(calm, rows=sorted(done))
    (place.folder / "decoded").write_text("")
    assert place.extract()["extracted"] == VIDEOS - len(done)
    assert [len(place.decoded(row)) for row in range(VIDEOS)] == [row not in done for row in range(VIDEOS)]
    place.assert_undisturbed(calm)


@pytest.mark.parametrize("seed", range(12))
def test_killed_at_a_random_moment(place, calm, seed):
    kill_at_random(place, calm, seed, 12)
    assert_resumes(place, calm)


@pytest.mark.parametrize("seed", range(8))
def test_killed_at_a_random_moment_of_a_redo(place, calm, redone, seed):
    shutil.copytree(calm.cache, place.cache)
    kill_at_random(place, redone, seed, 8, *REDO)
    manifest = read_manifest(locate(place.cache))
    replaced = manifest.layers["motion"].settings["points"] == 8
    place.assert_same(redone if replaced else calm)  # readers have one whole layer or the other
    result = place.extract(*REDO)
    if new := manifest.staged.get("motion"):
        assert result["extracted"] == VIDEOS - len(new.written)
    elif manifest.layers["motion"].path != "motion":
        assert result["extracted"] == 0
    place.assert_undisturbed(redone)


def endless_model(flag):
    """The backbone runs layer after layer for ever, once the file `flag` exists."""
    real, layer = DinoEncoder.encode, torch.nn.Identity()

    def forward(self, frames):
        while flag.exists():
            flag.write_text("busy")
            layer(frames)
            time.sleep(0.05)
        return real(self, frames)

    DinoEncoder.encode = forward


@pytest.mark.parametrize("busy", ["decoder", "model"])
def test_ctrl_c_stops_work_that_would_never_end(place, calm, busy):
    flag = place.folder / "endless"
    place.order("wait", 17)
    run = place.start(prepare=partial(endless_model, flag))
    run.until(lambda: 0 in place.committed() and place.decoded(17))
    if busy == "model":
        flag.touch()
        place.release()
        run.until(flag.read_text)
    os.killpg(run.pid, signal.SIGINT)
    assert "the same command resumes" in run.end(1).stderr
    assert run.stdout == ""
    assert open_cache(place.cache).failed == {}
    place.release()
    assert_resumes(place, calm)


def limit_files(size):
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def fill_disk_at_the_last_commit():
    real, commits = Path.write_bytes, count(1)

    def write_bytes(path, value):
        if "journal" in path.parts and next(commits) == 3:
            real(path, value[:9])
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return real(path, value)

    Path.write_bytes = write_bytes


@pytest.mark.parametrize("prepare", [partial(limit_files, 500_000), fill_disk_at_the_last_commit])
def test_a_full_disk(place, calm, prepare):
    message = place.start(prepare=prepare).refusal()
    assert f"no room to write to {place.cache}" in message
    assert not [name for name in place.files() if name.endswith(".partial")]
    assert_resumes(place, calm)


def test_videos_that_hang_or_crash_the_decoder_fail_alone(place, calm):
    place.order("hang", 3)
    place.order("crash", 5)
    place.start("--timeout", "6").end(1)
    failed = open_cache(place.cache).failed
    assert list(failed) == ["moving/03", "moving/05"]
    assert "hung the decoder" in failed["moving/03"]
    assert "crashed the decoder" in failed["moving/05"]
    assert place.committed() == set(range(VIDEOS)) - {3, 5}
    place.release()
    assert_resumes(place, calm)


def short_of_memory():
    """Batches as on a GPU, of which two videos fit; 06 never does, nor does the tracking of 09."""
    start, finish, make = Extractor.start, Extractor._finish, BatchRunner.__init__

    def with_batches(self, *arguments, **options):
        make(self, *arguments, **options)
        self._batch = 4

    def starting(self, batch):
        if len(batch) > 2:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        if any(request.id.endswith("06") for request in batch):
            torch.empty(2**60, dtype=torch.uint8)
        return start(self, batch)

    def finishing(self, work):
        return bytearray(2**60) if work.request.id.endswith("09") else finish(self, work)

    Extractor.start, Extractor._finish, BatchRunner.__init__ = starting, finishing, with_batches


def test_a_batch_that_runs_out_of_memory_is_split(place, calm):
    place.start(prepare=short_of_memory).end(1)
    failed = open_cache(place.cache).failed
    assert list(failed) == ["moving/06", "moving/09"]
    assert all("does not fit in the memory" in reason for reason in failed.values())
    assert_resumes(place, calm)


def test_of_two_extractions_at_once_one_is_refused(place, calm):
    place.order("wait", 17)
    runs = [place.start(), place.start()]
    refused = wait_for(lambda: next((run for run in runs if "Error" in run.stderr), None))
    assert f"Another job is writing to {place.cache}" in refused.refusal()
    place.release()
    runs.remove(refused)
    assert json.loads(runs[0].end(0).stdout)["extracted"] == VIDEOS
    place.assert_undisturbed(calm)


@pytest.fixture
def orphan(place, calm, tiny):
    """A worker whose driver is gone, and its task: the last shard, which it believes to be empty."""
    shutil.copytree(calm.cache, place.cache)
    with open_writer(locate(place.cache)) as writer:
        layers = {LayerName(name): layer for name, layer in writer.manifest.layers.items()}
    for layer in layers.values():
        layer.forget([16, 17])
    writer.manifest.rows[17].retired = True  # so that its write would drop this row
    (task,) = plan_tasks(writer.manifest, layers)
    paths = {name: layer.path for name, layer in layers.items()}
    spec = FeatureSpec(settings=tiny)
    job = ExtractionJob(
        cache=str(place.cache),
        holder=writer.holder,
        spec=spec,
        paths=paths,
        records={},
        arrays={name: list(layer.arrays) for name, layer in layers.items()},
        videos=1,
        timeout=60,
    )
    worker = shard.ShardWorker(job, "cpu")
    yield partial(worker.run, task)
    worker.close()


def test_a_worker_that_outlives_its_driver_writes_nothing_after_the_next_has_begun(place, calm, orphan):
    place.extract()
    with pytest.raises(CacheError, match="taken over"):
        orphan()
    place.assert_undisturbed(calm)


def test_the_next_driver_does_not_begin_while_such_a_worker_writes(place, orphan, monkeypatch):
    real, tried = shard.write_shard, []

    def write_shard(*arguments, **options):
        with pytest.raises(CacheError, match="Another job is writing"), open_writer(Folder(place.cache)):
            pass
        tried.append(real(*arguments, **options))

    monkeypatch.setattr(locations, "_SECONDS_FOR_LAST_WRITES", 0.1)
    monkeypatch.setattr(shard, "write_shard", write_shard)
    orphan()
    assert tried
    with open_writer(Folder(place.cache)):
        pass
