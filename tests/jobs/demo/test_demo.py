import pytest
from click.testing import CliRunner
from PIL import Image

import fsar
from fsar.cli import main
from fsar.jobs.motion_clips import drawing as motion_clips
from fsar.pipeline import settings
from fsar.pipeline.extractor import Extractor
from tests.factories.caches import make_cache
from tests.factories.runs import contents


@pytest.fixture
def demo(tiny, tmp_path, monkeypatch):
    """`fsar demo` with the tiny models, on two classes of each split."""
    monkeypatch.setitem(settings.PRESETS, "lite", tiny)
    monkeypatch.setattr(motion_clips, "CLASSES", {s: each[:2] for s, each in motion_clips.CLASSES.items()})
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: CliRunner().invoke(main, ["demo", *arguments], catch_exceptions=False)


def test_it_ends_with_a_report_and_does_nothing_twice(demo, tmp_path, monkeypatch):
    first = demo("--clips", "6", "--steps", "2")

    assert first.exit_code == 0, first.output
    assert first.stdout.endswith("The report: demo/report.html\n")
    page = (tmp_path / "demo/report.html").read_text()
    for section in ("scores", "training", "classes", "confusions", "episode", "attention"):
        assert f'<section id="{section}">' in page
    assert 'id="left-out"' not in page
    for method in ("fused", "trokens", "clip-freeze"):
        (run,) = tmp_path.glob(f"demo/runs/*-{method}-*")
        scores = fsar.open_run(run).results
        assert [(score.shots, score.videos) for score in scores] == [(1, 12), (5, 12)]
        assert all(str(score) in first.stdout and f"{score.accuracy:.1f}%" in page for score in scores)
    with Image.open(tmp_path / "demo/tracks.gif") as picture:
        assert picture.n_frames == 8

    monkeypatch.setattr(Extractor, "start", lambda *_: pytest.fail("a clip was extracted again"))
    assert demo("--clips", "6", "--steps", "2").stdout == first.stdout


@pytest.mark.parametrize("name", ["report.html", "tracks.gif", "cache"])
def test_the_users_own_files_are_found_before_any_work(demo, tmp_path, name):
    if name == "cache":
        make_cache(tmp_path / name, classes={"test": 1}, clips=2)
    else:
        (tmp_path / name).write_text("mine")
    before = contents(tmp_path)
    result = demo("--out", ".")
    assert (result.exit_code, contents(tmp_path)) == (2, before)
    assert f"Error: {name} " in result.stderr


def test_a_folder_of_other_clips_is_left_alone(demo, tmp_path):
    (tmp_path / "mine/clips").mkdir(parents=True)
    (tmp_path / "mine/clips/holiday.mp4").touch()
    result = demo("--out", "mine")
    assert result.exit_code == 1
    assert "holds other files" in result.stderr
    assert [path.name for path in (tmp_path / "mine").rglob("*")] == ["clips", "holiday.mp4"]
