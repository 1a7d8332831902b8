"""A cache on a real S3 server."""

import json
import os
import socket
import subprocess
import sys
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest

from fsar.errors import CacheError, UsageError
from fsar.stores import s3_lease, s3_reading
from fsar.stores.cache import open_cache
from fsar.stores.chunks import DamagedChunk
from fsar.stores.location import LOCK, locate
from fsar.stores.manifest import Commit
from fsar.stores.s3_client import S3Client
from fsar.stores.shards import write_shard
from fsar.stores.writer import CacheWriter, open_writer
from fsar.train.fit.training import train
from tests.factories.caches import make_cache
from tests.factories.contents import contents, flip, fsar
from tests.factories.s3 import s3_server
from tests.factories.videos import moving_texture, write_video

SMALL = {"classes": {"train": 2, "test": 1}, "clips": 2}
TRACKS = "motion/tracks/c.0.0.0.0"


@pytest.fixture(scope="session")
def running(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("aws")) as server:
        S3Client("videos").call("create_bucket")
        yield server


@pytest.fixture(autouse=True)
def server(running, tmp_path, monkeypatch):
    monkeypatch.setattr("pooch.os_cache", lambda name: tmp_path / "home" / name)
    monkeypatch.setattr(s3_reading, "LEAVE_FREE", 0)
    running.requests.clear()
    yield running
    running.intercept = None


@pytest.fixture
def url():
    """With all that a glob, a URL or fsspec's chains would read as syntax."""
    return f"s3://videos/{uuid.uuid4().hex}/é [a-z]*?#::1"


def upload(folder, url):
    source, target = locate(folder), locate(url)
    target.each(lambda key: target.put(key, source.get(key)), source.keys(""))
    return open_cache(folder)


def refusal(start_response, status, code):
    start_response(status, [("Content-Type", "application/xml")])
    return [f"<Error><Code>{code}</Code><Message>{code}</Message></Error>".encode()]


def test_objects_go_by_exact_names(url):
    bucket = locate(url + "//")
    assert bucket.url == url
    for key in ("", "motion/a/1", "motion/b", "motion.grid/a", "motion@1/a"):
        bucket.put(key, key.encode())
    assert bucket.children("") == ["motion", "motion.grid", "motion@1"]
    assert bucket.keys("motion") == ["a/1", "b"]
    bucket.copy("motion/b", "motion.grid/b")
    bucket.delete("motion")
    bucket.delete("motion*")
    assert bucket.keys("") == ["motion.grid/a", "motion.grid/b", "motion@1/a"]
    assert (bucket.get("motion.grid/b"), bucket.get("motion/b")) == (b"motion/b", None)
    assert bucket.open("").read() == b""
    with pytest.raises(FileNotFoundError):
        bucket.open("motion/b")


def test_listings_go_past_their_first_page(url, server):
    def two_a_page(environ, start_response, serve):
        environ["QUERY_STRING"] += "&max-keys=2" if "list-type" in environ["QUERY_STRING"] else ""
        environ["RAW_URI"] = environ["REQUEST_URI"] = f"/videos?{environ['QUERY_STRING']}"
        return serve(environ, start_response)

    bucket = locate(url)
    for name in "abcde":
        bucket.put(f"top/{name}", b"")
    server.requests.clear()
    server.intercept = two_a_page
    assert bucket.keys("top") == bucket.children("top") == list("abcde")
    assert len(server.requests) == 6


@pytest.mark.parametrize("address", ["s3://", "s3://videos/../other", "s3://videos/a\\b"])
def test_an_impossible_address_is_refused(address):
    with pytest.raises(UsageError, match="s3://BUCKET/FOLDER"):
        locate(address)


