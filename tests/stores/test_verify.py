"""Each kind of damage is found, named, marked, and made good by the next extraction."""

import json
import shutil

import numpy as np
import pytest

from fsar.stores.cache import open_cache
from fsar.stores.location import locate
from fsar.stores.manifest import Commit
from fsar.stores.shards import write_constant, write_shard
from fsar.stores.verify import verify
from fsar.stores.writer import open_writer
from tests.factories.caches import make_cache
from tests.factories.contents import contents, flip, fsar
from tests.factories.videos import moving_texture, write_video

PATCHES, TRACKS = "appearance/patches/c.0.0.0.0.0", "motion/tracks/c.0.0.0.0"
PATCH_CHUNK = 8 * 16 * 16 * 16 * 2 + 4
IDS = ["a/0", "a/1", "b/2"]


@pytest.fixture(scope="module")
def extracted(tmp_path_factory, tiny_flags):
    """A cache of three real videos, and the command that extracts them."""
    folder = tmp_path_factory.mktemp("verify")
    for seed, video in enumerate(IDS):
        write_video(folder / f"data/test/{video}.mp4", moving_texture(8, seed=seed), fps=10)
    command = ["extract", "folder", "--data", folder / "data", *tiny_flags, "--json", "--cache"]
    fsar(*command, folder / "cache")
    return folder / "cache", command


def edit(file, change):
    file.write_bytes(change(file.read_bytes()))


def spoil(cache, layer, array, row, value):
    values = open_cache(cache).stored(layer, array, [row])[0]
    values.flat[-1] = value
    write_shard(locate(cache), layer, array, {row: values}, keep_others=True)


def scale_text(cache, factor):
    return write_constant(locate(cache), "clip", "text", open_cache(cache).constant("clip", "text") * factor)


def spoil_text(cache):
    with open_writer(locate(cache)) as writer:
        writer.commit(Commit(constants={"clip": {"text": scale_text(cache, np.nan)}}))


VALUES = {
    "a flipped byte": (lambda c: flip(c / PATCHES, PATCH_CHUNK + 9), ["a/1"], "checksum"),
    "a flipped byte in the index": (lambda c: flip(c / TRACKS, -20), IDS, "index is corrupt"),
    "a cut shard": (lambda c: edit(c / PATCHES, lambda b: b[:-1000]), IDS, "cut short"),
    "an empty shard": (lambda c: edit(c / TRACKS, lambda b: b""), IDS, "cut short"),
    "a hole": (lambda c: edit(c / PATCHES, lambda b: b[: PATCH_CHUNK + 9] + b[-260:]), IDS[1:], "checksum"),
    "one array's shard gone": (lambda c: (c / "motion/visible/c.0.0.0").unlink(), IDS, "missing"),
    "a layer gone": (lambda c: shutil.rmtree(c / "clip"), IDS, "missing"),
    "infinity in float16": (lambda c: spoil(c, "clip", "frames", 2, -np.inf), ["b/2"], "not finite"),
    "NaN in float32": (lambda c: spoil(c, "motion", "tracks", 0, np.nan), ["a/0"], "not finite"),
    "a flipped constant": (lambda c: flip(c / "clip/text/c.0.0.0", 3), [], "checksum"),
    "another sound constant": (lambda c: scale_text(c, 2), [], "replaced"),
    "NaN in a constant": (spoil_text, [], "not finite"),
}


@pytest.mark.parametrize(("harm", "videos", "reason"), VALUES.values(), ids=VALUES)
def test_damaged_values_are_named_and_extracted_again(extracted, tmp_path, harm, videos, reason):
    sound, extract = extracted
    cache = shutil.copytree(sound, tmp_path / "cache")
    harm(cache)
    found = json.loads(fsar("verify", cache, "--json", status=1).stdout)
    assert [each["id"] for each in found["damage"] if each["id"]] == videos
    assert all(reason in each["reason"] for each in found["damage"])
    assert open_cache(cache).complete
    marked = fsar("verify", cache, "--repair", status=1).stdout
    assert all(f"  {video}\n" in marked for video in videos)
    assert "fsar extract folder --data" in marked
    assert "unfinished" in fsar("verify", cache).stdout
    assert json.loads(fsar(*extract, cache).stdout)["extracted"] == len(videos)
    assert contents(cache) == contents(sound)
    assert not verify(cache).damage


@pytest.mark.parametrize(
    ("key", "change"),
    [
        ("zarr.json", None),
        ("zarr.json", lambda b: b[:-5]),
        ("motion/zarr.json", lambda b: b.replace(b"semantic", b"grid")),
        ("motion/tracks/zarr.json", None),
        ("motion/tracks/zarr.json", lambda b: b.replace(b"float32", b"int32")),
        ("motion/tracks/zarr.json", lambda b: b.replace(b"little", b"big")),
        ("motion/tracks/zarr.json", lambda b: b.replace(b"crc32c", b"crc32d")),
        ("motion/cluster/zarr.json", lambda b: b.replace(b" 3,", b" 2,", 1)),
        ("clip/text/zarr.json", lambda b: b"[]"),
    ],
)
def test_metadata_is_repaired_without_extraction(extracted, tmp_path, key, change):
    cache = shutil.copytree(extracted[0], tmp_path / "cache")
    edit(cache / key, change) if change else (cache / key).unlink()
    assert [each.key for each in verify(cache).damage] == [key]
    assert "The cache is repaired." in fsar("verify", cache, "--repair", status=1).stdout
    assert (cache / key).read_bytes() == (extracted[0] / key).read_bytes()
    assert contents(cache) == contents(extracted[0])


