import hashlib
import json
import subprocess
import sys
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from fsar.errors import FsarError, UsageError
from fsar.pipeline.datasets import DATASETS, ListingOptions, list_videos, lists
from fsar.pipeline.datasets.ssv2 import SSV2, SSV2_SMALL
from tests.pipeline.datasets.trees import counts, touch

SPLITS = ("train", "val", "test")
NONE_MISSING = dict.fromkeys(SPLITS, 0)
HUNDREDS = [(64, 6400), (12, 1200), (24, 2400)]


def official(shared, folder):
    """(split, the parts of the line) for each line of CLIP-FSAR's lists."""
    return [
        (split, line.split("/"))
        for split in SPLITS
        for line in (shared / "splits" / folder / f"{split}_few_shot.txt").read_text().splitlines()
    ]


@pytest.mark.parametrize(
    ("name", "expected"),
    [("hmdb51", [(31, 4280), (10, 1194), (10, 1292)]), ("ucf101", [(70, 9154), (10, 1421), (21, 2745)])],
)
def test_class_folders_with_the_official_names(shared, tmp_path, name, expected):
    lines = official(shared, name)
    truth = {(f"{label}/{file[:-4]}", label, split) for split, (*_, label, file) in lines}
    touch(tmp_path, *(parts[-1] for _, parts in lines))  # flat, so that the class must come from the name
    for splits in (None, shared / "splits", shared / "splits" / name):
        listing = list_videos(name, tmp_path, ListingOptions(splits=splits))
        assert {(video.id, video.label, video.split) for video in listing.videos} == truth
        assert counts(listing) == expected
        assert listing.official == {split: count for split, (_, count) in zip(SPLITS, expected, strict=True)}
        assert (listing.missing, listing.flippable) == (NONE_MISSING, True)


def test_nested_copies_frames_and_other_containers(tmp_path):
    touch(
        tmp_path,
        "UCF-101/HandstandPushups/v_HandStandPushups_g01_c01.MP4",
        "frames/v_HandStandPushups_g01_c01/1.jpg",
        "frames/v_YoYo_g01_c01/1.jpg",
        "UCF-101/NotAClass/other.avi",
    )
    listing = list_videos("ucf101", tmp_path)
    assert [(video.id, video.split, video.source.path) for video in listing.videos] == [
        ("YoYo/v_YoYo_g01_c01", "train", f"{tmp_path}/frames/v_YoYo_g01_c01"),
        ("HandstandPushups/v_HandStandPushups_g01_c01", "val", str(next(tmp_path.rglob("*.MP4")))),
    ]
    assert listing.prompts["HandstandPushups"] == "handstand pushups"
    assert listing.missing == {"train": 9153, "val": 1420, "test": 2745}
    assert listing.examples_missing[0] == "the class ApplyEyeMakeup"


def test_hmdb_mini(shared):
    listing = list_videos("hmdb51", shared / "data/hmdb-mini")
    assert counts(listing) == [(12, 360), (5, 100), (5, 100)]
    assert listing.missing == {"train": 3920, "val": 1094, "test": 1192}


def test_kinetics_is_matched_by_youtube_id(shared, tmp_path):
    lines = official(shared, "kinetics100")
    forms = ["train/some class/{}_000001_000011.mp4", "val/{}.mkv", "{}.webm"]
    names = [forms[n % 3].format(parts[-1][:11]) for n, (_, parts) in enumerate(lines)]
    touch(tmp_path, *names[2:], f"frames/{lines[1][1][-1][:-4]}/1.jpg", "notinthelist.mp4")
    listing = list_videos("kinetics", tmp_path, ListingOptions(splits=shared / "splits"))
    assert counts(listing) == [(64, 6399), *HUNDREDS[1:]]
    assert (listing.missing, listing.examples_missing) == (NONE_MISSING | {"train": 1}, ["-VtLx-mcPds"])
    assert {v.id: v.label for v in listing.videos} == {parts[-1][:11]: parts[-2] for _, parts in lines[1:]}


@pytest.fixture
def templates(shared):
    files = [shared / "data/ssv2-annotations" / name for name in ("validation.json", "train-sample.json")]
    return {row["id"]: row["template"] for file in files for row in json.loads(file.read_text())}


