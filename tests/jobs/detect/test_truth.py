import pytest

from fsar.errors import FsarError
from fsar.jobs.detect.segments import Segment
from fsar.jobs.detect.truth import agreement, read_truth


def segments(*rows):
    return [Segment("day.mp4", *row, 1.0) for row in rows]


def test_the_figures_of_an_example_worked_by_hand():
    truth = segments((0, 10, "Sit_up"), (10, 20, "wave"), (24, 26, "cough"), (30, 40, "wave"))
    found = segments(
        (1, 12, "sit up"), (12, 16, "wave"), (17, 23, "wave"), (30, 35, "wave"), (35, 40, "sit up")
    )
    result = agreement(found, truth, ["sit up", "wave"], 50)
    assert result.frame_accuracy == pytest.approx((9 + 4 + 3 + 5 + 17) / 50)
    assert result.false_alarms == pytest.approx(3 / 20)
    assert result.f1 == pytest.approx(2 * 2 / (5 + 3))
    assert "Frame accuracy: 76.0% of 100.0 s" in str(result + result)


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("day.mp4", "other.mp4"):
        (tmp_path / name).write_bytes(name.encode())

    def from_rows(*rows):
        (tmp_path / "truth.csv").write_text("\n".join(["video,start,end,label", *rows]))
        return read_truth(tmp_path / "truth.csv", {"day.mp4": 60})["day.mp4"]

    return from_rows


def test_touching_rows_are_joined_and_none_is_left_out(read):
    rows = (
        "day.mp4,0:05,9,wave",
        "day.mp4,0,5,wave",
        "day.mp4,9,20,None",
        "other.mp4,0,9,sit",
        "day.mp4,50,,sit",
    )
    assert read(*rows) == segments((0, 9, "wave"), (50, 60, "sit"))
    assert read("day.mp4,,,none") == []


def test_the_columns_of_another_table_do_not_apply_to_the_review_pages(read, tmp_path):
    (table := tmp_path / "corrected.csv").write_text("video,start,end,label,score\nday.mp4,1,2,wave,\n")
    (own := tmp_path / "own.csv").write_text("video,start,end,drill\nday.mp4,1,2,wave\n")
    for each in table, own:
        assert read_truth(each, {"day.mp4": 60}, ["label=drill"]) == {"day.mp4": segments((1, 2, "wave"))}


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        (["other.mp4,0,5,wave"], r"no row for day\.mp4"),
        (["day.mp4,1500,1800,wave"], "starts at 1500 s"),
        (["day.mp4,0,5,wave", "day.mp4,4,9,sit"], "both 'wave' and 'sit' at 4 s"),
    ],
)
def test_a_table_that_does_not_fit_is_refused(read, rows, words):
    with pytest.raises(FsarError, match=words):
        read(*rows)
