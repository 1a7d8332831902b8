"""Extraction with other frames, encoders, trackers and prompts, and layers that come and go."""

import json
import pickle
import re
import shutil

import numpy as np
import pytest
import torch
from click.testing import CliRunner

import fsar
from fsar.cli import main
from fsar.jobs.pictures.report import report
from fsar.jobs.pictures.show import show
from fsar.pipeline.datasets import kinetics
from fsar.stores.location import locate
from fsar.stores.schema import ArraySpec
from fsar.stores.verify import verify
from fsar.stores.writer import open_writer
from fsar.train.heads import METHODS
from tests.factories.models import save_video_model
from tests.factories.own_code import OWN_CODE
from tests.factories.runs import BRIEF
from tests.factories.videos import moving_texture, write_video

PAIRS = {"ways": 2, "shots": 1, "episodes": 20}


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clips")
    for number, name in enumerate(["train/run", "train/sit", "test/wave", "test/clap"] * 2):
        write_video(folder / name / f"{number}.mp4", moving_texture(30, seed=number), fps=25)
    return folder


@pytest.fixture
def extract(clips, tiny, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "user-cache"))
    usual = {"preset": "lite", "dino": tiny.dino, "clip": tiny.clip, "points": 8, "clusters": 2}

    def run(cache="cache", **more):
        return fsar.extract("folder", clips, tmp_path / cache, **usual | more).extracted

    return run


def everything(cache, layer, array):
    cache = fsar.open_cache(cache)
    return cache.read(layer, array, cache.rows(None, [layer]))


