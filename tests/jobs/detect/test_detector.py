"""`Classifier.detect` and `stream`, and the windows that are kept between calls."""

import os
import shutil
from itertools import islice

import pytest

import fsar
from fsar.errors import VideoError
from fsar.jobs.detect import kept_windows
from fsar.jobs.detect.detector import Detector
from fsar.jobs.detect.example_windows import SHORT, USUAL, pick_smoothing, pick_windows
from fsar.pipeline.extractor import Extractor
from fsar.pipeline.video.isolated import IsolatedDecoder
from fsar.progress import Reporter
from tests.factories.videos import write_frames, write_video
from tests.jobs.detect.conftest import SCRIPT, acted, lossless

QUIET = Reporter(enabled=False)


@pytest.fixture
def classifier(examples):
    return fsar.Classifier(precision="float32").fit(examples)


def spans(segments):
    return [(each.label, each.start, each.end) for each in segments]


def test_a_file_a_folder_an_array_and_an_iterator_give_the_segments(classifier, recording, tmp_path):
    found = classifier.detect(recording)

    assert [each.label for each in found] == [name for name, _ in SCRIPT]
    assert [each.start for each in found] == pytest.approx([0, 4, 7.5], abs=0.45)
    assert (found[-1].video, found[-1].end) == (recording, 12)
    (write_frames(tmp_path / "frames", acted()) / "fps.txt").write_text("10")
    assert spans(classifier.detect(tmp_path / "frames")) == spans(found)
    assert spans(classifier.stream(acted(), fps=10)) == spans(found)

    camera = iter(acted([*SCRIPT, ("falling", 90)]))
    assert spans(islice(classifier.stream(camera, fps=10), 2)) == spans(found[:2])
    assert len(list(camera)) > 400  # the segments came long before the stream's end


def test_unrelated_time_has_no_segment_unless_a_label_is_forced(examples):
    unrelated = {"none": [acted([("unrelated", 2.2)], seed) for seed in range(3)]}
    classifier = fsar.Classifier().fit(examples, unrelated, fps=10)
    frames = acted([("rising", 4), ("unrelated", 5), ("falling", 4)])
    first, second = classifier.detect(frames, fps=10)
    assert (first.label, second.label) == ("rising", "falling")
    assert (first.end, second.start) == pytest.approx((4, 9), abs=1)
    classifier.always_label = True
    assert sum(each.end - each.start for each in classifier.detect(frames, fps=10)) == pytest.approx(13)


def test_other_examples_decode_and_embed_nothing(classifier, examples, recording, extracted, monkeypatch):
    first = classifier.detect(recording)
    renamed = {name.upper(): sorted((examples / name).iterdir())[:2] for name, _ in SCRIPT}
    refitted = fsar.Classifier(precision="float32").fit(renamed)
    extracted.clear()
    monkeypatch.setattr(IsolatedDecoder, "sample", pytest.fail)

    assert [each.label.lower() for each in refitted.detect(recording)] == [each.label for each in first]
    assert spans(classifier.detect(recording)) == spans(first)
    assert extracted == []


def test_another_head_or_a_changed_file_does_not_use_what_was_kept(classifier, examples, recording, tmp_path):
    copy = shutil.copy(recording, tmp_path / "copy.mkv")
    classifier.detect(copy)
    assert fsar.Classifier(precision="float32", method="dino-freeze").fit(examples).detect(copy) is not None
    assert len(list((tmp_path / "user-cache/fsar/recordings").iterdir())) == 2
    write_video(copy, acted([("falling", 12)]), 10, "ffv1")
    assert spans(classifier.detect(copy)) == [("falling", 0, 12)]


def test_recordings_that_cannot_be_hashed_share_nothing(classifier, tmp_path, monkeypatch):
    """A folder of frames may hold another user's log file."""
    monkeypatch.setattr("fsar.jobs.predict.feature_cache.digest", lambda _: "")
    for name, seconds in SCRIPT[:2]:
        (write_frames(tmp_path / name, acted([(name, seconds)])) / "fps.txt").write_text("10")
        assert spans(classifier.detect(tmp_path / name)) == [(name, 0, seconds)]
    refitted = fsar.Classifier().fit({name: [tmp_path / name] for name, _ in SCRIPT[:2]})
    assert sorted(refitted.durations) == [3.5, 4]


@pytest.mark.parametrize("stop_after", [5, 17])
def test_an_interrupted_recording_resumes(classifier, recording, extracted, tmp_path, stop_after):
    def table(windows):
        return [value for each in windows for value in (each.start, each.end, *each.probabilities)]

    whole = list(Detector(classifier).scored_windows(recording, QUIET))
    shutil.rmtree(tmp_path / "user-cache/fsar/recordings")
    interrupted = Detector(classifier).scored_windows(recording, QUIET)
    assert len(list(islice(interrupted, stop_after))) == stop_after
    interrupted.close()
    extracted.clear()

    assert table(Detector(classifier).scored_windows(recording, QUIET)) == pytest.approx(
        table(whole), abs=1e-3
    )
    assert len(extracted) <= len(whole) - stop_after


