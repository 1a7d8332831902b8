from pathlib import Path

from fsar.jobs.detect.segments import Segment, write_segments_csv
from fsar.outputs import is_replaceable
from fsar.pipeline.datasets.options import ListingOptions
from fsar.pipeline.datasets.table import list_csv


def test_the_csv_is_read_back_from_another_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("-take, 1.mp4").write_bytes(b"video")
    segments = [
        Segment("-take, 1.mp4", 0.0, 2.5, "=sit", 0.9),
        Segment("-take, 1.mp4", 4.25, 9.0, "wave", 0.6),
    ]
    table = tmp_path / "elsewhere" / "segments.csv"
    write_segments_csv(table, segments)

    videos = list_csv(table, ListingOptions(as_split="test")).videos

    assert [(v.label, v.source.start, v.source.end) for v in videos] == [
        ("=sit", None, 2.5),
        ("wave", 4.25, 9),
    ]
    assert {v.source.path for v in videos} == {str(tmp_path / "-take, 1.mp4")}
    assert "'=sit" in table.read_text()


def test_a_table_without_segments_can_be_replaced_later(tmp_path):
    write_segments_csv(table := tmp_path / "segments.csv", [])
    assert table.read_text().startswith("video,start,end,label,score\n")
    assert is_replaceable(table)
