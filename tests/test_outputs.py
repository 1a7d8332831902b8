"""What fsar writes for the user: files, and text on a terminal."""

import json
import resource
import sys
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import pytest

from fsar.errors import UsageError
from fsar.jobs.pictures.report import report
from fsar.outputs import MARK, write_output
from fsar.progress import say
from fsar.stores.writer import open_writer
from fsar.train.fit.curves import Curves
from tests.factories.caches import make_cache
from tests.factories.contents import fsar
from tests.factories.runs import brief_run

ESCAPES = "a\x1b[2J\x1b]0;title\x07\x9b\r\u202e"
SPELLED = r"a\x1b[2J\x1b]0;title\x07\x9b\r\u202e"


@contextmanager
def room_for(size):
    """No file can grow past `size` bytes."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        with patch.object(sys, "dont_write_bytecode", True):  # or Python leaves .pyc files cut short
            yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("padding", [(0, 200_000), (200_000, 0)])
def test_an_output_is_replaced_until_the_user_edits_it(tmp_path, padding):
    out, content = tmp_path / "a.vtt", MARK.encode().join(b"." * each for each in padding)
    out.touch(0o600)  # as `mktemp` leaves it
    write_output(out, b"first" + content)
    write_output(out, b"second" + content)
    assert (out.read_bytes()[:6], out.stat().st_mode & 0o777) == (b"second", 0o600)
    edited = out.read_bytes().replace(b"...", b".!.", 1)
    out.write_bytes(edited)
    with pytest.raises(UsageError, match=r"a\.vtt exists"):
        write_output(out, content)
    assert out.read_bytes() == edited


def test_a_link_stays_a_link(tmp_path):
    write_output(tmp_path / "real", MARK.encode())
    (tmp_path / "link").symlink_to("real")
    write_output(tmp_path / "link", f"new {MARK}".encode())
    assert (tmp_path / "real").read_text().startswith("new")


def test_a_full_disk_is_named_and_nothing_is_ruined(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_cache("cache", clips=3)
    Path("sweep.toml").write_text('shots = [1]\n[[row]]\nname = "a"\nsettings = {method = "clip-freeze"}')
    train = ["train", "--cache", "cache", "--method", "trokens", "--steps", "1", "--set", "val_episodes=9"]
    for arguments, size, file in [
        ([*train, "--out", "run"], 10_000, "weights.safetensors"),
        (["sweep", "sweep.toml", "--cache", "cache"], 100, "run.json"),
        (["report", "run"], 100, "report.html"),
    ]:
        with room_for(size):
            said = fsar(*arguments, status=1).stderr.splitlines()[-1]
        assert said.startswith(f"Error: There is no room to write {tmp_path}")
        assert file in said
        fsar(*arguments)
    page = report("run").read_bytes()
    with room_for(100):
        fsar("report", "run", status=1)
    assert Path("run/report.html").read_bytes() == page
    assert not list(tmp_path.rglob("*.partial"))


def test_a_full_disk_under_tensorboards_file_is_named(tmp_path):
    curves = Curves(brief_run(make_cache(tmp_path / "c"), tmp_path / "run", method="clip-freeze"), None)
    with room_for(10), pytest.raises(OSError, match=r"tensorboard/events\.out\.tfevents"):
        curves.close()


def test_escape_codes_in_names_do_not_reach_the_terminal(tmp_path, capsys):
    cache = make_cache(tmp_path / "cache", classes={"test": 2}, clips=2).location
    with open_writer(cache) as writer:
        writer.manifest.rows[0].id = f"{ESCAPES}\n\tb"
        writer.manifest.classes[0].name = ESCAPES
        writer.save()
    assert f"0\ttest\t{SPELLED}\t{SPELLED}\\n\\tb\n" in fsar("info", cache, "--videos").stdout
    listed = fsar("info", cache, "--videos", "--json").stdout
    assert listed.isascii()
    assert json.loads(listed)["rows"][0]["label"] == ESCAPES
    assert SPELLED in fsar("report", ESCAPES, status=1).stderr
    say(f"{ESCAPES}\nnext")
    assert capsys.readouterr().err == f"{SPELLED}\nnext\n"
