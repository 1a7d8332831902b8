"""`--precision int8`. test_model_cache.py converts a CLIP, and keeps it."""

import os
from dataclasses import replace
from functools import partial

import pytest
import torch

import fsar
from fsar.errors import FsarError, UsageError
from fsar.pipeline.encoders import int8
from fsar.pipeline.encoders.dino import DinoEncoder
from fsar.pipeline.extractor import Extractor
from fsar.pipeline.feature_spec import FeatureSpec
from tests.factories.videos import moving_texture


@torch.inference_mode()
def test_patches_are_near_float32s_and_do_not_depend_on_other_frames(tiny, monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY", raising=False)
    exact, rounded = (DinoEncoder(replace(tiny, precision=each)) for each in ("float32", "int8"))
    for encoder in exact, rounded:
        encoder.load(torch.device("cpu"), torch.float32)
    pixels = exact.prepare(torch.from_numpy(moving_texture(4)).permute(0, 3, 1, 2))[None]
    pixels[:, 1] *= 5
    expected, found = (each.encode(pixels)["patches"] for each in (exact, rounded))
    assert 1e-5 < (found - expected).norm() / expected.norm() < 0.02
    assert torch.equal(rounded.encode(pixels[:, :1])["patches"], found[:, :1])
    assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"


@pytest.mark.parametrize(("fitted", "other"), [("int8", "float32"), ("float32", "int8")])
def test_a_saved_classifier_keeps_its_precision(tiny, tmp_path, monkeypatch, fitted, other):
    def unconverted(cache, size):
        return cache._kind(cache._settings).image_tower()

    monkeypatch.setattr("pooch.os_cache", lambda name: tmp_path / name)
    monkeypatch.setattr("fsar.pipeline.encoders.model_cache.ModelCache._int8_tower", unconverted)
    clips = {name: [moving_texture(seed=ord(name))] for name in "ab"}
    classifier = fsar.Classifier(
        preset="lite", dino=tiny.dino, clip=tiny.clip, precision=fitted, device="cpu"
    )
    content = classifier.fit(clips, fps=10).to_bytes()
    assert fsar.Classifier.from_bytes(content, device="cpu").features.spec.settings.precision == fitted
    with pytest.raises(UsageError, match="embedded as its examples were"):
        fsar.Classifier.from_bytes(content, device="cpu", precision=other)


def test_what_cannot_work_is_refused(tiny, tmp_path, monkeypatch):
    settings = replace(tiny, precision="int8")
    for change in {"clip_tokens": 1}, {"video_model": "a/b"}, {"encoder": "own.py:Depth"}:
        with pytest.raises(UsageError, match="does not work with --precision int8"):
            replace(settings, **change)
    with pytest.raises(UsageError, match="only on a CPU"):
        Extractor(FeatureSpec(settings=settings), torch.device("meta"))
    with pytest.raises(FsarError, match=r"could not be converted to int8 \(ValueError: .*'no model'"):
        int8.convert(partial(int, "no model"), (8, 8), tmp_path / "tower.onnx")
    monkeypatch.setattr(int8, "find_spec", lambda _: None)
    with pytest.raises(FsarError, match=r"pip install '\.\[int8\]'"):
        DinoEncoder(settings)
