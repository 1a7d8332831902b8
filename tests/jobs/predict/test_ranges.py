"""Examples as time ranges, in tables and in Python, and as arrays."""

import numpy as np
import pytest

import fsar
from fsar.jobs.predict.ranges import choose_examples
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
    assert (classifier.classes, classifier.durations) == (sorted(NAMES), [1, 1])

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
    listing = find_support(**tables) if tables else find_support(tmp_path / "t.csv")
    found = choose_examples(listing, lambda _: total).examples
    return [(each.clip.label, *each.source.interval) for each in found]


def test_a_long_range_is_cut_into_windows_of_the_usual_length(tmp_path):
    found = spans(tmp_path, ["0,2,a", "2,4,b", "10,15,a", "20,28,b", "100,900,None"], 180)
    assert found[:3] == [("a", 0, 2), ("a", 10, 15), ("b", 2, 4)]
    assert found[3:7] == [("b", start, start + 2) for start in (20, 22, 24, 26)]
    assert found[7:] == [("none", start, start + 2) for start in range(104, 180, 10)]


def test_the_gaps_of_a_complete_table_are_examples_of_none(tmp_path):
    found = spans(tmp_path, ["0,2,a", "1,3,a", "9,11,a"], 16.5, complete=[tmp_path / "t.csv"])
    assert found[3:] == [("none", start, start + 2) for start in (4, 6, 12, 14)]


def test_a_short_gap_between_the_lines_of_the_grid_gives_an_example(tmp_path):
    found = spans(tmp_path, ["0,2,a", "5,7,a", "9,11,a"], 11, complete=[tmp_path / "t.csv"])
    assert found[3:] == [("none", 2.5, 4.5)]


def test_a_long_clip_of_none_is_cut_and_one_of_a_class_is_not():
    lengths = {"a": 2, "b": 2, "c": 2, "long": 40, "other": 8}
    listing = find_support({"x": ["a", "b"], "y": ["c", "long"], "none": "other"})
    found = [x.source for x in choose_examples(listing, lambda video: lengths[video.path]).examples]
    assert found[3:] == [Source("long"), *(Source("other", start, start + 2) for start in (0, 2, 4, 6))]


def test_a_short_correction_does_not_set_the_length_of_the_examples():
    correction = {"x": ("day", 50, 50.2)}
    ranges, clips = {"x": ("day", 0, 3), "y": ("day", 3, 6)}, {"x": "a", "y": "b"}
    for supports in (ranges, correction), (correction, clips):
        chosen = choose_examples(find_support(*supports), lambda video: 60 if video.path == "day" else 3)
        assert sorted(x.seconds for x in chosen.examples) == pytest.approx([0.2, 3, 3])
        assert chosen.durations == [3, 3]


def test_fit_says_what_a_complete_table_gave(tmp_path, capsys):
    write_video(tmp_path / "day.mkv", np.concatenate(PARTS), 10, "ffv1")
    (table := tmp_path / "t.csv").write_text("video,start,end,label\nday.mkv,0,0.7,a\n")
    classifier = fsar.Classifier(progress=True).fit(complete=table)
    assert "gave 2 example(s) of none" in capsys.readouterr().err
    table.write_text("video,start,end,label\nday.mkv,0,2.5,a\n")
    with pytest.raises(fsar.FsarError, match="no gap as long as its examples"):
        classifier.fit(complete=table)


@pytest.mark.parametrize("mark", ["", ",written_by"])
def test_corrections_are_read_beside_a_table_with_other_headings(tmp_path, mark):
    (tmp_path / "day.mp4").touch()
    (own := tmp_path / "own.csv").write_text("movie,onset,end,what\nday.mp4,1,2,a\n")
    (saved := tmp_path / "saved.csv").write_text(
        f"video,start,end,label,score{mark}\nday.mp4,3,4,b,\n", "utf-8-sig"
    )
    listing = find_support(own, saved, column=["path=movie", "start=onset", "label=what"])
    assert [(x.label, *x.source.interval) for (x,) in listing.parts] == [("a", 1, 2), ("b", 3, 4)]


def test_a_table_names_the_classes_of_the_folders_in_its_own_spelling(tmp_path):
    folders = ["jumping_jack", "sit  up "]  # a table's cells lose such spaces
    for name in folders:
        write_video(tmp_path / "examples" / name / "0.mp4", PARTS[0], 10)
    (tmp_path / "day.mp4").touch()
    (table := tmp_path / "t.csv").write_text(
        "video,start,end,label\nday.mp4,0,1,Jumping jack\nday.mp4,1,2,sit  up \n"
    )
    listing = find_support(tmp_path / "examples", table)
    assert list(listing.prompts) == [clip.label for clip in listing.parts[1]] == folders


def test_a_clip_that_two_supports_label_differently_is_refused(tmp_path):
    (tmp_path / "day.mp4").touch()
    for name, label in {"first.csv": "b", "second.csv": "None"}.items():
        (tmp_path / name).write_text(f"video,start,end,label\nday.mp4,0,2,a\nday.mp4,3,4,{label}\n")
    with pytest.raises(fsar.FsarError, match=r"at 3 s is 'b' in .*first.csv and 'none' in .*second.csv"):
        find_support(tmp_path / "first.csv", tmp_path / "second.csv")


def test_examples_that_changed_since_the_fit_are_not_read_again(tmp_path):
    long = np.concatenate(PARTS)
    classifier = fsar.Classifier().fit({"a": long, "b": PARTS[0]}, fps=10)
    long[:] = 0
    with pytest.raises(fsar.FsarError, match="has changed or gone since `fit`"):
        classifier.save(tmp_path / "model.fsar")


def test_detect_names_a_keyword_that_it_does_not_take():
    with pytest.raises(fsar.UsageError, match="'window' is not a keyword of `detect`"):
        fsar.Classifier().detect("day.mp4", window=2)


def test_a_list_is_no_support_set():
    with pytest.raises(fsar.UsageError, match="is a list"):
        find_support(["a.mp4", "b.mp4"])


@pytest.mark.parametrize(
    ("clip", "fps", "words"),
    [
        (PARTS[0], None, "needs its rate"),
        (PARTS[0], 0, "needs its rate"),
        (PARTS[0] / 255, 10, "float64 of shape"),
        (PARTS[0].transpose(0, 3, 1, 2), 10, "height, width, 3"),
        (PARTS[0], "10", "needs its rate"),
        (PARTS[0][..., 0], 10, r"of shape \(10, "),
        ((PARTS[0], 0, 1), 10, "A clip is 0"),
        (None, None, "A clip is None"),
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
