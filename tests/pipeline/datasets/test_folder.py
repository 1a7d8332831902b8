import os
from pathlib import Path

import pytest

from fsar.errors import FsarError
from fsar.pipeline.datasets import ListingOptions, list_videos, words
from tests.pipeline.datasets.trees import counts, touch


def ids(root):
    return [video.id for video in list_videos("folder", root).videos]


def splits(root, **options):
    return {v.label: v.split for v in list_videos("folder", root, ListingOptions(**options)).videos}


def classes(root, count):
    return touch(root, *(f"c{n}/a.mp4" for n in range(count)))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("WallPushups", "wall pushups"),
        ("wall_pushups", "wall pushups"),
        ("wall--push ups", "wall push ups"),
        ("BMXRacing", "bmx racing"),
        ("GroßerÜbung", "großer übung"),
        ("Moving [part] of [something]", "moving part of something"),
        ("class1", "class1"),
        ("_", "_"),
    ],
)
def test_names_as_words(name, expected):
    assert words(name) == expected


def test_clips_are_videos_or_frames_and_litter_is_ignored(tmp_path, monkeypatch):
    touch(
        tmp_path,
        *(
            "wave/-a b.c.MOV",
            *("wave/take.2/1.jpg", "wave/take.2/2.jpg"),
            "wave/day 2/x.mp4",
            "wave/day 2/poster.jpg",
            "wave/cover.png",
        ),
        *("wave/._x.mp4", "wave/.DS_Store", "wave/Thumbs.db", "wave/notes.txt", "wave/@eaDir/x.mp4/t.jpg"),
        *("__MACOSX/wave/y.mp4", ".git/z.mp4", "wave/empty/._1.jpg", "README.md", "logo.png"),
    )
    monkeypatch.chdir(tmp_path)
    listing = list_videos("folder", Path())
    assert [(video.id, video.source.path) for video in listing.videos] == [
        ("wave/-a b.c", f"{tmp_path}/wave/-a b.c.MOV"),
        ("wave/day 2/x", f"{tmp_path}/wave/day 2/x.mp4"),
        ("wave/take.2", f"{tmp_path}/wave/take.2"),
    ]
    assert (listing.prompts, listing.flippable, listing.official) == ({"wave": "wave"}, False, {})


def test_the_same_stem_twice(tmp_path):
    touch(tmp_path, "c/a.mp4", "c/a.avi", "c/a/1.jpg", "c/a/2.jpg", "c/b.mp4")
    assert ids(tmp_path) == ["c/a", "c/a.avi", "c/a.mp4", "c/b"]


def test_ids_are_normalised_text(tmp_path):
    touch(tmp_path, "cafe\u0301/e\u0301.mp4", "café/é.mp4", os.fsdecode(b"caf\xc3\xa9/\xff.mp4"))
    assert ids(tmp_path) == ["café/\\xff", "café/é.mp4", "café/é.mp4#2"]
    assert all(Path(video.source.path).exists() for video in list_videos("folder", tmp_path).videos)


def test_links_are_followed_but_not_in_circles(tmp_path):
    data = touch(tmp_path, "data/a/1.mp4", "elsewhere/2.mp4") / "data"
    links = {
        "b": "../elsewhere",
        "a/3.mp4": "../../elsewhere/2.mp4",
        "a/up": "../..",
        "b/back": data,
    }
    for name, target in links.items():
        (data / name).symlink_to(target)
    assert ids(data) == ["a/1", "a/3", "b/2"]


def test_split_folders(tmp_path):
    touch(tmp_path, "Train/b/1.mp4", "validation/c/1/1.jpg", "TEST/a/1.mp4")
    assert ids(tmp_path) == ["b/1", "c/1", "a/1"]
    assert splits(tmp_path, known_splits={"a": "train"}) == {"b": "train", "c": "val", "a": "test"}
    assert set(splits(tmp_path, as_split="val").values()) == {"val"}
    with pytest.raises(FsarError, match="'extra' beside them"):
        ids(touch(tmp_path, "extra/1.mp4"))


def test_a_class_may_be_called_train(tmp_path):
    assert ids(touch(tmp_path, "train/1.mp4", "train/2/1.jpg", "train/2/2.jpg", "bus/1.mp4")) == [
        "bus/1",
        "train/1",
        "train/2",
    ]


@pytest.mark.parametrize("other", ["push_up", "PushUp"])
def test_a_class_in_two_splits(tmp_path, other):
    touch(tmp_path, "train/push_up/1.mp4", f"test/{other}/1.mp4")
    with pytest.raises(FsarError, match=r"is in both test and train.*--as-split test"):
        ids(tmp_path)
    assert len(list_videos("folder", tmp_path, ListingOptions(as_split="test")).videos) == 2


def test_clips_outside_class_folders(tmp_path, capsys):
    with pytest.raises(FsarError, match="no class folders"):
        ids(touch(tmp_path, "query.mp4"))
    assert ids(touch(tmp_path, "a/1.mp4")) == ["a/1"]
    assert "query.mp4" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("count", "expected"),
    [(1, [0, 0, 1]), (8, [0, 0, 8]), (9, [2, 2, 5]), (14, [5, 4, 5]), (15, [5, 5, 5]), (100, [65, 15, 20])],
)
def test_the_sizes_of_seeded_splits(tmp_path, count, expected):
    assert [n for n, _ in counts(list_videos("folder", classes(tmp_path, count)))] == expected