def test_extraction_resumes_redoes_and_equals_a_local_one(url, tmp_path, tiny_flags, monkeypatch):
    def extract(cache, *more):
        arguments = ["extract", "folder", "--data", tmp_path / "data", "--cache", cache, *tiny_flags]
        return fsar(*arguments, "--json", *more)

    def add(*numbers):
        for n in numbers:
            write_video(tmp_path / f"data/test/c{n % 2}/{n}.mp4", moving_texture(8, seed=n), fps=10)

    add(0, 1)
    with monkeypatch.context() as patch:
        commit = CacheWriter.commit

        def interrupted(self, done):
            if done.written:
                raise KeyboardInterrupt
            commit(self, done)

        patch.setattr(CacheWriter, "commit", interrupted)
        fsar("extract", "folder", "--data", tmp_path / "data", "--cache", url, *tiny_flags, status=1)
    assert not open_cache(url).complete
    assert json.loads(extract(url).stdout)["extracted"] == 2
    add(2)
    assert json.loads(extract(url).stdout)["extracted"] == 1
    extract(url, "--redo", "motion", "--points", 8)
    assert json.loads(extract(url, "--points", 8).stdout)["extracted"] == 0
    assert locate(url).children("") == ["appearance", "clip", "dense", "index", "lock", "motion", "zarr.json"]
    extract(tmp_path / "local", "--points", 8)
    assert contents(url) == contents(tmp_path / "local")


def test_verify_repair_import_and_export(url, tmp_path):
    make_cache(tmp_path / "local", **SMALL)
    fsar("export", tmp_path / "local", tmp_path / "a.h5")
    fsar("import", tmp_path / "a.h5", url)
    fsar("verify", url)
    bucket = locate(url)
    bucket.put(TRACKS, b"\xff" + bucket.get(TRACKS)[1:])
    damage = json.loads(fsar("verify", url, "--repair", "--json", status=1).stdout)["damage"]
    assert [(each["key"], each["id"]) for each in damage] == [(TRACKS, "train_00/000")]
    assert json.loads(fsar("import", tmp_path / "a.h5", url, "--json").stdout)["imported"] == 1
    fsar("export", url, tmp_path / "b.h5")
    fsar("import", tmp_path / "b.h5", tmp_path / "back")
    assert contents(tmp_path / "back") == contents(tmp_path / "local")


def test_a_second_training_reads_no_shard_and_scores_as_a_local_one(url, tmp_path, server):
    make_cache(tmp_path / "local", classes={"train": 5, "val": 5, "test": 5}, clips=6, width=4, noise=3)
    upload(tmp_path / "local", url)

    def scores(cache, run):
        server.requests.clear()
        done = train(cache, tmp_path / run, method="mvp-shot", steps=1, val_episodes=20)
        return [each.accuracy for each in done.results]

    first = scores(url, "first")
    assert len(server.shard_reads()) == len(set(server.shard_reads())) > 5
    assert scores(url, "second") == first
    assert not server.shard_reads()
    assert scores(tmp_path / "local", "third") == first


def test_a_profile_signs_in_and_plain_zarr_and_dask_read_what_we_wrote(tmp_path):
    url, local = f"s3://videos/{uuid.uuid4().hex}", make_cache(tmp_path / "local", **SMALL)
    fsar("export", tmp_path / "local", tmp_path / "a.h5", "--layer", "motion")
    environment = dict(os.environ, AWS_PROFILE="lab", AWS_CONFIG_FILE=str(tmp_path / "config"))
    (tmp_path / "config").write_text("[profile lab]\naws_access_key_id = lab\naws_secret_access_key = lab\n")
    del environment["AWS_ACCESS_KEY_ID"], environment["AWS_SECRET_ACCESS_KEY"]
    script = f"""
import pathlib, dask.array, numpy, zarr
from fsar.stores.hdf5_import import import_cache
import_cache(pathlib.Path({str(tmp_path / "a.h5")!r}), {url!r})
both = zarr.open_group({url!r}, mode="r")["motion/tracks"], dask.array.from_zarr({url!r}, "motion/tracks")
numpy.save({str(tmp_path / "read.npy")!r}, [numpy.asarray(each) for each in both])
"""
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)
    for read in np.load(tmp_path / "read.npy"):
        np.testing.assert_array_equal(read, local.read("motion", "tracks", range(6)))