def test_ssv2_small(shared, tmp_path, templates):
    touch(tmp_path, *(f"{parts[1]}.webm" for _, parts in official(shared, "ssv2_small")))
    listing = list_videos("ssv2-small", tmp_path, ListingOptions(splits=shared / "splits"))
    assert (counts(listing), listing.missing) == (HUNDREDS, NONE_MISSING)
    assert all(templates.get(video.id, video.label) == video.label for video in listing.videos)
    assert listing.prompts["Pouring [something] into [something]"] == "pouring something into something"
    assert (listing.fps, listing.flippable) == (12, False)


def test_ssv2s_lists_agree_with_its_annotations(shared, templates):
    wanted = SSV2.listed(shared / "splits")
    assert len(wanted) == 67013 + 1926 + 2857
    assert {label for name, (label, _) in wanted.items() if name in templates} == set(SSV2.split_of)
    assert all(templates.get(name, label) == label for name, (label, _) in wanted.items())


@pytest.mark.parametrize("form", ["labels/{}.json", "something-something-v2-{}.json"])
def test_ssv2_from_its_annotations(shared, tmp_path, form):
    held_out = {(parts[1], split) for split, parts in official(shared, "ssv2_full") if split != "train"}
    others = ["1", "2", "3"]
    videos = touch(tmp_path / "videos", *(f"{name}.webm" for name in [*dict(held_out), *others]))
    train, validation = (
        touch(tmp_path, form.format(part)) / form.format(part) for part in ("train", "validation")
    )
    validation.write_bytes((shared / "data/ssv2-annotations/validation.json").read_bytes())
    rows = ["Closing [something]", "Folding something", "Approaching [something] with your camera"]
    train.write_text(json.dumps([{"id": i, "template": t} for i, t in zip(others, rows, strict=True)]))
    for data in (tmp_path, videos):
        listing = list_videos("ssv2", data)
        assert counts(listing) == [(2, 2), (12, 1926), (24, 2857)]
        assert {(v.id, v.split) for v in listing.videos if v.split != "train"} == held_out
        assert listing.missing == NONE_MISSING | {"train": 67011}


def test_ssv2_without_usable_annotations(tmp_path):
    data = touch(tmp_path / "ssv2", "1.webm")
    with pytest.raises(FsarError, match=r"train\.json.*--splits"):
        list_videos("ssv2", data)
    for text, reason in [('[{"id": "1"', "not valid JSON"), ('[{"id": "1"}]', "an id and a template")]:
        (data / "train.json").write_text(text)
        with pytest.raises(FsarError, match=reason):
            list_videos("ssv2", data)


def test_the_other_ssv2s_lists_are_refused(shared, tmp_path):
    with pytest.raises(FsarError, match="holds the lists of ssv2-small"):
        list_videos("ssv2", touch(tmp_path, "1.webm"), ListingOptions(splits=shared / "splits/ssv2_small"))


@pytest.mark.parametrize(
    ("name", "line", "file", "expected"),
    [
        ("hmdb51", "run/a.b", "run/a.b.avi", ("run/a.b", "run")),
        (
            "kinetics",
            "hurling (sport)/abcdefghijk_000001_000011",
            "abcdefghijk.mp4",
            ("abcdefghijk", "hurling_(sport)"),
        ),
        ("ssv2", "test0/7", "7/0001.jpg", ("7", "Approaching [something] with your camera")),
        (
            "ssv2-small",
            "Poking a hole into something soft/7",
            "7.webm",
            ("7", "Poking a hole into [something soft]"),
        ),
        ("folder", "wave\\a.b", "wave/a.b.mp4", ("wave/a.b", "wave")),
    ],
)
def test_perretts_lists(tmp_path, name, line, file, expected):
    (tmp_path / "testlist03.txt").write_text(f"\ufeff{line}\r\n\r\n")
    listing = list_videos(name, touch(tmp_path / "data", file), ListingOptions(splits=tmp_path))
    assert [(video.id, video.label, video.split) for video in listing.videos] == [(*expected, "test")]
    assert listing.missing == NONE_MISSING


def test_lists_that_move_a_class_are_not_official(tmp_path):
    (tmp_path / "trainlist01.txt").write_text("run/a")
    listing = list_videos("hmdb51", touch(tmp_path, "run/a.avi"), ListingOptions(splits=tmp_path))
    assert (listing.videos[0].split, listing.official) == ("train", {})


