import os
import signal
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

from fsar.errors import VideoError
from fsar.pipeline.video.decode import decode, duration
from fsar.pipeline.video.isolated import IsolatedDecoder, spare_child
from fsar.stores.listing import Source
from tests.factories.videos import write_video

FAULTS = """
import os, signal, sys, time
from fsar.pipeline.video import decode

def faulty(source, fps, cached, progress, real=decode.DECODERS["pyav"]):
    assert "torch" not in sys.modules
    name = os.path.basename(source.path)
    if name == "hang.mp4":
        print("hanging", file=sys.stderr, flush=True)
        time.sleep(600)
    if name == "crash.mp4":
        os.kill(os.getpid(), signal.SIGKILL)
    if name == "bug.mp4":
        raise KeyError("surprise")
    for _ in range(50 * (name == "slow.mp4")):
        time.sleep(0.05)
        progress()
    return real(source, fps, cached, progress)

decode.DECODERS["pyav"] = faulty
expected = decode.expected_times
decode.expected_times = lambda source, p: time.sleep(600 * ("hang.mp4" in source.path)) or expected(source, p)
"""


@pytest.fixture
def videos(tmp_path, monkeypatch):
    """Real files, on some of which the child's decoder misbehaves."""
    (tmp_path / "sitecustomize.py").write_text(FAULTS)
    monkeypatch.syspath_prepend(tmp_path)
    names = ("good", "hang", "crash", "bug", "slow")
    return {name: Source(str(write_video(tmp_path / f"{name}.mp4"))) for name in names}


def test_each_fault_fails_one_video(videos):
    expected = decode(videos["good"], fps=10)
    reasons = {"hang": "no progress for 2 s", "crash": r"crashed the decoder \(Killed", "bug": "surprise"}
    with IsolatedDecoder(fps=10, timeout=2) as decoder:
        clip = decoder.decode(videos["slow"])  # longer than the limit, but getting on
        assert clip.size == expected.size
        assert clip.frames.flags.writeable
        for name, reason in reasons.items():
            with pytest.raises(VideoError, match=f"{name}.mp4.*{reason}"):
                decoder.decode(videos[name])
            decoder._timeout = 60  # a good video may be slow on a busy machine
            np.testing.assert_array_equal(decoder.decode(videos["good"]).frames, expected.frames)
        with pytest.raises(VideoError, match="No such file"):
            decoder.decode(Source("gone.mp4"))


def test_a_hang_while_finding_the_duration_fails_one_video(videos):
    with IsolatedDecoder(fps=10, timeout=1) as decoder:
        with pytest.raises(VideoError, match=r"hang\.mp4 hung"):
            decoder.duration(videos["hang"])
        decoder._timeout = 60  # a good video may be slow on a busy machine
        assert decoder.duration(videos["good"]) == duration(videos["good"])


def test_the_child_outlives_the_thread_that_started_it_and_ctrl_c(videos):
    with IsolatedDecoder(fps=10) as decoder:
        with ThreadPoolExecutor(1) as pool:
            pool.submit(decoder.decode, videos["good"]).result()
        child = decoder._child.process
        child.send_signal(signal.SIGINT)
        decoder.decode(videos["good"])
        assert child.poll() is None
        child.kill()
        child.wait()
        assert len(decoder.decode(videos["good"]).frames) == 8  # a death between videos fails none
        child = decoder._child.process
    assert child.poll() is not None


def test_a_hung_child_dies_with_a_killed_script_that_has_no_main_guard(videos, tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        textwrap.dedent(f"""
        from fsar.pipeline.video.isolated import IsolatedDecoder, Source
        IsolatedDecoder(fps=10, timeout=600).decode({videos["hang"]!r})
        """)
    )
    with subprocess.Popen([sys.executable, script], stderr=subprocess.PIPE, text=True) as parent:
        assert parent.stderr.readline() == "hanging\n"
        os.kill(parent.pid, signal.SIGKILL)
        assert parent.communicate(timeout=60) == (None, "")  # the pipe closes only once the child is gone


def test_a_spare_child_serves_the_first_decoder_or_is_stopped(tmp_path):
    source, before = Source(str(write_video(tmp_path / "clip.mp4"))), {*psutil.Process().children()}
    with spare_child():
        (spare,) = {*psutil.Process().children()} - before
        with IsolatedDecoder(fps=10) as decoder:
            assert decoder.duration(source) == duration(source)
            assert {*psutil.Process().children()} - before == {spare}
    with spare_child():
        pass
    assert {*psutil.Process().children()} <= before