class TestReading:
    @pytest.fixture
    def local(self, url, tmp_path, server):
        make_cache(tmp_path / "local", **SMALL)
        cache = upload(tmp_path / "local", url)
        server.requests.clear()
        return cache

    def test_without_a_copy_a_chunk_takes_two_ranges(self, url, local, server, tmp_path):
        got = open_cache(url, keep_copy=False).read("appearance", "patches", [3])
        np.testing.assert_array_equal(got, local.read("appearance", "patches", [3]))
        start = 3 * (got.nbytes + 4)
        assert [span for *_, span in server.shard_reads()] == [
            "bytes=-16384",
            f"bytes={start}-{start + got.nbytes + 3}",
        ]
        assert not (tmp_path / "home").exists()

    def test_ranges_of_two_versions_are_never_mixed(self, url):
        locate(url).put("shard", b"a" * 50_000)
        file = locate(url).open("shard")
        locate(url).put("shard", b"b" * 50_000)
        with pytest.raises(CacheError, match="replaced"):
            file.read(10)

    def test_a_copy_costs_no_request_and_threads_share_one_download(self, url, local, server):
        cache = open_cache(url)
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(lambda row: cache.read("motion", "tracks", [row]), range(4)))
        assert len(server.shard_reads()) == 1
        cache.read("motion", "tracks", [0])
        server.requests.clear()
        np.testing.assert_array_equal(
            cache.read("motion", "tracks", [5]), local.read("motion", "tracks", [5])
        )
        assert not server.requests

    def test_a_changed_shard_is_fetched_again_and_its_old_copy_goes(self, url, local, tmp_path):
        old = open_cache(url).read("motion", "tracks", [1])
        write_shard(locate(url), "motion", "tracks", {1: old[0] + 1}, keep_others=True)
        np.testing.assert_array_equal(open_cache(url).read("motion", "tracks", [1]), old + 1)
        assert len(list((tmp_path / "home").rglob("etag-*"))) == 1
        locate(url).delete(TRACKS)
        with pytest.raises(DamagedChunk, match="missing"):
            open_cache(url).read("motion", "tracks", [1])

    def test_a_redo_meanwhile_is_noticed_at_the_next_download(self, url, local):
        cache = open_cache(url)
        cache.read("motion", "tracks", [1])
        with open_writer(locate(url)) as writer:
            writer.manifest.layers["motion"].settings["sampling"] = "grid"
            writer.save()
        with pytest.raises(CacheError, match="no longer"):
            cache.read("motion", "visible", [1])

    def test_a_damaged_copy_is_replaced(self, url, local, tmp_path):
        open_cache(url).read("motion", "tracks", [0])
        flip(next((tmp_path / "home").rglob("etag-*")), 5)
        got = open_cache(url).read("motion", "tracks", [0])
        np.testing.assert_array_equal(got, local.read("motion", "tracks", [0]))

    def test_copies_never_fill_the_disk(self, url, local, tmp_path, monkeypatch, capsys):
        monkeypatch.setattr(s3_reading, "LEAVE_FREE", 10**18)
        got = open_cache(url).read("motion", "tracks", [0, 1])
        np.testing.assert_array_equal(got, local.read("motion", "tracks", [0, 1]))
        assert capsys.readouterr().err.count("nearly full") == 1
        assert not (tmp_path / "home").exists()

    def test_a_journal_is_read_many_entries_at_once(self, url, local, server):
        with open_writer(locate(url)) as writer:
            for row in range(6):
                writer.commit(Commit(digests={row: f"d{row}"}))
        together = threading.Barrier(6, timeout=20)

        def wait_for_all(environ, start_response, serve):
            if "/journal/" in environ["PATH_INFO"]:
                together.wait()
            return serve(environ, start_response)

        server.intercept = wait_for_all
        assert [row.digest for row in open_cache(url).manifest.rows] == [f"d{row}" for row in range(6)]


