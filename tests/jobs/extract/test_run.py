"""`fsar extract` in one process, on real files and tiny models."""

import json
import os
import pickle
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch

from fsar.errors import CacheError, VideoError
from fsar.jobs.extract.plan import plan_tasks
from fsar.pipeline.encoders.clip import ClipEncoder
from fsar.pipeline.encoders.dino import DinoEncoder
from fsar.pipeline.feature_spec import settings_of
from fsar.pipeline.points.clustering import cluster_patches
from fsar.pipeline.points.sampling import semantic_points
from fsar.pipeline.settings import DEFAULT_PROMPTS, PRESETS
from fsar.pipeline.video.isolated import IsolatedDecoder
from fsar.stores import fingerprint
from fsar.stores.cache import open_cache
from fsar.stores.location import Folder
from tests.factories.contents import contents, flip, fsar
from tests.factories.models import save_clip, save_dino
from tests.factories.videos import moving_texture, write_video

MAIN = ["appearance", "motion", "clip"]
VELOCITIES = {"train/right": (2, 0), "train/down": (0, 1), "test/left": (-2, 0)}


def add_video(data, name, velocity=(1, 1), seed=99):
    return write_video(data / f"{name}.mp4", moving_texture(8, (96, 64), velocity, seed), fps=10)


class Project:
    def __init__(self, folder, flags):
        self.data, self.path, self.flags = folder / "data", folder / "cache", flags

    def extract(self, *more, status=0):
        result = fsar(
            "extract",
            "folder",
            "--data",
            self.data,
            "--cache",
            self.path,
            *self.flags,
            "--json",
            *more,
            status=status,
        )
        return result.stderr if status else json.loads(result.stdout)

    @property
    def cache(self):
        return open_cache(self.path)

    def values(self, layer, array):
        cache = self.cache
        return {cache.ids[row]: cache.read(layer, array, [row])[0] for row in cache.rows(None, [layer])}


def assert_same(a, b):
    assert a.keys() == b.keys()
    for video in a:
        np.testing.assert_array_equal(a[video], b[video], video)


@pytest.fixture(scope="module")
def original(tmp_path_factory, tiny_flags):
    project = Project(tmp_path_factory.mktemp("project"), tiny_flags)
    for folder, velocity in VELOCITIES.items():
        for index in range(3):
            add_video(project.data, f"{folder}/{index}", velocity, index)
    assert project.extract()["extracted"] == 9
    return project


@pytest.fixture
def project(original, tmp_path):
    """A copy, so that every test also shows that a moved data set is not extracted again."""
    shutil.copytree(original.data.parent, tmp_path / "copy", copy_function=shutil.copyfile)
    return Project(tmp_path / "copy", original.flags)


def test_the_cache_has_the_documented_arrays_and_the_real_motion(original):
    info = json.loads(fsar("info", original.path, "--videos", "--json").stdout)
    assert (info["format"], info["videos"], info["complete"], info["failed"]) == (1, 9, True, [])
    assert info["rows"][8] == {"id": "left/2", "row": 8, "label": "left", "class_id": 2, "split": "test"}
    assert info["layers"]["motion"]["points"] == 16
    assert "complete" in fsar("info", original.path).stdout
    cache = original.cache
    assert cache.read("appearance", "patches", [0]).shape == (1, 8, 16, 16, 16)
    assert cache.constant("clip", "text").shape == (3, len(DEFAULT_PROMPTS), 16)
    tracks = original.values("motion", "tracks")
    for folder, velocity in VELOCITIES.items():
        steps = np.diff(tracks[folder.split("/")[1] + "/0"], axis=0) * (48, 32)
        np.testing.assert_allclose(np.median(steps, (0, 1)), velocity, atol=0.3)


def test_a_point_lies_where_it_was_sampled_in_its_seed_frame(project, tiny):
    project.extract("--views", 1)
    seeds, tracks = project.values("motion", "seed_frame"), project.values("motion", "tracks")
    for video, patches in project.values("appearance", "patches").items():
        clusters = cluster_patches(torch.from_numpy(patches)[None], tiny.clusters, tiny.clustering)[0]
        sampled = semantic_points(clusters.numpy(), tiny.points, tiny.seeding).xy
        np.testing.assert_allclose(tracks[video][seeds[video], np.arange(tiny.points)], sampled, atol=1e-5)
    assert len(np.unique(list(seeds.values()))) > 2
    for video, in_view in project.values("motion@1", "seed_frame").items():  # these clips have 8 frames
        np.testing.assert_array_equal(in_view, seeds[video])


