"""`fsar export` and `fsar import`."""

import fcntl
import json
import shutil
import subprocess
import sys

import google_crc32c
import h5py
import numpy as np
import pytest

from fsar.errors import CacheError
from fsar.stores import hdf5_import
from fsar.stores.cache import open_cache
from fsar.stores.hdf5_export import export_cache
from fsar.stores.hdf5_import import import_cache
from fsar.stores.location import Folder, locate
from fsar.stores.manifest import Commit
from fsar.stores.schema import ArraySpec
from fsar.stores.shards import write_constant, write_shard
from fsar.stores.writer import open_writer
from tests.factories.caches import make_cache
from tests.factories.contents import contents, flip, fsar

SMALL = {"classes": {"train": 1, "test": 1}, "clips": 2, "width": 1}


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    """21 rows with all that a cache can hold: a variant, views, int8, tokens, failures and a retired row."""
    path, rng = tmp_path_factory.mktemp("whole"), np.random.default_rng(0)
    layers = {"motion.grid": {"sampling": "grid"}, "clip@1": {"view": 1}}
    classes = {"train": 3, "val": 2, "test": 2}
    make_cache(path, classes=classes, clips=3, width=1, layers=layers, failed=[1, 17], official={"test": 9})
    added = {
        "appearance.small": {"patches": ArraySpec((8, 2), "int8"), "scale": ArraySpec((8, 1), "float16")},
        "tokens": {"tokens": ArraySpec((8, 2, 3), "float16")},
    }
    with open_writer(locate(path)) as writer:
        writer.manifest.command = ["folder", "--data", "/videos"]
        for index, row in enumerate(writer.manifest.rows):
            row.digest, row.stamp, row.start, row.retired = f"d{index}", f"s{index}", index / 3, index == 4
        writer.manifest.rows[2].id = 'é/ "a" \udcff'
        for name, arrays in added.items():
            writer.add_layer(name, {"weights": "w", "config": {"layers": [1, None]}}, arrays)
            writer.save()
            for array, spec in arrays.items():
                for rows in (range(16), range(16, 21)):
                    values = {row: rng.integers(-99, 99, spec.shape).astype(spec.dtype) for row in rows}
                    write_shard(writer.location, name, array, values, keep_others=False)
            writer.commit(Commit(written={name: list(range(21))}))
        tail = write_constant(writer.location, "tokens", "tail", rng.integers(0, 255, 50, np.uint8))
        writer.commit(Commit(constants={"tokens": {"tail": tail}}))
    return path


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    folder = tmp_path_factory.mktemp("small")
    make_cache(folder / "cache", **SMALL)
    export_cache(folder / "cache", folder / "small.h5")
    return folder / "cache", folder / "small.h5"


@pytest.fixture
def file(small, tmp_path):
    return shutil.copy(small[1], tmp_path / "copy.h5")


def change_index(path, change):
    with open_writer(locate(path)) as writer:
        change(writer.manifest)
        writer.save()


def test_a_round_trip_loses_nothing(whole, tmp_path):
    assert "holds 20 videos" in fsar("export", whole, tmp_path / "a.h5").stdout
    assert "20 were imported" in fsar("import", tmp_path / "a.h5", tmp_path / "back").stdout
    assert contents(tmp_path / "back") == contents(whole)
    before, after = (open_cache(each).manifest for each in (whole, tmp_path / "back"))
    assert (after.rows, after.classes, after.command) == (before.rows, before.classes, before.command)
    assert import_cache(tmp_path / "a.h5", tmp_path / "back").imported == 0
    fsar("verify", tmp_path / "back")


def test_plain_h5py_reads_a_part(whole, tmp_path):
    fsar("export", whole, tmp_path / "a.h5", "--split", "test", "--layer", "motion")
    with h5py.File(tmp_path / "a.h5") as file:
        assert set(file) == {"index", "checksums", "motion"}
        rows = json.loads(file["index"][...].tobytes())["rows"]
        ids = [rows[row]["id"] for row in file["motion/rows"]]
        tracks = file["motion/tracks"][...]
    cache, held = open_cache(whole), [15, 16, 18, 19, 20]
    assert ids == [cache.ids[row] for row in held]
    np.testing.assert_array_equal(tracks, cache.read("motion", "tracks", held))