def test_a_recording_resumes_after_a_lack_of_memory(classifier, recording, extracted, monkeypatch):
    def start(self, requests, real=Extractor.start):
        if requests[-1].clip.times[0] > 8:
            raise MemoryError
        return real(self, requests)

    detector = Detector(classifier)
    with monkeypatch.context() as patch:
        patch.setattr(Extractor, "start", start)
        with pytest.raises(VideoError, match="does not fit in the memory"):
            detector.in_recording(recording, QUIET)
    extracted.clear()

    assert [each.label for each in detector.in_recording(recording, QUIET)] == [name for name, _ in SCRIPT]
    assert min(each.clip.times[0] for each in extracted) > 5


def test_a_damaged_kept_file_is_computed_again(classifier, recording, tmp_path, monkeypatch):
    monkeypatch.setattr(kept_windows, "WINDOWS_A_FILE", 4)
    found = classifier.detect(recording)
    files = (tmp_path / "user-cache/fsar/recordings").glob("*/[0-9]*.npz")
    second = sorted(files, key=lambda file: int(file.stem))[1]
    second.write_bytes(second.read_bytes()[:-900])
    assert spans(classifier.detect(recording)) == spans(found)


def test_a_recording_that_turns_out_damaged_fails_every_time(classifier, recording, monkeypatch):
    def damaged(self, source, rate, real=IsolatedDecoder.sample):
        yield from real(self, source, rate)
        if not source.start:
            raise VideoError("too many of its frames cannot be decoded")

    monkeypatch.setattr(IsolatedDecoder, "sample", damaged)
    monkeypatch.setattr(kept_windows, "WINDOWS_A_FILE", 4)
    for _ in range(2):
        with pytest.raises(VideoError, match="too many"):
            classifier.detect(recording)


def test_a_failed_call_leaves_the_progress_of_earlier_calls(classifier, recording, extracted, monkeypatch):
    def unopened(self, source, rate):
        yield from ()
        raise VideoError("its header is missing")

    interrupted = Detector(classifier).scored_windows(recording, QUIET)
    *_, last = islice(interrupted, 17)
    interrupted.close()
    with monkeypatch.context() as patch:
        patch.setattr(IsolatedDecoder, "sample", unopened)
        with pytest.raises(VideoError, match="header"):
            classifier.detect(recording)
    extracted.clear()

    assert [each.label for each in classifier.detect(recording)] == [name for name, _ in SCRIPT]
    assert min(each.clip.times[0] for each in extracted) >= last.start > 0


def test_the_least_used_recordings_make_room(classifier, recording, tmp_path, monkeypatch):
    monkeypatch.setattr(kept_windows, "MAX_BYTES", 250)
    folder, now = tmp_path / "user-cache/fsar/recordings", tmp_path.stat().st_mtime
    for name, days in {"a" * 32: 1, "b" * 32: 3, "c" * 32: 2, "notes": 99}.items():
        (folder / name).mkdir(parents=True)
        (folder / name / "0.npz").write_bytes(bytes(100))
        os.utime(folder / name, (now - days * 86400,) * 2)
    classifier.detect(recording)
    assert {"a" * 32, "c" * 32, "notes"} < {each.name for each in folder.iterdir()}
    assert not (folder / ("b" * 32)).exists()


def test_the_window_follows_the_shorter_examples():
    assert pick_windows([1.2] * 25) == pick_windows([1.2] * 25 + [3.5] * 40) == SHORT
    assert pick_windows([3, 10] * 12) == pick_windows([0.2, 5, 30, 8, 12]) == pick_windows([]) == USUAL


def test_long_examples_are_cut_into_windows_only_when_needed_and_are_saved(recording, extracted):
    long = {name: [acted([(name, 6)], seed) for seed in range(2)] for name, _ in SCRIPT}
    classifier = fsar.Classifier(precision="float32").fit(long, fps=10)
    classifier.predict(recording)
    extracted.clear()

    loaded = fsar.Classifier.from_bytes(classifier.to_bytes())

    assert sorted(each.source.interval for each in extracted) == [(0.95, 3.15)] * 6 + [(2.85, 5.05)] * 6
    assert len(loaded.window_scorer.rule.state["labels"]) == 12
    assert [each.label for each in loaded.detect(recording)] == [name for name, _ in SCRIPT]
    assert loaded.detect(recording) == classifier.detect(recording)


def test_every_example_of_none_gives_a_window(examples, tmp_path):
    day = lossless(tmp_path / "day.mkv", acted([("rising", 2.7), ("unrelated", 12.3)]))
    (table := tmp_path / "day.csv").write_text(f"video,start,end,label\n{day},0,2.7,rising\n")
    classifier = fsar.Classifier().fit(examples, {"none": acted([("unrelated", 15)])}, complete=table, fps=10)
    labels = classifier.window_scorer.rule.state["labels"].tolist()
    assert labels.count(len(SCRIPT)) == len(classifier.leave_one_out().unrelated) == 4 + 5


def test_evidence_is_widened_only_where_the_classes_share_a_scene(classifier):
    frames = acted([("sliding", 2.2)])
    one_scene = fsar.Classifier().fit({"left": [frames[::-1]], "right": [frames]}, fps=10)
    assert pick_smoothing([1], one_scene.window_scorer) == pytest.approx((0.15, 0.39), abs=0.02)
    assert pick_smoothing([30], classifier.window_scorer) == pytest.approx((1, 0), abs=0.02)
