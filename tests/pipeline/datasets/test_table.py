from pathlib import Path

import pytest

from fsar.errors import FsarError
from fsar.pipeline.datasets import list_videos
from fsar.stores.listing import Source, Video

CLEAN = """\
path,label,split,start,end,description
v/a.mp4,WallPushups,train,,,
v/été.mp4,café,test,1.5,90,"pouring, slowly"
v/été.mp4,café,,90,,
"""
SEMICOLONS = CLEAN.replace(",", ";").replace("1.5", "1,5").replace("; slowly", ", slowly")
SAVED = {
    "clean": CLEAN.encode(),
    "bom and crlf": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "old mac": CLEAN.replace("\n", "\r").encode(),
    "windows": CLEAN.replace("v/", ".\\v\\").encode(),
    "unicode text": CLEAN.replace(",", "\t").replace("\t slowly", ", slowly").encode("utf-16"),
    "semicolons": SEMICOLONS.encode(),
    "sep": f"sep=;\n{SEMICOLONS}".encode(),
    "title and blank rows": f'My "clips, by label,,\n\n{CLEAN},,,,,\n\n'.replace(
        "\nv/a", "\n,,\nv/a"
    ).encode(),
    "header": CLEAN.replace(
        "path,label,split,start,end", "File Path , LABEL,Split,Start (s), end_time"
    ).encode(),
    "spaces": CLEAN.replace(",", ", ").replace("train", "Training ").encode(),
    "clock": CLEAN.replace("1.5", "0:01.5").replace(",90,,", ",00:01:30,n/a,").replace("90", "90 s").encode(),
    "accents apart": CLEAN.replace("é", "e\u0301").encode(),
    "row numbers and notes": "".join(
        f"{first},{line},{last}\n"
        for first, line, last in zip(
            ["", 0, 1, 2], CLEAN.splitlines(), ["rating", 5, 4, "see 2"], strict=True
        )
    ).encode(),
    "pasted twice": (CLEAN * 2).encode(),
}


@pytest.mark.parametrize("form", SAVED)
def test_every_way_of_saving_reads_the_same(read, tmp_path, form):
    listing = read(SAVED[form])
    assert listing.videos == [
        Video("WallPushups/a", "WallPushups", "train", Source(f"{tmp_path}/v/a.mp4")),
        Video("café/été@1.5-90", "café", "test", Source(f"{tmp_path}/v/été.mp4", 1.5, 90)),
        Video("café/été@90-", "café", "test", Source(f"{tmp_path}/v/été.mp4", 90)),
    ]
    assert listing.prompts == {"WallPushups": "wall pushups", "café": "pouring, slowly"}


@pytest.mark.parametrize("label", ["挥手", "бег", "ß", "=1+1", "<b>&", "🙂", "NA", "(é)[!#&;+~@]"])
def test_labels_stay_as_written(read, label):
    assert read(f"path,label\nv/a.mp4,{label}\n").videos[0].label == label


@pytest.mark.parametrize(
    ("cell", "seconds"),
    [("1,234", 1.234), ("1.234,5", 1234.5), ("1 234", 1234), ("61:01", 3661), ("1E+01", 10)],
)
def test_times(read, cell, seconds):
    assert read(f"path;label;end\nv/a.mp4;x;{cell}\n").videos[0].source.end == seconds


def test_paths_ids_and_missing_files(read, tmp_path):
    listing = read(f"label,path\nx,v/a.mp4\nx,w/a.mp4\nx,v/né.mp4\nx,gone.mp4\nx,{tmp_path}/v/été.mp4\n")
    assert [video.id for video in listing.videos] == ["x/né", "x/v/a.mp4", "x/w/a.mp4", "x/été"]
    assert listing.missing == {"train": 0, "val": 0, "test": 1}
    assert listing.examples_missing == [f"{tmp_path}/gone.mp4 (line 5)"]
    assert not listing.flippable


