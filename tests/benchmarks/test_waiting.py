"""The benchmark's inputs and tables. No time is checked, and no model runs."""

from click.testing import CliRunner

from benchmarks import processes
from benchmarks.waiting.__main__ import main
from tests.factories.videos import write_video


def test_each_version_runs_in_its_own_checkout_and_every_format_is_read_whole(tmp_path, monkeypatch):
    for number in range(8):
        write_video(tmp_path / f"data/run/{number}.mp4")
    (before := tmp_path / "before/fsar").mkdir(parents=True)
    (before / "cli.py").touch()

    def run(*words, env, cwd):
        return processes.Usage(6.0 if cwd == before.parent else 2.0, 0, "")

    monkeypatch.setattr(processes, "run", run)
    flags = ["--data", str(tmp_path / "data"), "--before", str(before.parent), "--minutes", "1"]
    table = CliRunner().invoke(main, ["clip", "decoding", *flags], catch_exceptions=False).stdout
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines()]
    assert ["predict of one clip, lite, with kept examples", "2 s", "6 s", "3.0×"] in rows
    assert {"MP4", "Live WebM", "Bare H.264", "A folder of frames"} <= {row[0] for row in rows if row}
