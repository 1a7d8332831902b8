"""A pinned model gives the same features from the cache folder as from its library."""

import gc
import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

import fsar
from fsar.pipeline.encoders import int8, model_cache, tracing
from fsar.pipeline.encoders.checkpoint import Checkpoint
from fsar.pipeline.encoders.clip import ClipEncoder
from fsar.pipeline.encoders.dino import DinoEncoder
from fsar.pipeline.settings import PRESETS
from tests.factories.models import save_dino
from tests.factories.videos import moving_texture, write_video

FRAMES = torch.from_numpy(moving_texture(7, size=(96, 64), velocity=(9, 5))).permute(0, 3, 1, 2)


@pytest.fixture
def models(tmp_path, monkeypatch):
    monkeypatch.setattr("pooch.os_cache", lambda name: tmp_path / "user-cache" / name)
    return tmp_path / "user-cache/fsar/models"


@pytest.fixture
def pinned(tiny, models, tmp_path, monkeypatch):
    """The tiny models, as if they were pinned on a hub, which is the folder `tmp_path / "hub"`."""
    for name in "dino", "clip":
        shutil.copytree(getattr(tiny, name), tmp_path / "hub/owner" / name)
    monkeypatch.setattr(Checkpoint, "_snapshot", lambda self, *_, **__: tmp_path / "hub" / self.name)
    monkeypatch.setattr("fsar.pipeline.encoders.dino.REVISIONS", {"owner/dino": "1"})
    monkeypatch.setattr("fsar.pipeline.encoders.clip.REVISIONS", {"owner/clip": "1"})
    return replace(tiny, dino="owner/dino", clip="owner/clip")


@torch.inference_mode()
def results(kind, settings, dtype=torch.float32):
    """The record, the shapes, and the features in batches of each size."""
    encoder = kind(settings)
    encoder.load(torch.device("cpu"), dtype)
    pixels = encoder.prepare(FRAMES).to(dtype)[None]
    features = [x.tolist() for count in (5, 6, 7) for x in encoder.encode(pixels[:, :count]).values()]
    return encoder.record(), encoder.layer_shapes(encoder.kind), features


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("kind", [DinoEncoder, ClipEncoder])
def test_a_second_use_needs_no_file_of_the_model(pinned, tmp_path, kind, dtype):
    first = results(kind, pinned, dtype)
    shutil.rmtree(tmp_path / "hub")
    assert results(kind, pinned, dtype) == first


def test_class_names_are_embedded_beside_a_kept_tower(pinned):
    texts = []
    for _ in range(2):
        (encoder := ClipEncoder(pinned)).load(torch.device("cpu"), torch.bfloat16)
        texts.append(encoder.constant("text", ["golf", "tea"]))
    assert torch.equal(*texts)


@pytest.mark.parametrize(
    "file", ["tower-float32.safetensors", "tower-float32.safetensors.json", "preprocessing.json"]
)
@pytest.mark.parametrize("damage", ["flip", "cut", "empty"])
def test_a_damaged_file_is_made_again(pinned, models, file, damage):
    first, path = results(DinoEncoder, pinned), models / "owner--dino" / file
    whole = path.read_bytes()
    middle = len(whole) // 2
    flipped = whole[:middle] + bytes([whole[middle] ^ 1]) + whole[middle + 1 :]
    path.write_bytes({"flip": flipped, "cut": whole[:middle], "empty": b""}[damage])
    assert results(DinoEncoder, pinned) == first
    assert path.read_bytes() == whole


def test_a_new_revision_replaces_what_is_kept(pinned, tmp_path, monkeypatch):
    first = results(DinoEncoder, pinned)
    save_dino(tmp_path / "hub/owner/dino", seed=1)
    monkeypatch.setattr("fsar.pipeline.encoders.dino.REVISIONS", {"owner/dino": "2"})
    second = results(DinoEncoder, pinned)
    assert second[0]["weights"] != first[0]["weights"]
    from_folder = results(DinoEncoder, replace(pinned, dino=tmp_path / "hub/owner/dino"))
    torch.testing.assert_close(*(torch.tensor(each[2][0]) for each in (second, from_folder)))
    assert second[2] != first[2]


def test_only_a_pinned_model_in_a_built_in_encoder_is_kept(pinned, tiny, models):
    class Own(DinoEncoder):
        pass

    results(Own, pinned)
    results(DinoEncoder, tiny)
    results(ClipEncoder, replace(pinned, clip_tokens=1))
    results(ClipEncoder, replace(pinned, clip_weights=f"{tiny.clip}/open_clip_model.safetensors"))
    assert not models.exists()


