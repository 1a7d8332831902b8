import json
import shutil
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import av
import psutil
import pytest
from click.testing import CliRunner

import fsar
from fsar.cli import main
from fsar.jobs.detect.detector import Detector
from fsar.jobs.detect.output import write_segments
from fsar.jobs.detect.segments import Segment
from tests.factories.videos import write_video
from tests.jobs.detect.conftest import SCRIPT, acted

LABELS = [name for name, _ in SCRIPT]


@pytest.fixture
def detect(examples, recording, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(recording, "day.mkv")
    rows = "day.mkv,0,4,sliding", "day.mkv,4,7.5,falling", "day.mkv,7.5,12,rising"
    Path("truth.csv").write_text("\n".join(["video,start,end,label", *rows]))
    return lambda *more: CliRunner().invoke(
        main, ["detect", "--support", str(examples), *more], catch_exceptions=False
    )


def test_json_truth_and_files_beside_a_bad_recording(detect):
    Path("text.mp4").write_text("no video")
    result = detect(
        "text.mp4", "day.mkv", "--json", "--truth", "truth.csv", "-o", "out/a.csv", "-o", "a.html"
    )

    found = json.loads(result.stdout)
    assert [list(each) for each in found] == [["video", "start", "end", "label", "score"]] * 3
    assert [(each["video"], each["label"]) for each in found] == [("day.mkv", name) for name in LABELS]
    assert "F1 at IoU 0.5: 1.00 (3 of 3" in result.stderr
    assert "text.mp4 is not a video" in result.stderr
    assert result.exit_code == 1
    assert "rising" in Path("a.html").read_text()

    again = detect("day.mkv", "--truth", "out/a.csv")
    assert again.stdout.splitlines()[1].split()[:2] == ["day.mkv", "0:00:00.00"]
    assert "Frame accuracy: 100.0% of 12.0 s" in again.stdout
    assert again.exit_code == 0


def test_subtitles_show_names_as_text(tmp_path):
    segments = [
        Segment("a.mp4", 0, 1.25, "<b>sit</b> & -->\n\nx", 1),
        Segment("a.mp4", 3599.9996, 3700, "é", 1),
    ]
    write_segments(tmp_path / "a.vtt", {"a.mp4": segments}, [])
    with av.open(tmp_path / "a.vtt") as container:
        cues = [(p.pts, p.duration, bytes(p).decode()) for p in container.demux() if p.size]
    assert cues == [(0, 1250, r"&lt;b&gt;sit&lt;/b&gt; &amp; --&gt;\n\nx"), (3_600_000, 100_000, "é")]


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["gone.mp4"], 1, "gone.mp4 cannot be read"),
        (["day.mkv", "-o", "a.txt"], 2, ".csv, .vtt or .html"),
        (["day.mkv", "-o", "truth.csv"], 2, "replaces only a file that it wrote"),
        (["day.mkv", "-o", "day.mkv/a.csv"], 1, "not a writable folder"),
        (["day.mkv", "b.mkv", "-o", "a.vtt"], 2, "one recording"),
        (["day.mkv", "--truth", "gone.csv"], 1, "gone.csv"),
        (["day.mkv", "--workers", "0"], 2, "at least 1"),
        (["-", "day.mkv"], 2, "read alone"),
        (["-", "-o", "a.html"], 2, "a pipe is not saved"),
    ],
)
def test_bad_input_is_refused_before_any_work(detect, extracted, arguments, status, words):
    result = detect(*arguments)
    assert (result.exit_code, extracted) == (status, [])
    assert words in result.stderr


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_a_pipe_gives_each_segment_as_it_ends_and_a_signal_loses_none(
    examples, tiny_flags, tmp_path, monkeypatch, ending
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # more threads would read ahead, past all that is sent
    video = write_video(tmp_path / "day.mkv", acted([*SCRIPT[:2], ("rising", 20)]), 10, "ffv1").read_bytes()
    command = [
        sys.executable,
        "-c",
        "from fsar.cli import main; main()",
        "detect",
        "-",
        "--json",
        *tiny_flags,
    ]
    command += ["--support", examples, "-o", tmp_path / "live.csv"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write(video[: len(video) * 9 // 10])  # and the pipe stays open
        process.stdin.flush()
        early = b"".join(process.stdout.readline() for _ in range(3))
        psutil.Process(process.pid).children()[-1].send_signal(ending)  # systemd signals the decoder too
        process.send_signal(ending)
        process.wait(60)
        found = json.loads(early + process.stdout.read())
    assert process.returncode == 0
    assert [(each["video"], each["label"]) for each in found] == [("-", name) for name in LABELS]
    assert len((tmp_path / "live.csv").read_text().splitlines()) == 4


def test_a_pipe_without_a_video_replaces_no_output(detect, monkeypatch):
    assert detect("day.mkv", "-o", "a.csv").exit_code == 0
    before = Path("a.csv").read_bytes()
    with Path("truth.csv").open("rb") as text:
        monkeypatch.setattr(subprocess, "Popen", partial(_with_input, text))
        result = detect("-", "--json", "-o", "a.csv")
    assert (result.exit_code, json.loads(result.stdout)) == (1, [])
    assert "Standard input cannot be read as a video" in result.stderr
    assert Path("a.csv").read_bytes() == before


def test_a_pipe_that_sends_nothing_can_be_stopped(examples, monkeypatch):
    detector, answers = Detector(fsar.Classifier().fit(examples)), iter([False, True])
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as silent:
        monkeypatch.setattr(subprocess, "Popen", partial(_with_input, silent.stdout))
        with pytest.raises(fsar.VideoError, match="sent no frame"):
            list(detector.in_pipe(answers.__next__))


def _with_input(file, *arguments, real=subprocess.Popen, **options):
    return real(*arguments, **options | {"stdin": options.get("stdin") or file})