@pytest.mark.parametrize(
    "parts",
    [
        ["--split test", "--split train", "--split val"],
        [
            "--layer clip --split val",
            "--layer motion --layer tokens --layer dense",
            "--layer appearance --layer appearance.small --layer motion.grid",
            "--layer clip",
        ],
    ],
)
def test_the_parts_rebuild_the_whole(whole, tmp_path, parts):
    for part in parts:
        fsar("export", whole, tmp_path / "part.h5", "--overwrite", *part.split())
        fsar("import", tmp_path / "part.h5", tmp_path / "back")
    assert contents(tmp_path / "back") == contents(whole)


def test_classes_merge_by_name(small, tmp_path):
    def rename(manifest):
        manifest.classes[0].name, manifest.classes[1].name = "other", "more"
        for row in manifest.rows:
            row.id = f"new/{row.id}"

    make_cache(tmp_path / "other", **SMALL, seed=1)
    change_index(tmp_path / "other", rename)
    apart = [contents(tmp_path / "other"), contents(small[0])]
    export_cache(small[0], tmp_path / "motion.h5", layers=["motion"])
    shutil.copytree(tmp_path / "other", tmp_path / "partly")
    assert not import_cache(tmp_path / "motion.h5", tmp_path / "partly").complete
    assert not open_cache(tmp_path / "partly").layers["clip"].constants
    import_cache(small[1], tmp_path / "other")
    assert open_cache(tmp_path / "other").classes == ["other", "more", "train_00", "test_01"]
    prompts = apart[0]["prompts"] | apart[1]["prompts"]
    assert contents(tmp_path / "other") == apart[0] | apart[1] | {"prompts": prompts}


def test_a_file_supplies_videos_that_failed_here_and_replaces_none(small, tmp_path):
    before = make_cache(tmp_path, **SMALL, seed=1, failed=[1]).read("motion", "tracks", [0])
    change_index(tmp_path, lambda manifest: setattr(manifest.rows[1], "stamp", "of a broken file"))
    assert import_cache(small[1], tmp_path).imported == 1
    cache = open_cache(tmp_path)
    assert (cache.failed, cache.manifest.rows[1].stamp) == ({}, "")
    expected = np.concatenate([before, open_cache(small[0]).read("motion", "tracks", [1])])
    np.testing.assert_array_equal(cache.read("motion", "tracks", [0, 1]), expected)


MISFITS = {
    "the data set is csv, not folder": lambda m: setattr(m, "dataset", "csv"),
    "sampling is grid, not semantic": lambda m: m.layers["motion"].settings.update(sampling="grid"),
    "the prompt of class train_00": lambda m: setattr(m.classes[0], "prompt", "other words"),
    "class test_01 is in the split val": lambda m: [setattr(row, "split", "val") for row in m.rows[2:]],
    "is of class test_01, not train_00": lambda m: vars(m.rows[0]).update(label=1, split="test"),
    "other content": lambda m: setattr(m.rows[3], "digest", "changed"),
    "fps is 12, not 10.0": lambda m: (m.layers.pop("motion"), m.layers["clip"].settings.update(fps=12)),
}


@pytest.mark.parametrize("message", MISFITS)
def test_a_file_that_does_not_fit_changes_nothing(small, tmp_path, message):
    cache = shutil.copytree(small[0], tmp_path / "cache")
    change_index(cache, MISFITS[message])
    before = (cache / "index/zarr.json").read_bytes()
    assert message in fsar("import", small[1], cache, status=1).stderr
    assert (cache / "index/zarr.json").read_bytes() == before


def test_points_chosen_on_other_patches_are_refused(small, tmp_path):
    make_cache(tmp_path / "other", **SMALL, layers={"motion": {"patch_weights": "d2"}})
    export_cache(tmp_path / "other", tmp_path / "motion.h5", layers=["motion"])
    export_cache(small[0], tmp_path / "patches.h5", layers=["appearance"])
    import_cache(tmp_path / "patches.h5", tmp_path / "cache")
    with pytest.raises(CacheError, match="patch_weights is d1, not d2"):
        import_cache(tmp_path / "motion.h5", tmp_path / "cache")