@pytest.mark.parametrize("frames", [4, 5, 16])
def test_every_head_and_picture_follows_the_frames_and_the_grid(extract, clips, tiny, tmp_path, frames):
    dino = shutil.copytree(tiny.dino, tmp_path / "dino")
    processor = {"image_processor_type": "BitImageProcessor", "crop_size": {"height": 70, "width": 84}}
    (dino / "preprocessor_config.json").write_text(json.dumps(processor))
    video = {"video_model": str(save_video_model(tmp_path / "video"))} if frames % 2 == 0 else {}
    extract(frames=frames, dino=str(dino), views=1, **video)
    extract(frames=frames, dino=str(dino), variant="grid", sampling="grid")
    cache = fsar.open_cache(tmp_path / "cache")
    assert cache.spec("appearance", "patches").shape == (frames, 5, 6, 16)
    assert {x.settings["frames"] for x in cache.layers.values() if x.name.kind != "dense"} == {frames}
    assert cache.layer("appearance").settings["grid"] == [5, 6]
    assert len(np.unique(cache.read("clip", "frames", [0])[0], axis=0)) == frames  # though 12 are 0.1 s apart
    if video:
        item = fsar.CacheDataset(cache, "train", "video/tokens")[0]
        assert item["video/tokens"].shape == (frames // 2, 4, 4, 24)

    methods = [name for name in METHODS if video or not name.startswith("video")]
    runs = [fsar.train_head(cache, tmp_path / name, method=name, **BRIEF | {"steps": 1}) for name in methods]
    assert all(run.results for run in runs)
    assert "data:image/jpeg" in report(runs[:4], tmp_path / "report.html").read_text()
    assert show(cache, cache.ids[0], tmp_path / "points.gif").stat().st_size
    (found,) = fsar.Classifier(runs[0]).fit(clips / "test").predict(clips / "test/wave/2.mp4")
    assert found.label == "wave"


def test_layers_of_other_frames_are_never_mixed(extract, tmp_path):
    extract()
    run = fsar.train_head(tmp_path / "cache", tmp_path / "run", method="clip-freeze")
    with pytest.raises(fsar.CacheError, match="frames is 8, not 6"):
        extract(frames=6)
    with pytest.raises(fsar.UsageError, match="from 4 to 64"):
        extract(frames=65)
    extract(frames=6, variant="six", video_model=str(save_video_model(tmp_path / "video")))
    extract("other", frames=6)
    assert "video.six" in fsar.open_cache(tmp_path / "cache").layers
    assert fsar.evaluate(None, tmp_path / "cache", method="fused", settings={"variant": "six"}, **PAIRS)
    with pytest.raises(fsar.CacheError, match="frames is 6, not 8"):
        fsar.evaluate(run, tmp_path / "other", **PAIRS)


@pytest.mark.parametrize("dense_first", [True, False])
def test_one_dense_layer_serves_every_number_of_frames(extract, tmp_path, dense_first):
    extract(dense=False)
    extract(frames=6, variant="six", dense=dense_first)
    extract(dense=True)
    assert fsar.open_cache(tmp_path / "cache").variants("dense") == ["dense"]
    for settings in {}, {"variant": "six"}:
        (score,) = fsar.evaluate(None, tmp_path / "cache", method="fused", settings=settings, **PAIRS)
        assert score.version == 2


def test_an_encoder_that_changes_its_frames_harms_no_other_layer(extract, tmp_path):
    code = OWN_CODE.replace('"colours"', '"appearance"').replace('"mean"', '"patches"')
    code = code.replace("frames, 3)", "frames, 1, 1, 3)").replace("videos}", "videos[:, :, None, None]}")
    (tmp_path / "own.py").write_text(code.replace("return frames.float()", "return frames.zero_().float()"))
    extract("own", encoder=f"{tmp_path}/own.py:Colours", sampling="grid", points=4)
    extract()
    np.testing.assert_allclose(
        *(everything(tmp_path / x, "clip", "frames") for x in ("own", "cache")), atol=0.02
    )


def test_other_prompts_recompute_only_the_text_and_runs_go_on(extract, tmp_path, capsys):
    extract(views=1)
    run = fsar.train_head(tmp_path / "cache", tmp_path / "run", **BRIEF)
    before = fsar.open_cache(tmp_path / "cache").constant("clip", "text")
    assert extract(prompt=["a person is {}", "a cartoon of {}"]) == 0
    assert extract() == 0  # and they stay
    text = fsar.open_cache(tmp_path / "cache").constant("clip", "text")
    assert text.shape == (4, 2, 16)
    np.testing.assert_allclose(text[:, 0], before[:, 2], atol=1e-5)
    assert fsar.evaluate(run, tmp_path / "cache", progress=True, **PAIRS)
    assert "extract with --prompt 'a photo of {}'" in capsys.readouterr().err
    assert fsar.train_head(tmp_path / "cache", run.path).best_step == run.best_step
    assert not verify(tmp_path / "cache").damage
    with pytest.raises(fsar.UsageError, match="where the name"):
        extract(prompt="no place for it")


def test_a_finished_redo_has_nothing_to_do_and_storage_does_not_change_the_tracks(extract, tmp_path):
    extract()
    assert [extract(redo="appearance", storage="int8") for _ in range(2)] == [8, 0]
    extract("fresh", storage="int8")
    fresh = everything(tmp_path / "fresh", "motion", "tracks")
    np.testing.assert_array_equal(everything(tmp_path / "cache", "motion", "tracks"), fresh)
    assert extract(redo="motion", storage="int8") == 8
    np.testing.assert_array_equal(everything(tmp_path / "cache", "motion", "tracks"), fresh)
    assert extract(redo="motion", storage="int8", points=4) == 8


def test_an_unknown_kind_of_layer_is_passed_over_and_kept_and_any_layer_can_be_dropped(extract, tmp_path):
    extract(clip_tokens=1, views=1)
    cache = tmp_path / "cache"
    with open_writer(locate(cache)) as writer:
        writer.add_layer("depth", {}, {"map": ArraySpec((4,), "float32")}).written = {0, 1}
        writer.save()
    assert extract() == 0
    assert fsar.open_cache(cache).complete
    assert not verify(cache).damage
    assert fsar.evaluate(None, cache, method="fused", **PAIRS)

    def command(*words):
        return CliRunner().invoke(main, [words[0], str(cache), *words[1:]])

    assert "depth: skipped" in command("info").output
    refused = command("drop", "tokens", "token")
    assert (refused.exit_code, "nothing was dropped" in refused.output) == (1, True)
    assert "Dropped tokens, tokens@1, depth " in command("drop", "tokens", "depth").output
    assert not [path for path in cache.iterdir() if re.match("tokens|depth", path.name)]
    assert extract() == 0
    assert command("drop", "motion").exit_code == 0
    assert extract() == 8
    assert not verify(cache).damage


def test_an_encoder_and_a_tracker_from_a_users_file(extract, clips, tmp_path):
    (file := tmp_path / "own.py").write_text(OWN_CODE)
    own = {"encoder": f"{file}:Colours", "tracker": f"{file}:Still"}
    extract(**own)
    cache = tmp_path / "cache"
    expected = moving_texture(1, seed=2)[0].mean((0, 1)) / 255
    row = fsar.open_cache(cache).ids.index("wave/2")
    np.testing.assert_allclose(everything(cache, "colours", "mean")[row, 0], expected, atol=0.02)
    assert not np.diff(everything(cache, "motion", "tracks"), axis=1).any()
    assert extract(**own) == 0
    assert not verify(cache).damage

    run = fsar.train_head(cache, tmp_path / "run", **BRIEF)
    with pytest.raises(fsar.FsarError, match="tracker is flow, not Still"):  # a run never imports code
        fsar.Classifier(run)
    assert fsar.Classifier(run, **own).fit(clips / "test").predict(clips / "test/wave/2.mp4")

    file.write_text(OWN_CODE.replace("/ 255", "/ 256"))
    with pytest.raises(fsar.CacheError, match=r"Layer colours .* code is .*--redo colours"):
        extract(**own)
    assert extract(**own, redo="colours") == 8


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("frames, 3)", "frames, 4)", r"Colours.encode gave \(1, 8, 3\) as 'mean'"),
        ('{"mean": videos}', "videos", "Colours.encode gave nothing as 'mean'"),
        ('"colours"', '"clip"', "lacks the method `constant`"),
        ('"colours"', '"index"', "Give Colours a `kind`"),
        ("def prepare", "def prepared", "lacks the method `prepare`"),
        ("import numpy", "import numpi", r"own.py, line 2, could not be imported: ModuleNotFoundError"),
        ("class Colours", "class Colors", "has no class Colours"),
    ],
)
def test_mistakes_in_a_users_encoder_are_named(extract, tmp_path, old, new, message):
    (tmp_path / "own.py").write_text(OWN_CODE.replace(old, new))
    with pytest.raises(fsar.FsarError, match=message):
        extract(encoder=f"{tmp_path}/own.py:Colours")


def test_kinetics_tracks_are_found_by_their_youtube_id(tiny, tmp_path):
    write_video(tmp_path / "videos/abcdefghijk_000012_000022.mp4")
    for folder in ("lists", "tracks"):
        (tmp_path / folder).mkdir()
    name = kinetics.KINETICS.classes["test"][0]
    (tmp_path / "lists/testlist01.txt").write_text(f"{name}/abcdefghijk_000012_000022\n")
    tracks = {"pred_tracks": torch.full((9, 3, 2), 15.5), "pred_visibility": torch.ones(9, 3, dtype=bool)}
    (tmp_path / "tracks/abcdefghijk.pkl").write_bytes(pickle.dumps(tracks | {"obj_ids": torch.arange(3)}))
    places = {"splits": tmp_path / "lists", "tracks_from": tmp_path / "tracks"}
    fsar.extract(
        "kinetics", tmp_path / "videos", tmp_path / "cache", dino=tiny.dino, clip=tiny.clip, **places
    )
    np.testing.assert_allclose(everything(tmp_path / "cache", "motion", "tracks")[0, 0, 0], [-1 / 2, -1 / 3])
