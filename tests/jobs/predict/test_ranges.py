"""Examples as time ranges, in tables and in Python, and as arrays."""

import numpy as np
import pytest

import fsar
from fsar.jobs.predict.ranges import examples_of
from fsar.jobs.predict.support import find_support
from fsar.pipeline.datasets import ListingOptions, list_videos
from fsar.pipeline.video.decode import decode
from fsar.spreadsheet import write_csv
from fsar.stores import fingerprint
from fsar.stores.listing import Source
from tests.factories.videos import moving_texture, write_video

NAMES = ["=right", "-down", "left, é"]
PARTS = [moving_texture(10, velocity=v, seed=seed) for seed, v in enumerate([(2, 0), (0, 2), (-2, 0)])]


def logs(predictions):
    return np.log([list(each.scores.values()) for each in predictions])


def test_tables_ranges_and_arrays_score_as_files(tmp_path, extracted, monkeypatch):
    files = [write_video(tmp_path / f"{i}.mkv", part, 10, "ffv1") for i, part in enumerate(PARTS)]
    long = write_video(tmp_path / "long.mkv", np.concatenate(PARTS), 10, "ffv1")
    rows = [[str(long), n, n + 1, name, 0.9] for n, name in enumerate(NAMES)]
    header = ["video", "start", "end", "label", "score"]
    write_csv(first := tmp_path / "first.csv", header, rows[:2])
    write_csv(second := tmp_path / "second.csv", header, rows[1:])
    assert {x.label for x in list_videos("csv", first, ListingOptions(as_split="test")).videos} == {
        *NAMES[:2]
    }

    classifier = fsar.Classifier(precision="float32")
    expected = logs(classifier.fit(dict(zip(NAMES, files, strict=True))).predict(files))
    hashed, file_digest = [], fingerprint.file_digest
    monkeypatch.setattr(fingerprint, "file_digest", lambda path: hashed.append(path) or file_digest(path))
    ranges = [(long, n, n + 1) for n in range(3)]
    assert logs(classifier.fit(first, second).predict(ranges)) == pytest.approx(expected, abs=1e-3)
    assert (classifier.classes, classifier.durations) == (sorted(NAMES), [1, 1, 1])

    extracted.clear()
    fingerprint._content.cache_clear()
    classifier.fit(dict(zip(NAMES, ranges, strict=True)), {NAMES[0]: (long, 0.1, 0.9)})
    assert ([each.source.start for each in extracted], hashed) == ([0.1], [long])

    arrays = np.stack([decode(Source(str(file)), fps=10).frames for file in files])
    classifier.fit(dict(zip(NAMES, arrays, strict=True)), fps=10)
    assert logs(classifier.predict(arrays, fps=10)) == pytest.approx(expected, abs=1e-3)
    assert logs(classifier.predict(arrays[0].repeat(2, 0)[:-1], fps=20)) == pytest.approx(
        expected[:1], abs=1e-3
    )
    timeline = classifier.predict(np.concatenate(arrays), fps=10, window=1, stride=1)
    assert [(each.start, each.end) for each in timeline] == [(0, 1), (1, 2), (2, 3)]
    assert logs(timeline) == pytest.approx(expected, abs=1e-3)


def spans(tmp_path, rows, total, **tables):
    (tmp_path / "day.mp4").touch()
    (tmp_path / "t.csv").write_text("video,start,end,label\n" + "".join(f"day.mp4,{row}\n" for row in rows))
    found = examples_of(
        find_support(**tables) if tables else find_support(tmp_path / "t.csv"), lambda _: total
    )
    return [(each.clip.label, *each.source.interval) for each in found]


def test_a_long_range_is_cut_into_windows_of_the_usual_length(tmp_path):
    found = spans(tmp_path, ["0,2,a", "2,4,b", "10,15,a", "20,28,b", "100,900,None"], 180)
    assert found[:3] == [("a", 0, 2), ("a", 10, 15), ("b", 2, 4)]
    assert found[3:7] == [("b", start, start + 2) for start in (20, 22, 24, 26)]
    assert found[7:] == [("none", start, start + 2) for start in range(104, 180, 10)]


def test_the_gaps_of_a_complete_table_are_examples_of_none(tmp_path):
    found = spans(tmp_path, ["0,2,a", "1,3,a", "9,11,a"], 16.5, complete=[tmp_path / "t.csv"])
    assert found[3:] == [("none", start, start + 2) for start in (4, 6, 12, 14)]


@pytest.mark.parametrize(
    ("clip", "fps", "words"),
    [
        (PARTS[0], None, "needs its rate"),
        (PARTS[0], 0, "needs its rate"),
        (PARTS[0] / 255, 10, "float64 of shape"),
        (PARTS[0].transpose(0, 3, 1, 2), 10, "height, width, 3"),
        (list(PARTS[0]), 10, "one uint8 array"),
        (("a.mp4", 2, 1), None, "an end after it"),
    ],
)
def test_bad_clips_are_named(clip, fps, words):
    with pytest.raises(fsar.UsageError, match=words):
        find_support({"a": clip, "b": "b.mp4"}, fps=fps)


def test_a_missing_video_is_named_with_its_line(tmp_path):
    (tmp_path / "t.csv").write_text("video,label\ngone.mp4,a\n")
    with pytest.raises(fsar.FsarError, match=r"does not exist: .*gone\.mp4 \(line 2\)"):
        find_support(tmp_path / "t.csv")