class TestLock:
    def test_a_living_holder_keeps_it_and_a_clean_exit_frees_it_at_once(self, url, monkeypatch, capsys):
        monkeypatch.setattr(s3_lease, "SECONDS", 5.0)
        with locate(url).lock("first"):
            with pytest.raises(CacheError, match="Another job is writing"), locate(url).lock("second"):
                pass
            locate(url).require_holder("first")
        assert "Waiting up to" in capsys.readouterr().err
        with locate(url).lock("second"):
            locate(url).require_holder("second")
        assert not capsys.readouterr().err

    def test_of_two_that_both_saw_it_free_one_wins(self, url, server):
        both_looked = threading.Barrier(2, timeout=20)

        def hold_back(environ, start_response, serve):
            if environ["REQUEST_METHOD"] == "PUT" and server.intercept:
                both_looked.wait()
                server.intercept = None
            return serve(environ, start_response)

        server.intercept = hold_back
        with ExitStack() as held, ThreadPoolExecutor(2) as threads:
            tries = [threads.submit(held.enter_context, locate(url).lock(name)) for name in "ab"]
            outcomes = sorted(str(each.exception()) for each in tries)
        assert outcomes == [str(locate(url).busy()), "None"]

    def test_the_lock_of_a_folder_that_was_copied_here_is_nobodys(self, url, tmp_path, capsys):
        with locate(tmp_path).lock("local"):
            locate(url).put(LOCK, locate(tmp_path).get(LOCK))
        with locate(url).lock("next"):
            assert not capsys.readouterr().err

    def test_a_killed_holder_is_succeeded(self, url):
        script = (
            "import os, sys; from fsar.stores import location, s3_lease; s3_lease.SECONDS = 0.5\n"
            "with location.locate(sys.argv[1]).lock('dead'): os.kill(os.getpid(), 9)"
        )
        assert subprocess.run([sys.executable, "-c", script, url]).returncode == -9
        assert locate(url).attributes(LOCK)["holder"] == "dead"
        with locate(url).lock("next"):
            locate(url).require_holder("next")

    def test_a_holder_that_stalled_writes_no_more_and_leaves_its_successor_alone(self, url, monkeypatch):
        monkeypatch.setattr(s3_lease, "SECONDS", 0.2)
        with ExitStack() as second:
            with monkeypatch.context() as patch, ExitStack() as first:
                patch.setattr(s3_lease, "_HEARTBEATS", 0.001)
                stalled = first.enter_context(open_writer(locate(url)))
                patch.undo()
                successor = second.enter_context(open_writer(locate(url)))
                with pytest.raises(CacheError, match="taken over"):
                    stalled.commit(Commit())
            successor.save()

    def test_a_put_whose_answer_is_lost_does_not_lose_the_lease(self, url, server):
        def lose_answer(environ, start_response, serve):
            server.intercept = None
            serve(environ, lambda *_: None)
            return refusal(start_response, "412 Precondition Failed", "PreconditionFailed")

        with open_writer(locate(url)) as writer:
            server.intercept = lose_answer
            writer.save()
        assert locate(url).attributes(LOCK)["holder"] is None

    @pytest.mark.parametrize("header", ["If-None-Match", "If-Match"])
    def test_a_server_without_conditional_puts_is_refused(self, url, server, header):
        def unconditional(environ, start_response, serve):
            environ.pop("HTTP_" + header.upper().replace("-", "_"), None)
            return serve(environ, start_response)

        server.intercept = unconditional
        with pytest.raises(CacheError, match=f"ignores conditional writes .{header}"), locate(url).lock("a"):
            pass
        assert locate(url).attributes(LOCK)["holder"] is None