def test_an_interrupted_import_resumes(whole, tmp_path, monkeypatch):
    def stop_in_second_shard(location, path, array, values, **more):
        if min(values) >= 16 and array == "visible":
            raise OSError("No space left on device")
        write_shard(location, path, array, values, **more)

    export_cache(whole, tmp_path / "a.h5")
    with monkeypatch.context() as patch:
        patch.setattr(hdf5_import, "write_shard", stop_in_second_shard)
        assert "No space" in fsar("import", tmp_path / "a.h5", tmp_path / "back", status=1).stderr
    assert not open_cache(tmp_path / "back").complete
    assert import_cache(tmp_path / "a.h5", tmp_path / "back").imported == 5
    assert contents(tmp_path / "back") == contents(whole)


def test_an_unfinished_cache_stays_unfinished(tmp_path):
    make_cache(tmp_path / "cache", **SMALL, unwritten=[2])
    assert "unfinished" in fsar("export", tmp_path / "cache", tmp_path / "a.h5").stdout
    assert "unfinished" in fsar("import", tmp_path / "a.h5", tmp_path / "back").stdout
    assert contents(tmp_path / "back") == contents(tmp_path / "cache")


class TestExport:
    def test_no_file_is_replaced_unasked_or_by_a_half_one(self, small, tmp_path):
        cache, out = shutil.copytree(small[0], tmp_path / "cache"), tmp_path / "a.h5"
        out.write_text("mine")
        assert "--overwrite" in fsar("export", cache, out, status=1).stderr
        flip(cache / "clip/frames/c.0.0.0", 0)
        assert "fsar verify" in fsar("export", cache, out, "--overwrite", status=1).stderr
        assert out.read_text() == "mine"
        assert sorted(each.name for each in tmp_path.iterdir()) == ["a.h5", "cache"]

    @pytest.mark.parametrize("limit", [100, 20_000])
    def test_a_disk_that_fills_leaves_nothing(self, small, tmp_path, limit):
        script = (
            f"import resource; resource.setrlimit(resource.RLIMIT_FSIZE, ({limit}, {limit}))\n"
            "from fsar.cli import main; main()"
        )
        command = [sys.executable, "-B", "-c", script, "export", small[0], tmp_path / "a.h5"]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 1
        assert "a.h5 was not written" in done.stderr.splitlines()[-1]
        assert "Traceback" not in done.stderr
        assert not list(tmp_path.iterdir())

    def test_a_draft_is_respected_while_its_writer_lives(self, small, tmp_path):
        with (tmp_path / "a.h5.partial").open("wb") as draft:
            draft.write(b"x" * 10**6)
            fcntl.flock(draft, fcntl.LOCK_EX)
            assert "Another job" in fsar("export", small[0], tmp_path / "a.h5", status=1).stderr
        fsar("export", small[0], tmp_path / "a.h5")
        assert [each.stat().st_size for each in tmp_path.iterdir()] == [small[1].stat().st_size]

    def test_what_cannot_be_done_is_said_first(self, whole, small, tmp_path, monkeypatch):
        out = tmp_path / "a.h5"
        assert "no layer flow" in fsar("export", whole, out, "--layer", "flow", status=1).stderr
        assert "--layer clip." in fsar("export", whole, out, "--layer", "clip@1", status=2).stderr
        assert "no val videos" in fsar("export", small[0], out, "--split", "val", status=1).stderr
        assert "folder that exists" in fsar("export", whole, tmp_path / "no/a.h5", status=1).stderr
        monkeypatch.setattr(Folder, "free_bytes", lambda self: 1000)
        assert "1.0 kB free" in fsar("export", whole, out, status=1).stderr
        assert not list(tmp_path.iterdir())
        assert "1.0 kB free" in fsar("import", small[1], tmp_path / "back", status=1).stderr