def test_the_same_command_does_nothing_and_loads_no_model(project, monkeypatch):
    monkeypatch.setattr(DinoEncoder, "load", None)
    monkeypatch.setattr(ClipEncoder, "load", None)
    assert project.extract()["extracted"] == 0


def test_added_changed_removed_and_returned_videos(project):
    before, text = project.values("clip", "frames"), project.cache.constant("clip", "text")
    add_video(project.data, "train/aside/0")
    add_video(project.data, "train/right/1")
    away = (project.data / "test/left/0.mp4").rename(project.data.parent / "away.mp4")
    assert project.extract()["extracted"] == 2
    after = project.values("clip", "frames")
    assert project.cache.classes == ["down", "right", "left", "aside"]
    np.testing.assert_allclose(project.cache.constant("clip", "text")[:3], text, atol=1e-5)
    np.testing.assert_array_equal(after["right/1"], after["aside/0"])
    assert not np.array_equal(after.pop("right/1"), before.pop("right/1"))
    assert after.keys() ^ before.keys() == {"aside/0", "left/0"}
    assert_same(*({video: each[video] for video in after.keys() & before.keys()} for each in (before, after)))
    away.rename(project.data / "test/left/0.mp4")
    assert project.extract()["extracted"] == 0
    np.testing.assert_array_equal(project.values("clip", "frames")["left/0"], before["left/0"])


def test_a_broken_video_fails_alone_and_is_tried_again(project):
    (project.data / "train/right/1.mp4").write_bytes(b"not a video")
    assert "right/1" in (message := project.extract(status=1))
    assert "--allow-missing" in message
    assert project.cache.complete
    assert list(project.cache.failed) == ["right/1"]
    assert "right/1" not in project.values("clip", "frames")
    assert project.extract("--allow-missing")["failed"][0]["id"] == "right/1"
    add_video(project.data, "train/right/1")
    assert project.extract() | {"cache": ""} == {"cache": "", "videos": 9, "extracted": 1, "failed": []}


def test_other_settings_are_refused_by_name_and_change_nothing(project, tmp_path):
    index = (project.path / "index/zarr.json").read_bytes()
    assert "points is 16, not 8" in (message := project.extract("--points", 8, status=1))
    assert "--redo motion" in message
    assert "weights is " in project.extract("--dino", save_dino(tmp_path / "other", seed=1), status=1)
    assert (project.path / "index/zarr.json").read_bytes() == index


def test_redo_replaces_one_layer_from_the_cached_patches(project, original, monkeypatch):
    monkeypatch.setattr(DinoEncoder, "load", None)
    monkeypatch.setattr(ClipEncoder, "load", None)
    reader = project.cache
    project.extract("--redo", "motion", "--points", 8)
    assert project.values("motion", "tracks")["left/0"].shape == (8, 8, 2)
    assert sorted(os.listdir(project.path)) == sorted(os.listdir(original.path))  # noqa: PTH208
    project.extract("--redo", "motion", "--seeding", "first")
    with pytest.raises(CacheError, match="--redo"):
        reader.read("motion", "tracks", [0])
    project.extract("--redo", "motion")
    assert_same(project.values("motion", "tracks"), original.values("motion", "tracks"))


@pytest.mark.parametrize("more", [(), ("--allow-missing",)])
def test_a_redo_that_fails_keeps_the_old_layer(project, original, monkeypatch, more):
    def unreadable(*_):
        raise VideoError("the disk has gone")

    monkeypatch.setattr(IsolatedDecoder, "decode", unreadable)
    assert "The old motion layer stays" in project.extract("--redo", "motion", "--points", 8, *more, status=1)
    assert_same(project.values("motion", "tracks"), original.values("motion", "tracks"))