class TestAWorkerThatOutlivesItsDriver:
    """Its put has passed every check of its own, and is held back on the way to the server."""

    @pytest.fixture
    def late_put(self, url, server, tmp_path):
        make_cache(tmp_path / "local", **SMALL, unwritten=[2])
        upload(tmp_path / "local", url)
        sent, arrives = threading.Event(), threading.Event()

        def hold_back(environ, start_response, serve):
            if environ["REQUEST_METHOD"] == "PUT" and "/c." in environ["PATH_INFO"]:
                server.intercept = None
                sent.set()
                arrives.wait(20)
            return serve(environ, start_response)

        def start():
            with locate(url).lock("dead"):
                server.intercept = hold_back
                worker = threads.submit(self.write, url, "dead", 1)
                assert sent.wait(20)
            return lambda: (arrives.set(), worker.exception())[1]

        with ThreadPoolExecutor(1) as threads:
            yield start
            arrives.set()

    @staticmethod
    def write(url, holder, value):
        with (bucket := locate(url)).writing(holder):
            write_shard(bucket, "clip", "frames", {2: np.full((8, 16), value)}, keep_others=False)

    @pytest.mark.parametrize("before", ["no shard", "another shard", "the same shard"])
    def test_it_cannot_spoil_a_committed_shard(self, url, late_put, before):
        if before == "no shard":
            locate(url).delete("clip/frames/c.0.0.0")
        if before == "the same shard":
            write_shard(locate(url), "clip", "frames", {2: np.full((8, 16), 2)}, keep_others=False)
        arrive = late_put()
        with open_writer(locate(url)) as writer:
            self.write(url, writer.holder, 2)
            writer.commit(Commit(written={"clip": [2]}))
        assert "taken over" in str(arrive())
        assert (open_cache(url).read("clip", "frames", [2]) == 2).all()

    def test_it_does_not_stop_the_next_job_by_arriving_first(self, url, late_put, server):
        def let_it_in_first(environ, start_response, serve):
            if environ["REQUEST_METHOD"] == "PUT" and "/c." in environ["PATH_INFO"]:
                server.intercept = None
                outcomes.append(arrive())
            return serve(environ, start_response)

        arrive, outcomes = late_put(), []
        with open_writer(locate(url)) as writer:
            server.intercept = let_it_in_first
            self.write(url, writer.holder, 2)
            writer.commit(Commit(written={"clip": [2]}))
        assert outcomes == [None]
        assert (open_cache(url).read("clip", "frames", [2]) == 2).all()


class TestErrors:
    def run(self, *arguments, before="", **changes):
        environment = {name: value for name, value in (os.environ | changes).items() if value is not None}
        command = [sys.executable, "-c", f"{before}from fsar.cli import main; main()", *map(str, arguments)]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert done.returncode == 1
        (line,) = (line for line in done.stderr.splitlines() if not line.startswith("Importing:"))
        return line

    def test_no_bucket(self):
        assert "Check the bucket's name" in fsar("info", "s3://absent/cache", status=1).stderr
        assert "Write s3://BUCKET/FOLDER" in fsar("info", "s3://not a name/cache", status=1).stderr

    def test_no_cache(self, url):
        assert "There is no fsar cache" in fsar("verify", url, "--repair", status=1).stderr
        assert locate(url).keys("") == []

    def test_no_credentials(self, url):
        assert "Set AWS_ACCESS_KEY_ID" in self.run(
            "info", url, AWS_ACCESS_KEY_ID=None, AWS_SECRET_ACCESS_KEY=None
        )

    def test_no_such_profile(self, url):
        assert "(absent) could not be found" in self.run("info", url, AWS_PROFILE="absent")

    def test_an_endpoint_that_is_no_url(self, url):
        assert "Check AWS_ENDPOINT_URL" in self.run("info", url, AWS_ENDPOINT_URL="not a url")

    def test_no_connection(self, url):
        with socket.socket() as deaf:
            deaf.bind(("127.0.0.1", 0))
            endpoint = f"http://127.0.0.1:{deaf.getsockname()[1]}"
            assert "Check the connection" in self.run("info", url, AWS_ENDPOINT_URL=endpoint)

    def test_no_botocore(self, url):
        assert "fsar[s3]" in self.run("info", url, before="import sys; sys.modules['botocore'] = None; ")

    def test_a_write_that_is_refused(self, url, server, tmp_path):
        def no_shards(environ, start_response, serve):
            if environ["REQUEST_METHOD"] == "PUT" and "/tracks/c." in environ["PATH_INFO"]:
                return refusal(start_response, "403 Forbidden", "AccessDenied")
            return serve(environ, start_response)

        make_cache(tmp_path / "local", **SMALL)
        fsar("export", tmp_path / "local", tmp_path / "a.h5", "--layer", "motion")
        server.intercept = no_shards
        assert "AccessDenied. Check the credentials" in self.run("import", tmp_path / "a.h5", url)
        assert not open_cache(url).complete

    def test_a_body_that_breaks_off_is_fetched_again(self, url, server):
        def break_off(environ, start_response, serve):
            server.intercept = None
            return [b"".join(serve(environ, start_response))[:10]]

        locate(url).put("shard", b"a" * 100)
        server.intercept = break_off
        assert locate(url).get("shard") == b"a" * 100
