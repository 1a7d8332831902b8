"""The review page in a real browser, opened from disk."""

import csv
import io
import time
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from fsar.errors import UsageError
from fsar.jobs.detect.segments import Segment
from fsar.jobs.review.page import write_review
from fsar.pipeline.datasets.options import ListingOptions
from fsar.pipeline.datasets.table import list_csv
from tests.factories.videos import write_frames
from tests.pipeline.video.kinds import write_kind
from tests.pipeline.video.numbered import encode, numbered, numbers

FOUND = [(1, 4, "jump", 0.9), (4, 8, "wave", 0.6), (12, 15, "jump", 0.7)]


def write_page(folder, recordings, classes=("jump", "wave")):
    segments = {str(path): [Segment(str(path), *row) for row in rows] for path, rows in recordings.items()}
    write_review(segments, classes, folder / "review.html")
    return folder / "review.html"


@pytest.fixture
def video(tmp_path):
    """20 seconds at 5 frames a second."""
    return encode(tmp_path / "a.mp4", 100, fps=5)


@pytest.fixture
def page(tab, tmp_path, video):
    tab.goto(write_page(tmp_path, {video: FOUND}).as_uri())
    return tab


def press(tab, *keys):
    for key in keys:
        tab.keyboard.press(key)


def download(tab):
    with tab.expect_download() as started:
        press(tab, "Control+s")
    return started.value.path()


def saved(tab, columns=("start", "end", "label")):
    rows = csv.DictReader(download(tab).read_text("utf-8-sig").splitlines())
    return [tuple(float(row[c]) if c in ("start", "end") else row[c] for c in columns) for row in rows]


def point(tab, seconds, of=20):
    box = tab.locator("#lane").bounding_box()
    return box["x"] + box["width"] * seconds / of, box["y"] + box["height"] / 2


def drag(tab, start, end):
    tab.mouse.move(*point(tab, start))
    tab.mouse.down()
    tab.mouse.move(*point(tab, end), steps=3)
    tab.mouse.up()


def wait_for_frame(tab, number):
    """Wait until the picture on the screen is the numbered frame."""
    deadline = time.monotonic() + 30
    while True:
        picture = Image.open(io.BytesIO(tab.screenshot(clip=tab.locator("video").bounding_box())))
        (seen,) = numbers(SimpleNamespace(frames=np.asarray(picture)[None]))
        if seen == number:
            return
        assert time.monotonic() < deadline, f"frame {seen} is shown, not {number}"


def test_a_click_shows_the_frame_that_fsar_has_at_that_time(tab, tmp_path):
    pictures = [numbered(n) for n in range(50)]
    videos = [tmp_path / name for name in ("h264.mp4", "vp9.webm", "late.mp4", "mpeg4.avi")]
    for video in videos:
        write_kind(video, pictures)
    videos.append(write_frames(tmp_path / "frames", pictures))
    (videos[-1] / "fps.txt").write_text("25")
    tab.goto(write_page(tmp_path, dict.fromkeys(videos, ())).as_uri())
    for number in range(31, 31 + len(videos)):
        tab.mouse.click(*point(tab, number + 0.5, of=50))
        wait_for_frame(tab, number)
        press(tab, "PageDown")


def test_a_quick_drag_shows_the_frame_where_it_ends(page):
    for number in range(21, 40):  # inside "wave", where a drag moves the playhead
        drag(page, 7.5 if number < 30 else 4.5, (number + 0.5) / 5)
        wait_for_frame(page, number)


def test_the_least_sure_come_first_across_recordings(tab, tmp_path, video):
    other = encode(tmp_path / "b.mp4", 50, fps=5)
    tab.goto(write_page(tmp_path, {video: FOUND, other: [(2, 3, "wave", 0.65)]}).as_uri())
    assert tab.locator("#queue .figure").all_text_contents() == ["60%", "65%", "70%", "90%"]
    wait_for_frame(tab, 20)
    press(tab, "Enter")
    wait_for_frame(tab, 10)
    assert tab.text_content("#clock") == "0:02.0 / 0:10.0"
    assert saved(tab, ["video", "score"]) == [
        (video, "0.900"),
        (video, ""),
        (video, "0.700"),
        (other, "0.650"),
    ]


def test_corrections_by_mouse(page):
    drag(page, 7.95, 9.95)  # the end of "wave"
    drag(page, 4.05, 3.05)  # its start, into its neighbour
    drag(page, 18, 16)  # a new segment
    page.click("#labels [value=none]")
    page.mouse.click(*point(page, 13))
    page.click("#delete")
    rounded = [(round(start, 1), round(end, 1), label) for start, end, label in saved(page)]
    assert rounded == [(1, 3, "jump"), (3, 10, "wave"), (16, 18, "none")]