class TestBadFiles:
    def refused(self, file):
        message = fsar("import", file, file.parent / "cache", status=1).stderr
        assert not (file.parent / "cache").exists()
        assert message.count("\n") == 1
        return message

    def test_not_ours(self, file):
        assert "There is no file" in self.refused(file.with_name("absent.h5"))
        with h5py.File(file, "r+") as opened:
            opened.attrs["format"] = 2
        assert "Upgrade fsar" in self.refused(file)
        with h5py.File(file, "w") as opened:
            opened["weights"] = [1.0]
        assert "not a file that `fsar export` wrote" in self.refused(file)
        file.write_text("text")
        assert "not a file that `fsar export` wrote" in self.refused(file)

    def test_cut_short(self, file):
        file.write_bytes(file.read_bytes()[:-1])
        assert "cut short" in self.refused(file)

    def test_a_flipped_byte_is_refused_or_harmless(self, small, file, tmp_path):
        with h5py.File(file) as opened:
            vital = [opened[name].id.get_offset() + 9 for name in ("index", "clip/text", "motion/rows")]
            tracks = opened["motion/tracks"].id.get_offset() + 8 * 8 * 2 * 4
        flip(file, tracks)
        assert (
            "tracks of train_00/001 fails its checksum"
            in fsar("import", file, tmp_path / "a", status=1).stderr
        )
        assert not open_cache(tmp_path / "a").layers["motion"].written
        flip(file, tracks)
        for at in (*vital, *range(0, 5000, 199)):
            flip(file, at)
            try:
                import_cache(file, tmp_path / str(at))
            except CacheError:
                pass
            else:
                assert at not in vital
                assert contents(tmp_path / str(at)) == contents(small[0])
            flip(file, at)

    @pytest.mark.parametrize("how", ["link", "group", "storage", "virtual"])
    def test_nothing_is_read_from_another_file(self, small, file, how):
        other, name, shape = str(small[1]), "motion/tracks", (4, 8, 8, 2)
        with h5py.File(file, "r+") as opened:
            del opened["motion" if how == "group" else name]
            if how == "group":
                opened["motion"] = h5py.ExternalLink(other, "motion")
            elif how == "link":
                opened[name] = h5py.ExternalLink(other, name)
            elif how == "storage":
                opened.create_dataset(name, shape, "float32", external=[(other, 0, 2048)])
            else:
                layout = h5py.VirtualLayout(shape, "float32")
                layout[...] = h5py.VirtualSource(other, name, shape)
                opened.create_virtual_dataset(name, layout)
        assert "a link to somewhere else" in self.refused(file)

    @pytest.mark.parametrize(("name", "chunks"), [("index", None), ("index", True), ("motion/tracks", None)])
    def test_a_huge_data_set_is_not_read(self, file, name, chunks):
        with h5py.File(file, "r+") as opened:
            del opened[name]
            opened.create_dataset(name, (10**13,), "uint8", chunks=chunks)
        assert f"{name} has" in self.refused(file)

    @pytest.mark.parametrize(
        ("old", "new", "message"),
        [
            ("[8, 8, 2]", "[8, 99999999999, 2]", "impossible shape"),
            ("[8, 8, 2]", "[8, -8, -2]", "impossible shape"),
            ("[8, 8, 2]", "[8, 2, 8]", "motion/tracks is float32 (4, 8, 8, 2)"),
            ('"float32"', '"object"', "not a type of number"),
            ('"path": "motion"', '"path": "../motion"', "impossible path"),
            ("[[0, 4]]", "[[0, 99999999999]]", "rows that the cache lacks"),
            ('"id": "train_00/001"', '"id": "train_00/000"', "twice"),
            ('"split": "test"', '"split": 7', "wrong type"),
        ],
    )
    def test_an_absurd_index(self, file, old, new, message):
        with h5py.File(file, "r+") as opened:
            index = opened["index"][...].tobytes().replace(old.encode(), new.encode())
            del opened["index"]
            opened["index"] = np.frombuffer(index, np.uint8)
            opened["checksums/index"][()] = google_crc32c.value(index)
        assert message in self.refused(file)
