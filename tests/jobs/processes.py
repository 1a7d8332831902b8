"""Run `fsar` in real processes, forked from a server that has paid for the imports once."""

import json
import multiprocessing
import os
import shutil
import signal
import sys
import time
import uuid
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

from fsar.stores.cache import open_cache
from fsar.stores.location import locate
from fsar.stores.manifest import read_manifest
from tests.factories.videos import moving_texture, write_video

FAULTY_SITE = str(Path(__file__).with_name("faulty_site"))
PATIENCE = 300
_MARK = "FSAR_TEST_PROCESS"
_IMPORTS = ["fsar.cli", "fsar.jobs.extract.run", "fsar.jobs.extract.shard", "open_clip", __name__]


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return found


def mark():
    """Variables by which `marked` finds a process and all that it starts."""
    return {_MARK: uuid.uuid4().hex, "SPT_NOENV": "1"}  # or Ray's process titles overwrite them


def marked(variables):
    found = psutil.process_iter(["environ"])
    return [each for each in found if (each.info["environ"] or {}).get(_MARK) == variables[_MARK]]


def kill_marked(variables):
    def none_left():
        found = marked(variables)
        for each in found:
            with suppress(psutil.NoSuchProcess):
                each.kill()
        return not found

    wait_for(none_left)


def fsar(*arguments):
    from fsar.cli import main

    main([str(each) for each in arguments], "fsar")


def _child(stem, variables, prepare, function, arguments):
    os.setsid()
    os.environ.pop("RAY_ADDRESS", None)
    os.environ.update(variables)
    sys.path.insert(0, FAULTY_SITE)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for number in (1, 2):
        os.dup2(os.open(f"{stem}.{number}", os.O_WRONLY | os.O_APPEND), number)
    if prepare:
        prepare()
    function(*arguments)


class Process:
    """`function(*arguments)` in a process of its own, after `prepare()`."""

    def __init__(self, folder, function, *arguments, prepare=None, variables=None):
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload([*_IMPORTS, "transformers.models.dinov2.modeling_dinov2"])
        self._mark = mark()
        self._stem = folder / self._mark[_MARK]
        for number in (1, 2):
            Path(f"{self._stem}.{number}").touch()
        variables = (variables or {}) | self._mark
        self._process = context.Process(
            target=_child, args=(self._stem, variables, prepare, function, arguments)
        )
        self._process.start()
        self.pid = self._process.pid

    @property
    def stdout(self):
        return Path(f"{self._stem}.1").read_text()

    @property
    def stderr(self):
        return Path(f"{self._stem}.2").read_text()

    def children(self):
        return marked(self._mark)

    def until(self, condition):
        found = wait_for(lambda: condition() or not self._process.is_alive())
        assert self._process.is_alive(), self.stderr
        return found

    def end(self, *statuses):
        """Wait for the process, and for all that it started to go by themselves."""
        self._process.join(PATIENCE)
        assert self._process.exitcode in statuses, self.stderr
        assert "Traceback" not in self.stderr, self.stderr
        wait_for(lambda: not self.children())
        return self

    def refusal(self, status=1):
        """The error, which must be one paragraph."""
        (message,) = f"\n{self.end(status).stderr}".partition("\nError: ")[2].strip().splitlines()
        return message

    def kill(self):
        self._process.kill()
        kill_marked(self._mark)


class Workplace:
    """Videos named by their rows, `00` and so on, and a cache for them."""

    def __init__(self, folder, flags):
        self.folder, self.flags = folder, flags
        self.data, self.cache = folder / "data", folder / "cache"
        self.processes = []
        (folder / "orders").mkdir(parents=True)
        (folder / "decoded").touch()

    def draw(self, count):
        for row in range(count):
            frames = moving_texture(8, (48, 32), (row % 3 - 1, 1), row)
            write_video(self.data / "train" / "moving" / f"{row:02}.mp4", frames, fps=10)
        return self

    def like(self, folder):
        other = Workplace(folder, self.flags)
        shutil.copytree(self.data, other.data)
        return other

    def arguments(self, *more):
        return ["folder", "--data", self.data, "--cache", self.cache, *self.flags, "--json", *more]

    def run(self, function, *arguments, **options):
        self.processes.append(Process(self.folder, function, *arguments, **options))
        return self.processes[-1]

    def start(self, *more, **options):
        return self.run(fsar, "extract", *self.arguments(*more), **options)

    def extract(self, *more, **options):
        return json.loads(self.start(*more, **options).end(0).stdout)

    def close(self):
        self.release()
        for process in self.processes:
            process.kill()

    def order(self, fault, *rows):
        for row in rows:
            (self.folder / "orders" / f"{row:02}").write_text(fault)

    def release(self):
        for order in (self.folder / "orders").iterdir():
            order.unlink()

    def decoded(self, row):
        """The worker's process id and visible GPUs, for each time that a row's decoding began."""
        lines = (line.split() for line in (self.folder / "decoded").read_text().splitlines())
        return [(int(pid), gpus) for name, pid, gpus in lines if int(name) == row]

    def committed(self):
        manifest = read_manifest(locate(self.cache))
        return manifest.layers["clip"].written if manifest and manifest.layers else set()

    def files(self):
        return {str(path.relative_to(self.cache)) for path in self.cache.rglob("*")}

    def assert_same(self, other, layers=("appearance", "motion", "clip"), rows=None):
        ours, theirs = open_cache(self.cache), open_cache(other.cache)
        if rows is None:
            ours.require(layers)
            rows = range(len(theirs.ids))
            np.testing.assert_allclose(
                ours.constant("clip", "text"), theirs.constant("clip", "text"), atol=1e-3
            )
        for layer in layers:
            for array in theirs.layer(layer).arrays:
                values = [cache.read(layer, array, list(rows)).astype("float32") for cache in (ours, theirs)]
                assert np.abs(values[0] - values[1]).max(initial=0) < 2e-3, f"{layer}/{array}"

    def assert_undisturbed(self, other):
        self.assert_same(other)
        assert self.files() == other.files()
