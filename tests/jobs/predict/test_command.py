import csv
import io
import json
import shutil

import pytest
from click.testing import CliRunner

from fsar.cli import main
from fsar.errors import FsarError
from fsar.jobs.predict.output import as_csv
from fsar.jobs.predict.results import Prediction
from fsar.jobs.predict.support import find_support
from fsar.pipeline.datasets import list_videos
from fsar.stores.listing import Source
from tests.factories.videos import moving_texture, write_frames


@pytest.fixture
def predict(support, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def invoke(*arguments):
        return CliRunner().invoke(
            main, ["predict", "--support", "support", *map(str, arguments)], catch_exceptions=False
        )

    return invoke


def test_json_with_frames_odd_names_and_broken_clips(predict, support, clips, tmp_path):
    write_frames(support / "falling/take 3", moving_texture(8, velocity=(0, 2), seed=7))
    write_frames(tmp_path / "frames", moving_texture(8, velocity=(0, 2), seed=7))
    shutil.copy(support / "moving_left/0.mp4", "-h été 1.mp4")
    (support / "moving_right/empty.mp4").touch()
    (tmp_path / "text.mp4").write_text("no video")

    result = predict("Thumbs.db", "frames", "text.mp4", "-h été 1.mp4", "gone.mp4", "--json")

    found = json.loads(result.stdout)
    assert [(each["video"], each["label"]) for each in found] == [
        ("frames", "falling"),
        ("-h été 1.mp4", "moving_left"),
    ]
    assert list(found[0]) == ["video", "label", "scores"]
    assert sum(found[0]["scores"].values()) == pytest.approx(1)
    assert result.exit_code == 1
    for words in ("empty.mp4 is empty", "text.mp4 is not a video", "gone.mp4 cannot be read", "of 7 clips"):
        assert words in result.stderr


def test_class_names_stay_text(predict, support, run_of):
    names = ["=1+1", "[bold]é, x\x1b[2J\n", "label"]
    for folder, name in zip(sorted(support.iterdir()), names, strict=True):
        (folder / "1.mp4").unlink()
        folder.rename(support / name)
    arguments = run_of("clip-freeze").path, "support/=1+1/0.mp4"

    table = predict(*arguments)
    assert table.exit_code == 0
    header, row, _, trust = table.stdout.splitlines()
    assert header.split() == ["Video", "Label", "Probability", "Others"]
    assert row.split()[:2] == ["support/=1+1/0.mp4", "=1+1"]
    assert r"[bold]é, x\x1b[2J\n" in row
    assert "no leave-one-out accuracy" in trust

    header, row = csv.reader(io.StringIO(predict(*arguments, "--csv").stdout))
    assert header == ["video", "label", "p(=1+1)", r"p([bold]é, x\x1b[2J\n)", "p(label)"]
    assert row[1] == "'=1+1"
    assert sum(map(float, row[2:])) == pytest.approx(1)


def test_a_timeline(predict, run_of, tmp_path):
    (write_frames(tmp_path / "long", moving_texture(15)) / "fps.txt").write_text("10")
    (tmp_path / "long/fps.txt").write_text("10")
    arguments = run_of("clip-freeze").path, "long", "gone.mp4", "--window", "1"
    found = json.loads(predict(*arguments, "--json").stdout)
    assert [(each["start"], each["end"]) for each in found] == [(0, 1), (0.5, 1.5)]
    assert predict(*arguments).stdout.splitlines()[2].split()[:3] == ["long", "0:00:00.50", "0:00:01.50"]


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["runs/fusde", "a.mp4"], 1, "runs/fusde does not exist"),
        (["runs", "a.mp4"], 1, "neither a run nor a folder of frames"),
        (["runs/fused/run.json", "a.mp4"], 1, "neither a run's folder nor a video"),
        (["runs/fused", "a.mp4"], 1, "not a run of fsar"),
        (["runs/fused"], 2, "Name the videos"),
        (["a.mp4", "runs/fused"], 2, "before the videos"),
        (["a.mp4", "--csv", "--json"], 2, "only one"),
        (["a.mp4", "--jsno"], 2, "No such option"),
        (["a.mp4", "--support", "nowhere"], 1, "nowhere does not exist"),
        (["a.mp4", "--support", "support/falling"], 1, "no class folders"),
        (["https://example.org/watch?v=1"], 1, "'https://example.org/watch?v=1' is a URL"),
        (["a.mp4", "--support", "s3://bucket/clips"], 1, "'s3://bucket/clips' is a URL"),
        (["a.mp4", "--support", "clips.csv"], 1, "no rows under its header"),
        (["a.mp4", "--support", "support/falling/0.mp4"], 1, "neither a folder nor a CSV table"),
        (["a.mp4", "--complete", "support"], 1, "takes a table"),
        (["m.fsar", "a.mp4"], 2, "leave out --support"),
        (["a.mp4", "m.fsar"], 2, "before the videos"),
        (["a.mp4", "--support", "."], 1, "no clip of the class 'runs'"),
    ],
)
def test_mistakes_are_named(predict, tmp_path, arguments, status, words):
    (tmp_path / "runs/fused").mkdir(parents=True)
    (tmp_path / "runs/fused/run.json").write_text("{}")
    (tmp_path / "clips.csv").write_text("path,label\n")
    result = predict(*arguments)
    assert (result.exit_code, result.stdout) == (status, "")
    assert words in result.stderr


def test_one_class_is_refused(predict, support):
    shutil.rmtree(support / "falling")
    shutil.rmtree(support / "moving_left")
    (support / ".thumbnails").mkdir()
    assert "only one class" in predict("a.mp4").stderr


def test_classes_that_differ_only_in_spelling_are_refused(predict, support):
    shutil.copytree(support / "falling", support / "Falling")
    assert "'Falling' and 'falling', which differ only in spelling" in predict("a.mp4").stderr
    with pytest.raises(FsarError, match="differ only in spelling"):
        find_support({"wave": "a.mp4", "Wave": "b.mp4"})


@pytest.mark.parametrize("span", [{}, {"start": 1.234, "end": 2.5}])
def test_the_csv_reads_back_from_another_folder(tmp_path, monkeypatch, span):
    classes = ["'=1", "-left", "=1+1", "start"]
    (tmp_path / "results").mkdir()
    monkeypatch.chdir(tmp_path)
    predictions = []
    for name in classes:
        (tmp_path / f"{name}.mp4").touch()
        scores = {each: 0.7 if each == name else 0.1 for each in classes}
        predictions.append(Prediction(video=f"{name}.mp4", scores=scores, **span))
    (tmp_path / "results/out.csv").write_text(as_csv(predictions, classes, timeline=bool(span)))
    monkeypatch.chdir(tmp_path / "results")

    found = [(video.label, video.source) for video in list_videos("csv", tmp_path / "results").videos]

    assert found == [(name, Source(f"{tmp_path}/{name}.mp4", **span)) for name in classes]