def test_a_cache_folder_that_cannot_be_written_changes_no_result(pinned, models, capsys):
    expected = results(ClipEncoder, pinned)
    shutil.rmtree(models)
    models.touch()
    assert results(ClipEncoder, pinned) == expected
    assert "Set XDG_CACHE_HOME" in capsys.readouterr().err


def test_a_tower_that_cannot_be_traced_stays_with_its_library(pinned, models, monkeypatch):
    monkeypatch.setattr(tracing, "OPERATIONS", tracing.OPERATIONS - {"gelu"})
    tracing._operation.cache_clear()
    assert results(DinoEncoder, pinned) == results(DinoEncoder, pinned)
    assert {file.name for file in (models / "owner--dino").iterdir()} == {
        "lock",
        "preprocessing.json",
        "record.json",
        "shape.json",
    }


def test_a_model_is_converted_to_int8_once(pinned, tiny, tmp_path, monkeypatch, capsys):
    in_int8, convert = replace(pinned, precision="int8"), int8.convert
    build = partial(model_cache._tower_of, ClipEncoder, tiny)  # the child process does not see the mock hub
    monkeypatch.setattr(int8, "convert", lambda _, *rest: convert(build, *rest))
    *_, exact = results(ClipEncoder, pinned)
    with ThreadPoolExecutor() as threads:
        first, second = threads.map(partial(results, ClipEncoder), [in_int8] * 2)
    assert first == second
    assert capsys.readouterr().err.count("being converted") == 1
    shutil.rmtree(tmp_path / "hub")
    assert results(ClipEncoder, in_int8) == first
    assert not capsys.readouterr().err
    (exact,), (rounded,) = torch.tensor(exact[-1]), torch.tensor(first[2][-1])
    assert 1e-4 < (rounded - exact).norm() / exact.norm() < 0.05


def test_a_stream_leaves_no_array_in_a_reference_cycle(pinned, monkeypatch):
    """The garbage collector counts objects and not their bytes, so gigabytes could wait for it."""
    monkeypatch.setitem(PRESETS, "accurate", pinned)
    examples = {name: [moving_texture(20, seed=ord(name) + take) for take in range(2)] for name in "ab"}
    for _ in range(2):  # the second classifier runs the traces
        classifier = fsar.Classifier(device="cpu", always_label=True).fit(examples, fps=10)
        list(classifier.stream(moving_texture(30), fps=10))
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        assert list(classifier.stream(moving_texture(60), fps=10))
        gc.collect()
        held = [x.shape for x in gc.get_referents(*gc.garbage) if isinstance(x, torch.Tensor | np.ndarray)]
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
    assert not held


def test_a_trace_can_name_only_arithmetic(tmp_path):
    layer, x = nn.Linear(2, 2), torch.ones(1, 2)
    steps = json.loads(json.dumps(tracing.trace(layer, x)))
    assert torch.equal(tracing.run_trace(steps, tracing.weights_of(layer), x), layer(x))
    steps[0] |= {"operation": "aten.save.default", "arguments": [1, str(tmp_path / "written")]}
    with pytest.raises(tracing.UntraceableError, match=r"aten\.save"):
        tracing.run_trace(steps, tracing.weights_of(layer), x)
    assert not (tmp_path / "written").exists()


@pytest.mark.weights
def test_a_saved_lite_classifier_imports_no_library_of_models(models, tmp_path, monkeypatch):
    """So no text tower is loaded either."""
    monkeypatch.setattr("fsar.jobs.predict.feature_cache.rival_names", lambda: list("abcdefgh"))
    clips = {name: [write_video(tmp_path / f"{name}.mp4", moving_texture(seed=ord(name)))] for name in "ab"}
    try:
        classifier = fsar.Classifier(preset="lite", device="cpu").fit(clips)
    except fsar.FsarError as error:
        pytest.skip(f"needs the network once: {error}")
    classifier.save(tmp_path / "model.fsar")
    script = (
        "import sys, fsar.cli; fsar.cli.main(standalone_mode=False); print(*sys.modules, file=sys.stderr)"
    )
    words = ["predict", tmp_path / "model.fsar", *clips["b"], "--json", "--device", "cpu"]
    done = subprocess.run(
        [sys.executable, "-c", script, *words],
        env=os.environ | {"XDG_CACHE_HOME": str(models.parents[1])},
        capture_output=True,
        text=True,
        check=True,
    )
    assert json.loads(done.stdout)[0]["scores"] == pytest.approx(classifier.predict(clips["b"])[0].scores)
    assert not {"transformers", "open_clip", "torchvision", "huggingface_hub"} & {*done.stderr.split()}
