"""A released cache opens for good, and docs/cache-format.md is enough to read one.

format-1.tar.xz was written by fsar 0.1 and must never be made again. Row 1 failed, rows 3 to 15 are retired,
row 16 and the `tail` are committed in the journal only, and a `--redo motion` is unfinished.
"""

import math
import re
import struct
import tarfile
from pathlib import Path

import google_crc32c
import numpy as np
import pytest
import safetensors.numpy

from fsar.stores.cache import open_cache
from fsar.stores.verify import verify
from tests.factories.contents import contents, fsar

HERE = Path(__file__).parent


def values(shape, dtype, row):
    """What every array of the frozen cache holds."""
    return ((np.arange(math.prod(shape)) + row) % 7 - 2).reshape(shape).astype(dtype)


@pytest.fixture
def frozen(tmp_path):
    with tarfile.open(HERE / "format-1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    (tmp_path / "stores").mkdir()
    return (tmp_path / "cache").rename(tmp_path / "stores/hmdb51")


def test_the_index_of_format_1(frozen):
    cache = open_cache(frozen)
    assert (cache.dataset, cache.classes, cache.complete) == ("csv", ["wave", "Café_run"], True)
    assert cache.failed == {"v1": "not a video"}
    assert cache.rows(None, ["appearance", "motion", "clip", "tokens"]).tolist() == [0, 2, 16]
    assert cache.rows(None, cache.views("clip")).tolist() == [0, 2]
    assert (
        cache.labels[[0, 16]].tolist(),
        cache.coverage("train", len(cache.rows("train", ["motion"]))),
    ) == ([0, 1], 0.5)
    assert cache.variants("appearance") == ["appearance", "appearance.small"]
    assert cache.features("motion") == {"tracker": "flow", "points": 2, "sampling": "semantic"}
    first, last = cache.manifest.rows[0], cache.manifest.rows[16]
    assert (first.path, first.start, first.end, last.digest) == ("/videos/0.mp4", 0.5, 2.0, "d16")
    assert cache.manifest.staged["motion"].written == {0}


@pytest.mark.parametrize(
    ("layer", "array", "shape", "dtype"),
    [
        ("appearance", "patches", (8, 16, 16, 1), "float16"),
        ("motion", "tracks", (8, 2, 2), "float32"),
        ("motion", "visible", (8, 2), "bool"),
        ("motion", "cluster", (2,), "int16"),
        ("clip", "frames", (8, 2), "float16"),
        ("tokens", "tokens", (8, 2, 2), "float16"),
    ],
)
def test_the_arrays_of_format_1(frozen, layer, array, shape, dtype):
    expected = np.stack([values(shape, dtype, row) for row in (16, 0, 2)])
    np.testing.assert_array_equal(open_cache(frozen).read(layer, array, [16, 0, 2]), expected, strict=True)


def test_int8_views_and_constants_of_format_1(frozen):
    cache = open_cache(frozen)
    assert cache.read("appearance.small", "patches", [0]).flat[:7].tolist() == [4, 1, 0, 1, 4, 9, 16]
    assert cache.read("clip@1", "frames", [2])[0, :2].tolist() == [[0, 1], [2, 3]]
    np.testing.assert_array_equal(cache.constant("clip", "text"), values((2, 3, 2), "float32", 0))
    assert safetensors.numpy.load(cache.constant("tokens", "tail").tobytes())["w"].tolist() == [1.5]


def test_the_tools_take_format_1(frozen, tmp_path):
    assert not verify(frozen).damage
    fsar("export", frozen, tmp_path / "a.h5")
    fsar("import", tmp_path / "a.h5", tmp_path / "back")
    assert contents(tmp_path / "back") == contents(frozen)


def test_the_example_in_the_docs(frozen, tmp_path, monkeypatch):
    (example,) = re.findall(r"```python\n(.*?)```", (HERE / "../../docs/cache-format.md").read_text(), re.S)
    assert "fsar" not in example
    monkeypatch.chdir(tmp_path)
    found = {}
    exec(example, found)
    assert (found["rows"], found["labels"]) == ([0, 2], ["wave", "wave"])
    assert found["first"][0].tolist() == [[-2, -1], [0, 1]]
    assert found["share"].tolist() == [14 / 16, 13 / 16]


def test_the_index_is_sealed_as_the_docs_say_and_may_gain_keys(frozen):
    before, file = contents(frozen), frozen / "index/zarr.json"
    covered = file.read_bytes()[:-11]
    for key in (b'"label"', b'"prompt"', b'"dtype"', b'"written"', b'"dataset"'):
        covered = covered.replace(key, b'"later": 1, ' + key)
    file.write_bytes(covered + b'%08x"}}' % google_crc32c.value(covered))
    assert contents(frozen) == before


def test_a_shard_is_laid_out_as_the_docs_say(frozen):
    shard = (frozen / "motion/cluster/c.0.0").read_bytes()
    pairs = list(struct.iter_unpack("<QQ", shard[-260:-4]))
    assert shard[-4:] == struct.pack("<I", google_crc32c.value(shard[-260:-4]))
    assert pairs[1] == (2**64 - 1, 2**64 - 1)
    offset, length = pairs[3]
    chunk = struct.pack("<hh", 1, 2)
    assert shard[offset : offset + length] == chunk + struct.pack("<I", google_crc32c.value(chunk))