def test_known_and_forced_splits(read):
    assert read("path,label\nv/a.mp4,x\n", known_splits={"x": "val"}).videos[0].split == "val"
    listing = read("path,label,split\nv/a.mp4,x,train\nw/a.mp4,x,test\n", as_split="val")
    assert [video.split for video in listing.videos] == ["val", "val"]


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        ("w/a.mp4,,", "the label is empty"),
        ("w/a.mp4,y,holdout", "the split 'holdout' is unknown"),
        ("w/a.mp4,x,test", "has the split 'test' here and 'train' on line 3.*--as-split"),
        ("w/a.mp4,X", "'X' is spelled 'x' on line 3"),
        ("w/a.mp4,ｘ.", "'ｘ.' is spelled 'x' on line 3"),
        ("v/a.mp4,y", "'y' here and 'x' on line 3"),
        ("w/a.mp4,x,,soon", "the start 'soon' is not a time"),
        ("w/a.mp4,x,,NaN", "the start 'NaN' is not a time"),
        ("w/a.mp4,x,,inf", "the start 'inf' is not a time"),
        ("w/a.mp4,x,,1,#N/A", "the end '#N/A' is not a time"),
        ("https://example.org/a.mp4,x", "'https://example.org/a.mp4' is a URL"),
        ("w/a.mp4,x,,-1", "the start '-1' is not a time"),
        ("w/a.mp4,x,,1:75", "the start '1:75' is not a time"),
        ('w/a.mp4,x,,"1,234"', "could be 1.234 or 1234"),
        ("w/a.mp4,x,,5,2", "not after the start"),
        ("w/a.mp4,x,,1,5,2,5", "more cells than the header"),
        ("w/a.mp4,x,,,,other", "has the description 'other' here"),
        ('w/a.mp4,"x\nv/été.mp4,x', "not closed"),
    ],
)
def test_errors_name_the_line(read, row, reason):
    with pytest.raises(FsarError, match=f"clips.CSV, line 4: .*{reason}"):
        read(f"Title\npath,label,split,start,end,description\nv/a.mp4,x,train,,,words\n{row}\n")


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        ("", "no header row"),
        ("v/a.mp4,x\n", "no header row"),
        (b"PK\x03\x04\x00\x81\x8d\x00\x00", "Save it as"),
        ("path,label\n", "no rows"),
        ("path,label,start_frame\nv/a.mp4,x,30\n", "'start_frame' could hold times"),
    ],
)
def test_files_that_are_no_table_of_clips(read, content, reason):
    with pytest.raises(FsarError, match=reason):
        read(content)


@pytest.mark.parametrize(
    ("label", "encoding"),
    [("бег", "cp1251"), ("挥手", "gbk"), ("走る", "shift_jis"), ("běh", "cp1250"), ("café", "cp1252")],
)
def test_code_pages_are_refused_and_unicode_is_read(read, label, encoding):
    text = f"path,label\nv/a.mp4,{label}\n"
    for padding in ("", "\n"):  # an even number of bytes could pass for UTF-16
        with pytest.raises(FsarError, match="Save it as UTF-8"):
            read((text + padding).encode(encoding))
    for unicode in ("utf-8", "utf-8-sig", "utf-16"):
        assert read(text.encode(unicode)).videos[0].label == label


def test_groups(read):
    listing = read("path,label,Group\nv/a.mp4,x,anna\nw/a.mp4,y,Anna.\nv/été.mp4,z,\n")
    assert [video.group for video in listing.videos] == ["anna", "anna", ""]
    with pytest.raises(FsarError, match=r"line 3: .*another group"):
        read("path,label,group\nv/a.mp4,x,1\nv/a.mp4,x,2\n")


def test_a_repeated_row_may_give_the_split(read):
    assert read("path,label,split\nv/a.mp4,x,\nv/a.mp4,x,train\n").videos[0].split == "train"


def test_a_description_that_classes_share_is_no_prompt(read, capsys):
    table = "path,label,description\nv/a.mp4,rear,cage 2\nw/a.mp4,groom,cage 2\nv/été.mp4,dig,cage 3\n"
    assert read(table).prompts == {"dig": "dig", "groom": "groom", "rear": "rear"}
    assert "'cage 2'" in capsys.readouterr().err
    assert read("path,label,description\nv/a.mp4,x,waving\n").prompts == {"x": "waving"}


@pytest.mark.parametrize("dataset", ["csv", "folder", "hmdb51"])
def test_a_url_as_the_data(dataset):
    with pytest.raises(FsarError, match="'s3://bucket/clips' is a URL"):
        list_videos(dataset, Path("s3://bucket/clips"))