def test_corrections_by_keyboard_are_undone_and_redone(page):
    press(page, "ArrowRight", "i", "Shift+ArrowRight", "a", "l")  # trim "wave", and split it
    page.keyboard.type(" sit  up ")
    press(page, "Enter", "Shift+ArrowRight", "o", "ArrowUp", "0", "ArrowUp", "l")
    page.keyboard.type("Wave")
    press(page, "Enter", "ArrowUp", "Delete")
    corrected = [(1, 4, "none"), (6.1, 8.1, "sit up"), (12, 15, "wave")]
    assert saved(page) == corrected
    press(page, *["Control+z"] * 7)
    assert saved(page) == [row[:3] for row in FOUND]
    press(page, *["Control+Shift+z"] * 7)
    assert saved(page) == corrected


def test_a_recording_without_segments_can_be_labelled_none(tab, tmp_path, video):
    tab.goto(write_page(tmp_path, {video: FOUND[:1], encode(tmp_path / "b.mp4", 50, fps=5): []}).as_uri())
    assert tab.locator("#all-none").is_hidden()
    press(tab, "n", "PageDown")
    tab.click("#all-none")
    assert saved(tab) == [(1, 4, "jump"), (0, 10, "none")]


def test_typed_times_stay_inside_the_recording_and_segments_never_overlap(page):
    for field, text in [("#end", "999"), ("#start", ""), ("#start", "2.5")]:
        page.fill(field, text)
        press(page, "Enter")
    assert saved(page) == [(1, 2.5, "jump"), (2.5, 20, "wave")]


def test_edits_survive_a_reload_but_do_not_leak_into_new_results(page, tmp_path, video):
    warnings = []
    page.on("dialog", lambda dialog: (warnings.append(dialog.type), dialog.accept()))
    page.click("#labels [value=none]")
    page.reload()
    assert warnings == ["beforeunload"]
    assert page.text_content("#status") == "1 of 3 checked · not saved"
    assert saved(page)[1] == (4, 8, "none")
    write_page(tmp_path, {video: FOUND[1:]})
    page.reload()
    assert saved(page) == [row[:3] for row in FOUND[1:]]
    assert len(warnings) == 1


def test_a_short_segment_of_an_hour_is_zoomed_to_and_plays(tab, tmp_path):
    hour = encode(tmp_path / "hour.mp4", 3600, fps=1, options={"preset": "ultrafast"})
    rows = [(start, start + 2, "jump", 0.5 if start == 3000 else 0.9) for start in range(0, 3600, 6)]
    tab.goto(write_page(tmp_path, {hour: rows}).as_uri())
    wait_for_frame(tab, 3000)
    width = tab.locator("#lane .selected").bounding_box()["width"]
    assert width > 40
    press(tab, "+")
    assert tab.locator("#lane .selected").bounding_box()["width"] == pytest.approx(2 * width, abs=1)
    press(tab, "Space")
    tab.locator("#clock", has_not_text="50:00.0").wait_for()


def test_names_stay_text_and_the_table_is_read_from_any_folder(tab, tmp_path, monkeypatch):
    labels = ["</script><img src=x onerror=alert(1)>", "=cmd|\"a\",'b'", "跳ぶ {{ 1 }} &amp;", "__proto__"]
    (tmp_path / "50% #1 ?").mkdir()
    video = encode(tmp_path / "50% #1 ?" / '<b>"é",%41.mp4', 100, fps=5)
    monkeypatch.chdir(tmp_path)
    rows = [(2 + index, 3 + index, label, 0.5) for index, label in enumerate(labels)]
    tab.goto(write_page(tmp_path, {'50% #1 ?/<b>"é",%41.mp4': rows}, labels).as_uri())
    wait_for_frame(tab, 10)
    assert tab.locator("#queue bdi").all_text_contents() == labels
    assert tab.text_content("#recording") == '<b>"é",%41.mp4'
    assert saved(tab)[1][2] == f"'{labels[1]}"
    listed = list_csv(download(tab), ListingOptions(as_split="test")).videos
    assert {(each.source.path, *each.source.interval, each.label) for each in listed} == {
        (video, *row[:3]) for row in rows
    }


def test_the_page_finds_its_video_after_a_move_or_asks_for_it(tab, tmp_path):
    (old := tmp_path / "old").mkdir()
    write_page(old, {encode(old / "a #1.mp4", 100, fps=5): FOUND})
    new = old.rename(tmp_path / "new")
    tab.goto((new / "review.html").as_uri())
    wait_for_frame(tab, 20)
    elsewhere = (new / "a #1.mp4").rename(tmp_path / "b.mp4")
    tab.reload()
    tab.locator("#missing").wait_for()
    tab.set_input_files("#file", elsewhere)
    wait_for_frame(tab, 20)


def test_a_file_of_the_users_is_not_overwritten(tmp_path, video):
    (tmp_path / "review.html").write_text("my notes")
    with pytest.raises(UsageError, match="Choose another name"):
        write_page(tmp_path, {video: FOUND})
    assert (tmp_path / "review.html").read_text() == "my notes"


def test_edits_survive_a_reload_where_the_browser_loses_its_storage(page):
    page.on("dialog", lambda dialog: dialog.accept())
    page.click("#labels [value=none]")
    page.evaluate("localStorage.clear()")
    page.reload()
    assert saved(page)[1] == (4, 8, "none")