def test_the_seed_decides_and_known_classes_never_move(tmp_path):
    before = splits(classes(tmp_path, 15))
    assert splits(tmp_path) == before != splits(tmp_path, seed=1)
    after = splits(classes(tmp_path, 100), known_splits=before)
    assert before.items() < after.items()
    assert list(after.values()).count("test") == 20


def test_ssv2_tiny(shared):
    assert counts(list_videos("folder", shared / "data/ssv2-tiny")) == [(5, 50)] * 3


@pytest.mark.parametrize("link", ["clap", "wave/day 2", "loop"])
def test_a_broken_link_is_an_error(tmp_path, link):
    (touch(tmp_path, "wave/1.mp4") / link).symlink_to("loop")
    with pytest.raises(FsarError, match=f"{link} is a link to loop, which cannot be reached"):
        ids(tmp_path)


def test_a_class_folder_without_clips_is_named(tmp_path, capsys):
    assert ids(touch(tmp_path, "wave/1.mp4", "clap/clips.rar", ".git/HEAD", "notes.txt")) == ["wave/1"]
    assert f"1 folder(s) with no video or frames, such as {tmp_path}/clap" in capsys.readouterr().err


def test_classes_that_differ_only_in_spelling(tmp_path):
    with pytest.raises(FsarError, match="'Wave' and 'wave', which differ only in spelling"):
        ids(touch(tmp_path, "wave/1.mp4", "Wave/2.mp4"))


@pytest.mark.parametrize(
    "pictures",
    [
        ["Thumbnails/1.jpg", "Thumbnails/2.jpg"],
        ["p/a.jpg", "p/b.mp4.png"],
        ["shots/s1.png"],
        ["images/a_thumb.jpg", "images/b_thumb.jpg"],
    ],
)
def test_previews_are_no_clip(tmp_path, capsys, pictures):
    touch(tmp_path / "wave", "a.mp4", "b.mp4", "1.mp4", "take/1.jpg", "take/2.jpg", *pictures)
    assert ids(tmp_path) == ["wave/1", "wave/a", "wave/b", "wave/take"]
    assert "preview pictures" in capsys.readouterr().err


@pytest.mark.parametrize("others", [["masks/1.png", "masks/2.png"], ["preview.gif"]])
def test_other_pictures_never_replace_the_frames(tmp_path, others):
    touch(tmp_path / "wave/a", "1.jpg", "2.jpg", *others)
    with pytest.raises(FsarError, match=r"wave/a holds numbered images and also .*(masks|preview\.gif)"):
        ids(tmp_path)


def test_frames_beside_a_video_are_named_but_a_camera_roll_is_not(tmp_path, capsys):
    touch(tmp_path, "wave/a/1.jpg", "wave/a/2.jpg", "wave/a/video.mp4")
    touch(tmp_path, "clap/IMG_1.JPG", "clap/IMG_2.JPG", "clap/IMG_3.MOV")
    assert ids(tmp_path) == ["clap/IMG_3", "wave/a/video"]
    (notice,) = capsys.readouterr().err.splitlines()
    assert f"2 numbered images in {tmp_path}/wave/a" in notice


@pytest.mark.parametrize(
    ("folders", "groups"),
    [
        (["wave/videos", "clap/Videos"], ["", ""]),
        (["wave/wave", "clap/clap"], ["", ""]),
        (["wave/videos/anna", "clap/videos/ben"], ["ben", "anna"]),
    ],
)
def test_a_subfolder_that_tells_no_clips_apart_is_no_group(tmp_path, folders, groups):
    touch(tmp_path, *(f"{folder}/1.mp4" for folder in folders))
    assert [video.group for video in list_videos("folder", tmp_path).videos] == groups


def test_a_subfolder_is_a_group(tmp_path):
    touch(
        tmp_path / "test", "a/anna/1.mp4", "a/anna/day 2/2.mp4", "a/take/1.jpg", "b/anna/3/1.jpg", "b/x.mp4"
    )
    groups = {video.id: video.group for video in list_videos("folder", tmp_path).videos}
    assert groups == {
        "a/anna/1": "anna",
        "a/anna/day 2/2": "anna",
        "a/take": "",
        "b/anna/3": "anna",
        "b/x": "",
    }


@pytest.mark.parametrize(
    "lines",
    [
        "Wave/a.avi 1\nWave/a 2.avi\t1",
        "Wave/a 120 1\nWave/a 2 95 1",
        "Wave/a 0\nWave/a 2 0",
        "Wave/a\nWave/a 2",
    ],
)
def test_lists_with_a_class_index_or_a_frame_count(tmp_path, lines):
    touch(tmp_path, "data/Wave/a.avi", "data/Wave/a 2.avi", "data/Wave/unlisted.avi")
    (tmp_path / "trainlist01.txt").write_text(lines)
    listing = list_videos("folder", tmp_path / "data", ListingOptions(splits=tmp_path))
    assert [video.id for video in listing.videos] == ["Wave/a", "Wave/a 2"]
    assert not any(listing.missing.values())


def test_a_benchmarks_list_with_a_class_index(tmp_path):
    touch(tmp_path, "data/Archery/v_Archery_g01_c01.avi")
    (tmp_path / "trainlist01.txt").write_text("Archery/v_Archery_g01_c01.avi 3\r\n")
    listing = list_videos("ucf101", tmp_path / "data", ListingOptions(splits=tmp_path))
    assert [video.id for video in listing.videos] == ["Archery/v_Archery_g01_c01"]
