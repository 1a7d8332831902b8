"""Splits and rows go by content. No clip is decoded here, so any bytes serve as one."""

import shutil

import pytest

from fsar.errors import FsarError
from fsar.jobs.extract.run import list_dataset
from fsar.pipeline.datasets import ListingOptions
from fsar.stores.fingerprint import digest
from fsar.stores.listing import Source
from fsar.stores.location import locate
from fsar.stores.manifest import Commit
from fsar.stores.rows import reconcile
from fsar.stores.writer import open_writer


def write(data, *names):
    for name in names:
        (data / name).parent.mkdir(parents=True, exist_ok=True)
        (data / name).write_text(name)


def splits(folder, dataset="folder"):
    listing = list_dataset(folder / "cache", dataset, folder / "data", ListingOptions())
    return {video.label: video.split for video in listing.videos}


def extract(folder):
    """Commit what is left as a worker would. Gives the ids that each layer lacked, and the index."""
    listing = list_dataset(folder / "cache", "folder", folder / "data", ListingOptions())
    with open_writer(locate(folder / "cache")) as writer:
        manifest, lacked = writer.manifest, {}
        reconcile(manifest, listing)
        for name in ("motion", "motion@1"):
            rows = sorted(manifest.pending(manifest.layers.get(name) or writer.add_layer(name, {}, {})))
            digests = {row: digest(Source(manifest.rows[row].path)) for row in rows}
            manifest.apply(Commit(written={name: rows}, digests=digests))
            lacked[name] = [manifest.rows[row].id for row in rows]
        writer.save()
    return lacked, manifest


@pytest.mark.parametrize("duplicate", [shutil.copytree, lambda source, link: link.symlink_to(source)])
def test_a_class_in_two_splits_under_two_names_is_refused(duplicate, tmp_path):
    write(data := tmp_path / "data", "train/wave/0.mp4", "train/wave/1.mp4", "test/claps/0.mp4")
    assert splits(tmp_path) == {"wave": "train", "claps": "test"}
    duplicate(data / "train/wave", data / "test/hello")
    with pytest.raises(FsarError, match=r"wave/0 in train .* hello/0 in test .* same footage"):
        splits(tmp_path)


def test_a_copy_of_a_folder_of_frames_is_known_whatever_lies_beside_the_frames(tmp_path):
    write(data := tmp_path / "data", "train/wave/x/1.png", "train/wave/x/2.png")
    write(data, "test/hello/y/Thumbs.db", "test/hello/y/notes.txt")
    for number in (1, 2):
        shutil.copy(data / f"train/wave/x/{number}.png", data / f"test/hello/y/frame{number}.png")
    with pytest.raises(FsarError, match="same footage"):
        splits(tmp_path)
    (data / "test/hello/y/frame1.png").rename(data / "test/hello/y/frame3.png")
    assert splits(tmp_path) == {"wave": "train", "hello": "test"}


@pytest.mark.parametrize("file", ["a.mp4", "copy.mp4"])
def test_overlapping_parts_in_two_splits_are_refused_and_separate_ones_are_not(file, tmp_path):
    write(data := tmp_path / "data", "a.mp4")
    shutil.copy(data / "a.mp4", data / "copy.mp4")
    head = "path,label,split,start,end\na.mp4,wave,train,10,14\n"
    (data / "clips.csv").write_text(f"{head}{file},hello,test,14,18\n")
    assert splits(tmp_path, "csv") == {"wave": "train", "hello": "test"}
    (data / "clips.csv").write_text(f"{head}{file},hello,test,10,14.001\n")
    with pytest.raises(FsarError, match="same footage"):
        splits(tmp_path, "csv")


def test_a_drawn_split_keeps_classes_that_share_footage_together(tmp_path):
    write(data := tmp_path / "data", *(f"c{n}/0.mp4" for n in range(14)))
    before = splits(tmp_path)
    one_of = {split: name for name, split in before.items()}
    shutil.copy(data / one_of["test"] / "0.mp4", data / one_of["val"] / "copy.mp4")
    after = splits(tmp_path)
    assert after[one_of["test"]] == after[one_of["val"]] == "train"
    assert sorted(after.values()) == sorted(before.values())


def test_renamed_classes_keep_their_rows_and_splits(tmp_path):
    write(data := tmp_path / "data", *(f"c{n}/0.mp4" for n in range(14)))
    extract(tmp_path)
    before = splits(tmp_path)
    for name in before:
        (data / name).rename(data / f"new {name}")
    assert splits(tmp_path) == {f"new {name}": split for name, split in before.items()}
    lacked, manifest = extract(tmp_path)
    assert lacked["motion"] == []
    assert len(lacked["motion@1"]) == list(before.values()).count("train")
    assert [row.id for row in manifest.rows] == [f"new {name}/0" for name in before]

    one_of = {split: f"new {name}" for name, split in before.items()}
    for old, new in (
        (one_of["train"], "aside"),
        (one_of["test"], one_of["train"]),
        ("aside", one_of["test"]),
    ):
        (data / old).rename(data / new)
    assert splits(tmp_path)[one_of["test"]] == "train"
    assert extract(tmp_path)[0]["motion"] == []


def test_a_clip_may_take_the_name_of_a_removed_one_which_may_return(tmp_path):
    write(data := tmp_path / "data", "a/0.mp4", "a/1.mp4")
    extract(tmp_path)
    (data / "a/1.mp4").replace(data / "a/0.mp4")
    lacked, manifest = extract(tmp_path)
    assert lacked["motion"] == []
    assert [(row.id, row.retired) for row in manifest.rows] == [("a/0 (row 0)", True), ("a/0", False)]
    (data / "a/back.mp4").write_text("a/0.mp4")
    lacked, manifest = extract(tmp_path)
    assert (lacked["motion"], [row.id for row in manifest.rows]) == ([], ["a/back", "a/0"])
