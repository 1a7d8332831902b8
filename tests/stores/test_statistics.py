import json
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

from fsar.stores.location import locate
from fsar.stores.scan import scan
from fsar.stores.shards import write_shard
from tests.factories.caches import make_cache
from tests.factories.contents import flip, fsar


@pytest.fixture
def cache(tmp_path):
    """Two classes of three videos with four points. The last video failed."""
    make_cache(tmp_path, classes={"train": 1, "test": 1}, clips=3, points=4, width=1, failed=[5])
    tracks, visible = np.zeros((5, 8, 4, 2), "float32"), np.ones((5, 8, 4), bool)
    cluster = np.tile(np.array([0, 0, 0, 7], "int16"), (5, 1))
    tracks[:2] = np.arange(8)[:, None, None] * [0.06, 0.08]  # 0.1 of a side that is 2 long
    tracks[1, 4:, :2], visible[1, 4:, :2] = 9, False  # hidden points do not count, wherever they go
    tracks[0, :, :3, 1] += [-0.2, 0, 0.2]  # the only cluster of this class with any extent
    cluster[1] = [0, 1, 2, 3]
    visible[2, 1:] = False
    tracks[4, :, 0, 0] = np.arange(8) * 0.16  # one point in four moves; in video 3 none does
    for array, values in {"tracks": tracks, "visible": visible, "cluster": cluster}.items():
        write_shard(locate(tmp_path), "motion", array, dict(enumerate(values)), keep_others=False)
    return tmp_path


def test_statistics_equal_worked_values(cache):
    stats = json.loads(fsar("info", cache, "--stats", "--json").stdout)["stats"]
    train, test = stats["classes"]
    assert train == pytest.approx(
        {
            "label": "train_00",
            "split": "train",
            "videos": 3,
            "visible": (1 + 3 / 4 + 1 / 8) / 3,
            "motion": 0.05,
            "clusters": (2 + 4 + 2) / 3,
            "fewest_points": 1,
            "most_points": (3 + 1 + 3) / 3,
            "narrowest": 0,
            "widest": 0.1 * (2 / 3) ** 0.5 / 3,
        },
        abs=1e-6,
    )
    assert (test["videos"], test["visible"], test["motion"]) == pytest.approx((2, 1, 0.01))
    assert (stats["all"]["videos"], stats["all"]["motion"]) == pytest.approx((5, 0.03))
    assert {each["id"]: each["reason"] for each in stats["tracking_failed"]} == {
        "train_00/002": "nearly all of its points are lost",
        "test_01/000": "none of its points moves",
        "test_01/002": "not a video",
    }
    lines = fsar("info", cache, "--stats").stdout.splitlines()
    assert ["train", "3", "62.5%", "5.00%", "2.7", "1.0", "2.3", "0.0%", "2.7%", "train_00"] in map(
        str.split, lines
    )


def test_tracks_that_are_not_finite_leave_the_json_valid(cache):
    write_shard(locate(cache), "motion", "tracks", {0: np.full((8, 4, 2), np.inf)}, keep_others=True)
    stats = json.loads(fsar("info", cache, "--stats", "--json").stdout, parse_constant=pytest.fail)["stats"]
    assert stats["tracking_failed"][0] == {"id": "train_00/000", "reason": "its tracks are not finite"}


def test_statistics_of_a_variant_of_nothing_and_of_damage(tmp_path):
    make_cache(tmp_path / "a", classes={"test": 3}, width=1, layers={"motion.grid": {}})
    flip(tmp_path / "a/motion/tracks/c.1.0.0.0", 0)
    assert "fsar verify" in fsar("info", tmp_path / "a", "--stats", status=1).stderr
    found = json.loads(fsar("info", tmp_path / "a", "--stats", "--layer", "motion.grid", "--json").stdout)
    assert [each["videos"] for each in found["stats"]["classes"]] == [6, 6, 6]
    assert "motion.grid" in fsar("info", tmp_path / "a", "--stats", "--layer", "clip", status=2).stderr
    make_cache(tmp_path / "b", classes={"test": 1}, unwritten=range(6))
    assert ["all", "0", *"-------"] in map(
        str.split, fsar("info", tmp_path / "b", "--stats").stdout.splitlines()
    )


def test_plain_info_imports_nothing_heavy(cache):
    script = (
        "import sys; from fsar.cli import main; main(sys.argv[1:], standalone_mode=False)\n"
        "assert not {'dask', 'torch', 'zarr', 'h5py', 'botocore'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script, "info", cache], check=True, capture_output=True)


def test_a_scan_keeps_order_and_stops_whole_at_a_failure():
    assert scan("Test", [40, 3, 17, 2], list) == [[2, 3], [17], [40]]
    started, ended, second = [], [], threading.Event()

    def work(rows):
        started.append(rows)
        if rows is started[0]:
            second.wait(20)
            raise ValueError("first")
        second.set()
        time.sleep(0.05)
        ended.append(rows)

    with pytest.raises(ValueError, match="first"):
        scan("Test", range(16_000), work)
    assert len(ended) == len(started) - 1 < 500
