import errno
import fcntl
import json
import subprocess
from pathlib import Path

import dask.array
import numpy as np
import pytest
import zarr

from fsar.errors import CacheError, UsageError
from fsar.stores.cache import open_cache
from fsar.stores.json_checksum import add_checksum
from fsar.stores.location import LOCK, locate
from fsar.stores.manifest import Commit, row_ranges
from fsar.stores.shards import write_shard
from fsar.stores.summary import summarise
from fsar.stores.writer import open_writer
from tests.factories.caches import make_cache

SMALL = {"classes": {"train": 2, "test": 2}, "clips": 5, "width": 4}
MAIN = ["appearance", "motion", "clip"]


@pytest.fixture
def cache(tmp_path):
    return make_cache(tmp_path / "cache", **SMALL)


def test_plain_zarr_and_dask_read_what_we_read(cache):
    group = zarr.open_group(cache.location.url, mode="r")
    assert group.attrs["format"] == 1
    rows = [19, 0, 7, 7]
    for name, layer in cache.layers.items():
        for array in layer.arrays:
            assert group[f"{name}/{array}"].chunks[0] == 1
            np.testing.assert_array_equal(cache.read(name, array, rows), group[f"{name}/{array}"][:][rows])
    np.testing.assert_array_equal(cache.constant("clip", "text"), group["clip/text"][:])
    lazy = dask.array.from_zarr(cache.location.url, component="motion/tracks")
    np.testing.assert_array_equal(lazy[17].compute(), cache.read("motion", "tracks", [17])[0])


def test_failed_and_unwritten_rows_are_never_read(tmp_path):
    cache = make_cache(tmp_path / "cache", **SMALL, failed=[1], unwritten=[2])
    assert cache.rows("train", MAIN).tolist() == [0, *range(3, 10)]
    assert cache.failed == {"train_00/001": "not a video"}
    assert not cache.complete
    with pytest.raises(CacheError, match="train_00/001: not a video"):
        cache.read("clip", "frames", [1])
    with pytest.raises(CacheError, match="not extracted yet"):
        cache.read("clip", "frames", [2])
    with pytest.raises(CacheError, match=r"unfinished.*lacks 1 of its 20 videos.*fsar extract"):
        cache.require(MAIN)


def test_a_shard_counts_only_once_committed(tmp_path):
    cache = make_cache(tmp_path / "cache", **SMALL, unwritten=[2])
    zeros = np.zeros((8, 16), "float16")
    with open_writer(cache.location) as writer:
        write_shard(cache.location, "clip", "frames", {2: zeros}, keep_others=True)
        assert 2 not in open_cache(tmp_path / "cache").rows(None, ["clip"])
        writer.commit(Commit(written={"clip": [2]}))
        after = open_cache(tmp_path / "cache")
    np.testing.assert_array_equal(after.read("clip", "frames", [2])[0], zeros)
    np.testing.assert_array_equal(after.read("clip", "frames", [1, 3]), cache.read("clip", "frames", [1, 3]))


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda data: data[:9] + bytes([data[9] ^ 1]) + data[10:], "checksum"),
        (lambda data: data[:-50], "cut short"),
        (lambda data: b"", "cut short"),
        (None, "missing"),
    ],
)
def test_damage_is_an_error_and_not_zeros(cache, damage, reason):
    shard = cache.location.root / "clip/frames/c.0.0.0"
    shard.write_bytes(damage(shard.read_bytes())) if damage else shard.unlink()
    with pytest.raises(CacheError, match=f"{reason}.*fsar verify"):
        cache.read("clip", "frames", [0])


def test_coverage_is_of_the_official_split_or_else_of_the_listed_videos(tmp_path):
    cache = make_cache(tmp_path / "cache", **SMALL, official={"test": 40}, failed=[0, 19])
    splits = summarise(cache)["splits"]
    assert (splits["test"]["coverage"], splits["train"]["coverage"]) == (9 / 40, 9 / 10)


def test_one_writer_at_a_time_and_none_after_losing_the_lock(cache):
    with open_writer(cache.location) as first:
        with pytest.raises(CacheError, match="Another job is writing"), open_writer(cache.location):
            pass
        first.save()
    with open_writer(cache.location), pytest.raises(CacheError, match="taken over"):
        first.commit(Commit())


def test_a_folder_of_other_files_is_left_alone(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(CacheError, match="not an fsar cache"), open_writer(locate(tmp_path)):
        pass
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_no_cache_a_later_format_and_another_scheme_are_named(cache, tmp_path):
    with pytest.raises(CacheError, match=r"no fsar cache at .*nowhere"):
        open_cache(tmp_path / "nowhere")
    with pytest.raises(UsageError, match="s3://"):
        open_cache("gs://bucket/cache")
    zarr.open_group(cache.location.url).attrs["format"] = 99
    with pytest.raises(CacheError, match=r"format 99.*Upgrade"):
        open_cache(cache.location.url)


@pytest.mark.parametrize("change", [{"path": "../elsewhere"}, {"written": [[0, 10**12]]}, {"arrays": 3}])
def test_an_unsound_index_is_refused(cache, change):
    index = cache.location.root / "index/zarr.json"
    document = json.loads(index.read_text())
    document["attributes"]["layers"]["clip"] |= change
    del document["attributes"]["crc32c"]
    index.write_bytes(add_checksum(json.dumps(document).encode(), depth=2))
    with pytest.raises(CacheError, match=r"index .* is damaged \((?!it fails)"):
        open_cache(cache.location.url)


def test_rows_as_ranges():
    assert list(row_ranges({7, 0, 2, 1, 9, 8, 12})) == [(0, 3), (7, 10), (12, 13)]


def test_a_place_that_cannot_be_written_is_named(cache, tmp_path, monkeypatch):
    def read_only(path, *_, **__):
        raise OSError(errno.EROFS, "Read-only file system", str(path))

    (tmp_path / "file").write_text("mine")
    for path in ("file", "file/cache"):
        with pytest.raises(CacheError, match="Name a folder that you"), open_writer(locate(tmp_path / path)):
            pass
    monkeypatch.setattr(Path, "mkdir", read_only)
    with pytest.raises(CacheError, match=r"cannot be written.*Read-only"), open_writer(cache.location):
        pass


def test_only_a_writers_own_drafts_are_cleared_up(cache):
    ours, theirs = (cache.location.root / name for name in (f"clip/c.{'0a' * 16}.partial", "a.h5.partial"))
    ours.touch()
    theirs.touch()
    with open_writer(cache.location):
        assert (ours.exists(), theirs.exists()) == (False, True)


def test_a_views_failure_does_not_count_once_its_video_has_left_training(tmp_path):
    cache = make_cache(tmp_path / "cache", **SMALL, layers={"clip@1": {}})
    cache.layers["clip@1"].failed |= {0: "in train", 19: "in test"}
    assert cache.failed == {"train_00/000": "in train"}


def test_a_writer_waits_for_the_child_of_a_killed_job_to_let_go_of_the_lock(cache):
    with (cache.location.root / LOCK).open("ab") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        child = subprocess.Popen(["sleep", "0.3"], pass_fds=[lock.fileno()])
    with child, open_writer(cache.location) as writer:
        cache.location.require_holder(writer.holder)