@pytest.mark.parametrize(
    ("files", "reason"),
    [
        ({}, "holds no split lists"),
        ({"testlist01.txt": "run/a\nYoYo/b"}, "line 2: 'YoYo' is not a class of hmdb51"),
        ({"testlist01.txt": "<html>"}, "line 1.*not of the form"),
        ({"testlist01.txt": "run/a", "testlist02.txt": "run/b"}, "several test lists"),
        ({"testlist01.txt": "run/a", "trainlist01.txt": "run/b"}, "'run' is in both train and test"),
        ({"testlist01.txt": "run/a", "trainlist01.txt": "run/a"}, "a is already listed"),
    ],
)
def test_wrong_lists(tmp_path, files, reason):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    with pytest.raises(FsarError, match=reason):
        list_videos("hmdb51", touch(tmp_path, "run/a.avi"), ListingOptions(splits=tmp_path))


def test_the_checksums_are_those_of_the_official_lists(shared):
    for folder, digests in lists.CHECKSUMS.items():
        for split, digest in digests.items():
            data = (shared / "splits" / folder / f"{split}_few_shot.txt").read_bytes()
            assert hashlib.sha256(data).hexdigest() == digest


def test_lists_are_downloaded_once_and_checked(tmp_path, monkeypatch):
    served = touch(tmp_path / "served/ssv2_small", *(f"{split}_few_shot.txt" for split in SPLITS))
    data, texts = touch(tmp_path / "data", "0.webm"), {s: f"{s}1/{n}\n" for n, s in enumerate(SPLITS)}
    digests = {split: hashlib.sha256(text.encode()).hexdigest() for split, text in texts.items()}
    monkeypatch.setitem(lists.CHECKSUMS, "ssv2_small", digests)
    monkeypatch.setattr("pooch.os_cache", lambda name: tmp_path / "cache")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=served.parent)) as server:
        monkeypatch.setattr(lists, "CLIP_FSAR", f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            with pytest.raises(FsarError, match=r"checksum is wrong.*--splits DIR"):
                list_videos("ssv2-small", data)
            (served / "train_few_shot.txt").unlink()
            with pytest.raises(FsarError, match=r"could not be downloaded.*--splits DIR"):
                list_videos("ssv2-small", data)
            for split, text in texts.items():
                (served / f"{split}_few_shot.txt").write_text(text)
            listing = list_videos("ssv2-small", data)
        finally:
            server.shutdown()
    assert [video.label for video in listing.videos] == [SSV2_SMALL.classes["train"][1]]
    assert list_videos("ssv2-small", data) == listing


@pytest.mark.parametrize("as_columns", [False, True])
def test_finegym_takes_its_validation_classes_from_train(tmp_path, as_columns):
    rows = [
        {"id": f"v{label}_{n}", "label_id": label, "new_split": "train" if label < 20 else "val"}
        for label in range(26)
        for n in range(2)
    ]
    touch(tmp_path, *(f"videos/{row['id']}.mp4" for row in rows[:-1]))
    with pytest.raises(FsarError, match=r"master_few_shot\.json.*--splits"):
        list_videos("finegym", tmp_path)
    columns = {field: {str(n): row[field] for n, row in enumerate(rows)} for field in rows[0]}
    (tmp_path / "master_few_shot.json").write_text(json.dumps(columns if as_columns else rows))
    listing = list_videos("finegym", tmp_path)
    assert counts(listing) == [(15, 30), (5, 10), (6, 11)]
    assert {int(video.label) for video in listing.videos if video.split == "test"} == set(range(20, 26))
    assert (listing.official["test"], listing.examples_missing) == (12, ["v25_1"])


@pytest.mark.parametrize("name", DATASETS)
def test_a_missing_or_empty_folder(tmp_path, name):
    with pytest.raises(FsarError, match=r"gone (does not exist|cannot be read)"):
        list_videos(name, tmp_path / "gone")
    with pytest.raises(FsarError, match=r"holds (no videos|0 CSV)"):
        list_videos(name, touch(tmp_path, "run.rar"))


def test_wrong_usage(tmp_path):
    with pytest.raises(UsageError, match="hmdb51, ucf101"):
        list_videos("hmdb", tmp_path)
    with pytest.raises(UsageError, match="official splits"):
        list_videos("hmdb51", tmp_path, ListingOptions(as_split="test"))
    with pytest.raises(UsageError, match="train, val, test"):
        ListingOptions(as_split="all")


def test_the_table_imports_no_decoder_or_model():
    code = "import sys, fsar.pipeline.datasets; print({'av', 'numpy', 'pooch', 'torch'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