@pytest.mark.parametrize("name", ["c::v2", "c?v=2#x", "c%20[a]*"])
def test_a_path_is_a_path_and_the_cache_beside_it_is_untouched(extracted, tmp_path, name):
    sound, extract = extracted
    make_cache(tmp_path / "c", classes={"test": 1}, clips=2)
    files = {file: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()}
    fsar(*extract, tmp_path / name)
    assert contents(tmp_path / name) == contents(sound)
    assert not verify(tmp_path / name).damage
    assert {file: file.read_bytes() for file in (tmp_path / "c").rglob("*") if file.is_file()} == files


def test_a_flipped_bit_anywhere_in_a_shard_is_seen(tmp_path):
    make_cache(tmp_path, classes={"test": 1}, clips=2, points=2, width=1)
    file = tmp_path / "motion/cluster/c.0.0"
    for at in range(0, file.stat().st_size, 23):
        flip(file, at)
        assert verify(tmp_path).damage, at
        flip(file, at)
    file = file.with_name("zarr.json")
    for at in range(0, file.stat().st_size, 41):
        flip(file, at)
        verify(tmp_path)  # whatever Zarr makes of it, there is no traceback
        flip(file, at)
    assert not verify(tmp_path).damage


def test_rows_that_do_not_count_are_no_damage_and_other_shards_and_layers_stay(tmp_path):
    layers = {"motion.grid": {"sampling": "grid"}, "clip@1": {}}
    classes = {"train": 4, "test": 2}
    make_cache(tmp_path, classes=classes, width=1, layers=layers, failed=[3], unwritten=range(32, 36))
    spoil(tmp_path, "clip", "frames", 1, np.finfo(np.float16).max)
    assert "is intact: 31 videos" in fsar("verify", tmp_path).stdout
    (tmp_path / "motion.grid/tracks/c.1.0.0.0").unlink()
    flip(tmp_path / "clip@1/frames/c.1.0.0", 0)
    verdict = verify(tmp_path, repair=True)
    assert "--variant grid" in verdict.next_commands[1]
    held = {name: layer.written for name, layer in open_cache(tmp_path).layers.items()}
    assert held["motion"] == set(range(32)) - {3}
    assert held["motion.grid"] == set(range(16)) - {3}
    assert held["clip@1"] == set(range(24)) - {3, 16}


def test_the_new_layer_of_an_unfinished_redo_is_checked(tmp_path):
    old = make_cache(tmp_path, classes={"test": 1}, clips=2).layers["clip"]
    with open_writer(locate(tmp_path)) as writer:
        staged = writer.add_layer("clip", old.settings, old.arrays)
        writer.save()
        writer.commit(Commit(written={staged.path: [1]}))
    assert [(each.layer, each.row) for each in verify(tmp_path, repair=True).damage] == [("staged/clip", 1)]
    manifest = open_cache(tmp_path).manifest
    assert (manifest.layers["clip"].written, manifest.staged["clip"].written) == ({0, 1}, set())


@pytest.mark.parametrize(
    ("pattern", "old", "new"),
    [
        ("index/zarr.json", b'"label": 1', b'"label": 0'),
        ("journal/*/*.json", b"[0]", b"[1]"),
    ],
)
def test_a_changed_digit_in_the_index_or_journal_is_refused(tmp_path, pattern, old, new):
    make_cache(tmp_path, classes={"test": 2}, clips=1, width=1, unwritten=[1])
    with open_writer(locate(tmp_path)) as writer:
        writer.commit(Commit(written={"clip": [0]}))
    edit(next(tmp_path.glob(pattern)), lambda b: b.replace(old, new, 1))
    assert "fails its checksum" in fsar("verify", tmp_path, "--repair", status=1).stderr


def test_only_repair_needs_the_lock(tmp_path):
    make_cache(tmp_path, classes={"test": 1}, clips=2)
    with open_writer(locate(tmp_path)):
        fsar("verify", tmp_path)
        assert "Another job" in fsar("verify", tmp_path, "--repair", status=1).stderr


def test_what_is_no_cache_of_ours_is_left_alone(tmp_path):
    assert "no fsar cache" in fsar("verify", tmp_path / "none", "--repair", status=1).stderr
    assert not (tmp_path / "none").exists()
    make_cache(tmp_path, classes={"test": 1}, clips=2)
    edit(tmp_path / "zarr.json", lambda b: b.replace(b'"format": 1', b'"format": 2'))
    assert "Upgrade fsar" in fsar("verify", tmp_path, "--repair", status=1).stderr
    assert b'"format": 2' in (tmp_path / "zarr.json").read_bytes()