def test_published_tracks_take_the_place_of_tracking(project, tmp_path):
    more = ("--variant", "theirs", "--tracks-from", tmp_path, "--views", 1)
    assert "would both take their tracks from 0.pkl" in project.extract(*more, status=1)
    shutil.rmtree(project.data / "train/down")
    shutil.rmtree(project.data / "test")
    pixels = torch.stack([torch.linspace(-0.5, 95.5, 15), torch.full((15,), 31.5)], -1)[:, None].repeat(
        1, 3, 1
    )
    tensors = {"pred_tracks": pixels, "pred_visibility": torch.ones(15, 3).bool(), "obj_ids": torch.arange(3)}
    for name in "01":
        (tmp_path / f"{name}.pkl").write_bytes(pickle.dumps(tensors))
    assert "2.pkl" in project.extract(*more, status=1)
    assert "folder is " in project.extract(*more, "--tracks-from", project.data, status=1)
    tracks = project.values("motion.theirs", "tracks")
    assert tracks.keys() == project.values("motion.theirs@1", "tracks").keys() == {"right/0", "right/1"}
    np.testing.assert_allclose(tracks["right/0"][:, 15], [(x, 0) for x in np.linspace(-1, 1, 8)], atol=1e-5)


def test_a_redo_cut_off_while_it_moves_home_is_whole_and_resumes(project, monkeypatch):
    def full(*_):
        raise OSError("No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(Folder, "copy", full)
        project.extract("--redo", "motion", "--points", 8, status=1)
    meanwhile = project.values("motion", "tracks")
    assert meanwhile["left/0"].shape == (8, 8, 2)
    assert project.extract("--redo", "motion", "--points", 8)["extracted"] == 0
    assert project.cache.layers["motion"].path == "motion"
    assert_same(project.values("motion", "tracks"), meanwhile)


def test_variants_hold_only_what_differs(project, original, tmp_path):
    project.extract("--variant", "grid", "--sampling", "grid")
    project.extract("--variant", "merged", "--clustering", "bipartite")
    project.extract("--variant", "rn", "--clip", save_clip(tmp_path / "rn", resnet=True), "--clip-tokens", 1)
    cache = project.cache
    assert set(cache.layers) == {*MAIN, "dense", "motion.grid", "motion.merged", "clip.rn", "tokens.rn"}
    assert set(cache.read("motion.grid", "tracks", [0])[0, 0, :, 0]) == {-0.75, -0.25, 0.25, 0.75}
    assert cache.read("tokens.rn", "tokens", [0]).shape == (1, 8, 64, 14, 14)
    assert_same(project.values("motion", "tracks"), original.values("motion", "tracks"))
    assert "--sampling" not in cache.extract_command()
    assert f"--data {original.data} --preset lite" in cache.extract_command()
    changed = cache.extract_command("--points", "8", without=["--clusters"])
    assert changed.endswith(f"--clip {original.flags[5]} --cache {project.path} --points 8")


def test_views_are_of_training_videos_and_follow_later_changes(project, original):
    assert project.extract("--views", 2)["extracted"] == 6
    add_video(project.data, "train/right/new")
    project.extract()
    assert project.cache.complete
    assert project.cache.views("clip") == ["clip@1", "clip@2"]
    plain, first, second = (project.values(layer, "frames") for layer in ("clip", "clip@1", "clip@2"))
    assert first.keys() == {video for video in plain if not video.startswith("left")}
    assert len({each["right/0"].tobytes() for each in (plain, first, second)}) == 3
    assert np.median(np.diff(project.values("motion@1", "tracks")["right/0"][..., 0], axis=0)) * 48 > 1.9
    project.extract("--redo", "motion", "--points", 8, "--views", 0)
    assert project.cache.spec("motion@2", "tracks").shape == (8, 8, 2)


def test_int8_patches_take_half_and_read_the_same(project, original):
    project.extract("--redo", "appearance", "--storage", "int8")
    assert project.cache.stored("appearance", "patches", [0]).dtype == np.int8
    ours, exact = (each.values("appearance", "patches")["left/1"] for each in (project, original))
    np.testing.assert_allclose(ours, exact, atol=np.abs(exact).max() / 200)
    assert project.cache.features("appearance") == original.cache.features("appearance")


def test_decord_gives_the_same_features(project, original):
    pytest.importorskip("decord")
    shutil.rmtree(project.path)
    project.extract("--decoder", "decord")
    ours, theirs = (each.values("clip", "frames")["left/1"] for each in (project, original))
    np.testing.assert_allclose(ours, theirs, atol=0.1)


def test_features_that_are_not_finite_fail_the_video(project, monkeypatch):
    monkeypatch.setattr(ClipEncoder, "encode", lambda *_: {"frames": torch.full((1, 8, 16), torch.inf)})
    add_video(project.data, "train/right/new")
    assert "not finite" in project.extract(status=1)
    assert list(project.cache.failed) == ["right/new"]


def test_dry_run_tells_the_size_without_touching_anything(original, tmp_path):
    found = json.loads(
        fsar(
            "extract", "folder", "--data", original.data, "--cache", tmp_path / "new", "--dry-run", "--json"
        ).stdout
    )
    assert found["splits"] == {
        "train": {"classes": 2, "videos": 6, "missing": 0},
        "test": {"classes": 1, "videos": 3, "missing": 0},
    }
    assert found["bytes"] == 9 * (8 * 256 * 768 * 2 + 8 * 256 * 9 + 256 * 4 + 8 * 512 * 2 + 127 * 512 * 2)
    assert not (tmp_path / "new").exists()


def test_a_disk_that_is_too_small_stops_the_start(project, monkeypatch):
    monkeypatch.setattr(Folder, "free_bytes", lambda _: 1000)
    add_video(project.data, "train/right/new")
    assert "1.0 kB free" in project.extract(status=1)
    assert project.cache.complete


@pytest.mark.parametrize(
    ("more", "status", "words"),
    [
        (("--data", "/no/such/folder"), 1, "/no/such/folder"),
        (("--tracker", "cotracker", "--tracker-weights", "/no/such.pth"), 1, "--tracker flow"),
        (("--points", 0), 2, "--points must be from 1"),
        (("--variant", "../up"), 2, "--variant"),
        (("--redo", "tracks"), 2, "motion"),
        (("--device", "tpu"), 2, "'tpu' cannot be used"),
    ],
)
def test_mistakes_are_named_before_a_cache_is_made(project, more, status, words):
    shutil.rmtree(project.path)
    assert words in project.extract(*more, status=status)
    assert not project.path.exists()


def test_missing_official_videos_need_leave_and_other_data_sets_another_cache(project, tiny_flags):
    add_video(project.data.parent, "hmdb/golf/swing")
    command = [
        "extract",
        "hmdb51",
        "--data",
        project.data.parent / "hmdb",
        "--cache",
        project.path,
        *tiny_flags,
    ]
    assert "--allow-missing" in fsar(*command, status=1).stderr
    assert "holds the data set folder" in fsar(*command, "--allow-missing", status=1).stderr


def test_recorded_layers_give_back_their_settings(original, tiny):
    layers = {name: layer.settings for name, layer in original.cache.layers.items()}
    recorded = {"clip_crop": "papers", "prompt": DEFAULT_PROMPTS}
    assert settings_of(layers, PRESETS["paper"]) == replace(tiny, tracker_version=2, **recorded)
    assert settings_of({"clip": layers["clip"]}, PRESETS["lite"]) == replace(
        PRESETS["lite"], clip=tiny.clip, **recorded
    )


def test_the_paper_preset_with_cotracker_weights_from_a_file(project, tmp_path):
    pytest.importorskip("cotracker")
    from fsar.pipeline.trackers.cotracker3.model import random_weights

    random_weights(tmp_path / "random.pth", 0)
    shutil.rmtree(project.data / "train")
    for name in "12":
        (project.data / f"test/left/{name}.mp4").unlink()
    project.extract("--variant", "co", "--tracker", "cotracker", "--tracker-weights", tmp_path / "random.pth")
    assert project.cache.layers["motion.co"].settings["precision"] == "float32"
    assert np.ptp(project.values("motion.co", "tracks")["left/0"], axis=0).max() > 0


def test_another_folder_of_videos_does_not_take_the_caches_place(project, tmp_path):
    project.extract()
    before = contents(project.path)
    add_video(tmp_path / "namesakes", "train/right/0")
    add_video(tmp_path / "strangers", "train/wave/0")
    for other in ("namesakes", "strangers"):
        assert "none of them is among" in project.extract("--data", tmp_path / other, status=1)
    assert contents(project.path) == before
    shutil.rmtree(project.data)
    add_video(project.data, "train/right/0")
    assert project.extract()["extracted"] == 1


def test_a_moved_file_that_cannot_be_read_keeps_its_values_and_is_looked_at_again(project, monkeypatch):
    def forbidden(*_):
        raise PermissionError

    add_video(project.data, "train/right/1")
    with monkeypatch.context() as patch:
        patch.setattr(fingerprint, "file_digest", forbidden)
        assert project.extract()["extracted"] == 0
    assert project.extract()["extracted"] == 1


def test_a_video_that_changes_while_a_variant_is_made_is_extracted_again(project, monkeypatch):
    def plan_then_change(*arguments):
        add_video(project.data, "train/right/1")
        return plan_tasks(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr("fsar.jobs.extract.run.plan_tasks", plan_then_change)
        project.extract("--variant", "grid", "--sampling", "grid")
    assert project.extract()["extracted"] == 1


def test_a_video_added_to_a_damaged_shard_says_how_to_repair_it(project):
    flip(project.path / "motion/tracks/c.0.0.0.0", -20)
    add_video(project.data, "train/right/new")
    assert "--repair" in project.extract(status=1)
    fsar("verify", project.path, "--repair", status=1)
    assert project.extract()["extracted"] == 10


def test_a_variant_keeps_its_layer_when_the_default_becomes_the_same(project):
    grid = ("--variant", "grid", "--sampling", "grid")
    project.extract(*grid)
    assert "Layer motion.grid" in project.extract("--variant", "grid", status=1)
    project.extract("--redo", "motion", "--sampling", "grid")
    add_video(project.data, "train/right/new")
    project.extract("--sampling", "grid")
    assert project.extract(*grid)["extracted"] == 1
    assert project.cache.complete


def test_tokens_follow_later_changes_while_their_clip_does(project, tmp_path):
    project.extract("--clip-tokens", 1)
    add_video(project.data, "train/right/new")
    project.extract()
    assert "right/new" in project.values("tokens", "tokens")
    before = project.values("tokens", "tokens")
    project.extract("--redo", "clip", "--clip", save_clip(tmp_path / "other", seed=1))
    assert_same(project.values("tokens", "tokens"), before)


def test_a_redo_that_is_given_up_leaves_no_views_or_command_of_its_own(project):
    video = project.data / "train/right/1.mp4"
    redo = ("--redo", "motion", "--points", 8, "--views", 1)
    project.extract()
    content, times = video.read_bytes(), video.stat()

    def rewrite(data):
        video.write_bytes(data)
        os.utime(video, ns=(times.st_atime_ns, times.st_mtime_ns))

    rewrite(bytes(len(content)))
    assert "The old motion layer stays" in project.extract(*redo, status=1)
    assert "motion@1" not in project.cache.layers
    assert "--points 16" in project.cache.extract_command()
    rewrite(content)
    assert project.extract(*redo)["extracted"] == 1
    assert project.cache.spec("motion@1", "tracks").shape == (8, 8, 2)
    assert "--points 8" in project.cache.extract_command()


def test_a_broken_file_whose_name_is_not_text_can_be_listed(project):
    (project.data / os.fsdecode(b"train/right/caf\xe9.mp4")).write_bytes(b"not a video")
    (failure,) = project.extract("--allow-missing")["failed"]
    assert failure["id"] == r"right/caf\xe9"
    assert r"caf\xe9.mp4" in fsar("info", project.path).stdout


@pytest.mark.parametrize(
    ("flag", "change", "words"),
    [
        ("--dino", lambda c: c.pop("hidden_size"), "could not be loaded"),
        ("--clip", lambda c: c["model_cfg"].pop("embed_dim"), "embed_dim"),
        ("--clip", lambda c: c["model_cfg"]["vision_cfg"].pop("patch_size"), "could not be loaded"),
        ("--clip", lambda c: c.update(model_cfg=None), "could not be loaded"),
    ],
)
def test_a_model_folder_whose_configuration_is_wrong_is_refused(project, tiny, tmp_path, flag, change, words):
    folder = shutil.copytree(getattr(tiny, flag[2:]), tmp_path / "model")
    (file,) = folder.glob("*config.json")
    change(config := json.loads(file.read_text()))
    file.write_text(json.dumps(config))
    shutil.rmtree(project.path)
    message = project.extract(flag, folder, status=1)
    assert words in message
    assert f"check {flag}" in message
