"""From video files to a score, through the commands as users type them, with tiny models."""

import json
import os
import re
import shlex
import shutil
import subprocess
from collections import defaultdict
from importlib.metadata import entry_points
from pathlib import Path

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from safetensors.torch import load, save_file

from fsar.cli import main
from fsar.pipeline.datasets.ssv2 import SSV2
from fsar.stores.cache import Cache, open_cache
from fsar.train.runs import open_run
from tests.factories.models import save_clip
from tests.factories.runs import brief_run, same_weights
from tests.factories.videos import moving_texture, write_video

VELOCITIES = [(3, 0), (-3, 0), (0, 3), (0, -3), (2, 2)]


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def typed(command, *words):
    result = CliRunner().invoke(command, [str(word) for word in words], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def add_clip(path, velocity, seed):
    """A square that moves over a still background, since motion of the whole picture is the camera's."""
    frames, square = moving_texture(8, (96, 96), (0, 0), seed), moving_texture(1, (40, 40), seed=seed + 1)[0]
    for t, frame in enumerate(frames):
        left, top = (28 + t * speed for speed in velocity)
        frame[top : top + 40, left : left + 40] = square
    write_video(path, frames, fps=12)


def extract_clips(*flags):
    """Two training classes of two clips, and a test clip."""
    for seed, name in enumerate(["train/a/0", "train/a/1", "train/b/0", "train/b/1", "test/c/0"]):
        add_clip(f"clips/{name}.mp4", VELOCITIES[seed // 2], seed)
    typed(main, "extract", "folder", "--data", "clips", "--cache", "cache", "--precision", "float32", *flags)
    return open_cache("cache")


@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
def test_a_bare_make_extract_reads_data_and_writes_stores():
    command = ["make", "--dry-run", "--no-print-directory", "extract", "DATASET=hmdb51"]
    root, environment = Path(__file__).parents[2], {"PATH": os.environ["PATH"]}
    recipe = subprocess.check_output(command, cwd=root, env=environment, text=True).splitlines()[-1]
    assert shlex.split(recipe) == shlex.split(
        ".venv/bin/fsar extract hmdb51 --data data/hmdb51 --cache stores/hmdb51"
    )


def test_a_bare_fsar_train_on_ssv2_as_it_is_distributed(shared, tiny_flags):
    labels, videos = Path("data/ssv2/labels"), Path("data/ssv2/20bn-something-something-v2")
    labels.mkdir(parents=True)
    ids = defaultdict(list)
    for part, source in (("train", "train-sample"), ("validation", "validation")):
        file = shutil.copyfile(shared / f"data/ssv2-annotations/{source}.json", labels / f"{part}.json")
        for row in json.loads(file.read_bytes()):
            ids[part, row["template"]].append(row["id"])
    expected = {}
    for split, count in (("train", 2), ("val", 2), ("test", 5)):
        part, other = ("train", "validation") if split == "train" else ("validation", "train")
        for name, velocity in zip(SSV2.classes[split][:count], VELOCITIES, strict=False):
            for video in ids[part, name][:2]:
                add_clip(videos / f"{video}.webm", velocity, int(video))
                expected[video] = name, split
            (videos / f"{ids[other, name][0]}.webm").touch()  # of this class, but not of the benchmark

    paths = ["--data", "data/ssv2", "--cache", "stores/ssv2"]
    typed(main, "extract", "ssv2", *paths, "--allow-missing", *tiny_flags)
    cache = open_cache("stores/ssv2")
    assert {row.id: (cache.classes[row.label], row.split) for row in cache.manifest.rows} == expected
    assert (cache.failed, cache.layers["motion"].settings["fps"]) == ({}, 12)

    (program,) = entry_points(group="console_scripts", name="fsar-train")
    lines = typed(program.load(), "--cache", "stores/ssv2").splitlines()
    assert re.fullmatch(r"Run: runs/ssv2-fused-\w{8}", lines[0])
    run = open_run(lines[0].removeprefix("Run: "))
    (score,) = run.results
    assert lines[-1] == str(score)
    assert (score.split, score.ways, score.episodes, score.coverage) == ("test", 5, 10_000, 10 / 2857)
    assert run.record.plan["train_classes"] == sorted(SSV2.classes["train"][:2])
    assert score.accuracy > 60  # the classes differ in motion alone, and chance is 20


@pytest.mark.parametrize(("resnet", "blocks"), [(False, 1), (False, 2), (True, 1)])
def test_tuning_starts_from_the_cached_embeddings_and_moves_them(tmp_path, tiny_flags, resnet, blocks):
    clip = save_clip(tmp_path / "clip", resnet=resnet)
    weights = load((file := clip / "open_clip_model.safetensors").read_bytes())
    for norm in [name.removesuffix("running_var") for name in weights if name.endswith("running_var")]:
        weights[f"{norm}weight"].uniform_(1.5, 2.5)  # as initialised, a ResNet hardly sees the picture
        weights[f"{norm}running_var"].uniform_(0.5, 1.5)
    save_file(weights, file)
    cache = extract_clips(*tiny_flags, "--clip", clip, "--clip-tokens", blocks)
    tokens, frames = (
        torch.from_numpy(cache.read(layer, array, range(5)))
        for layer, array in (("tokens", "tokens"), ("clip", "frames"))
    )

    def error(name, **settings):
        """The furthest that an embedding is from the cached one, as a share of how much those vary."""
        run = brief_run(cache, name, method="mvp-shot", tune_clip=True, **settings)
        with torch.no_grad():
            embedded = run.head().encode({"tokens": tokens})["frames"]
        return (embedded - frames).abs().max() / (frames.float() - frames.float().mean((0, 1))).abs().max()

    assert error("untrained", steps=0) < 0.02
    assert error("tuned", steps=2, rate=0, clip_rate=1e-2) > 0.5


def test_training_draws_among_the_extracted_views(tiny_flags, monkeypatch):
    cache = extract_clips(*tiny_flags, "--views", "2")
    for layer, array in (("appearance", "patches"), ("motion", "tracks"), ("clip", "frames")):
        versions = [cache.read(name, array, [0]) for name in (layer, f"{layer}@1", f"{layer}@2")]
        assert len(np.unique(np.concatenate(versions), axis=0)) == 3

    read, stored = defaultdict(set), Cache.stored
    monkeypatch.setattr(Cache, "stored", lambda *given: read[given[1]].update(given[3]) or stored(*given))
    plain = brief_run(cache, "plain", method="trokens", use_views=False)
    assert set(read) == {"appearance", "motion"}
    augmented = brief_run(cache, "augmented", method="trokens")
    fused = brief_run(cache, "fused")
    assert set(read) == set(cache.layers)
    assert set().union(*read.values()) == set(cache.rows("train", []))
    assert [run.record.plan["views"] for run in (plain, augmented, fused)] == [0, 2, 2]
    assert not same_weights(plain, augmented)
