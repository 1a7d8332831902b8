"""Each encoder gives what its library's documented use gives."""

import json
import shutil

import numpy as np
import open_clip
import pytest
import torch
import transformers
from huggingface_hub.errors import LocalEntryNotFoundError
from PIL import Image
from safetensors.torch import save_file
from torchvision import transforms

from fsar.errors import FsarError, UsageError
from fsar.pipeline.encoders.checkpoint import Checkpoint
from fsar.pipeline.encoders.clip import OPENAI, ClipEncoder
from fsar.pipeline.encoders.dino import DinoEncoder
from fsar.pipeline.encoders.preprocessing import preprocess
from fsar.pipeline.encoders.video import VideoEncoder
from fsar.pipeline.settings import FeatureSettings
from tests.factories.models import save_video_model
from tests.factories.videos import moving_texture

FRAMES = moving_texture(4, size=(320, 240), velocity=(9, 5))
IMAGES = [Image.fromarray(frame) for frame in FRAMES]
SMALL = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}
TEXT = {"context_length": 20, "vocab_size": 49408, "width": 8, "heads": 1, "layers": 1}
VIT = {"image_size": 96, "layers": 1, "width": 16, "head_width": 8, "patch_size": 32}


@pytest.fixture(autouse=True)
def _nothing_is_kept(monkeypatch):
    monkeypatch.setattr("fsar.pipeline.encoders.model_cache.is_built_in", lambda _: False)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def encoded(kind, **settings):
    """The loaded encoder, and its arrays for `FRAMES`, which have the shapes that it states."""
    encoder = kind(FeatureSettings(frames=4, **settings))
    try:
        json.dumps(encoder.record())
    except FsarError as error:
        if isinstance(error.__cause__, LocalEntryNotFoundError):
            pytest.skip(f"needs the network once: {error}")
        raise
    shapes = encoder.layer_shapes(encoder.kind)
    encoder.load(torch.device("cpu"), torch.float32)
    arrays = encoder.encode(encoder.prepare(torch.from_numpy(FRAMES).permute(0, 3, 1, 2))[None])
    assert {name: values.shape[1:] for name, values in arrays.items()} == shapes
    return encoder, next(iter(arrays.values()))[0]


def assert_close(ours, theirs, share=0.02):
    """Libraries that resize round some pixels differently, so the error is held to a share of the length."""
    assert ours.shape == theirs.shape
    assert (ours - theirs).norm() <= share * theirs.norm()


def assert_dino_is_transformers(name, side):
    encoder, ours = encoded(DinoEncoder, dino=str(name))
    processor = transformers.AutoImageProcessor.from_pretrained(encoder.checkpoint.folder)
    model = transformers.AutoModel.from_pretrained(encoder.checkpoint.folder)
    inputs = processor(
        IMAGES, size={"height": side, "width": side}, do_center_crop=False, return_tensors="pt"
    )
    tokens = model(**inputs).last_hidden_state[:, 1 + getattr(model.config, "num_register_tokens", 0) :]
    assert_close(ours.flatten(1, 2), tokens)
    return ours.shape[1:3]


@pytest.mark.parametrize(
    ("model", "config", "side", "grid"),
    [
        ("Dinov2", SMALL | {"patch_size": 14, "image_size": 518}, 224, 16),
        ("Dinov2WithRegisters", SMALL | {"patch_size": 14, "image_size": 518}, 112, 8),
        ("DINOv3ViT", SMALL | {"num_register_tokens": 4}, 224, 14),
        ("DINOv3ViT", SMALL | {"num_register_tokens": 0}, 64, 4),
        ("DINOv3ConvNext", {"hidden_sizes": [4, 4, 8, 8], "depths": [1, 1, 1, 1]}, 224, 7),
    ],
)
def test_each_family_of_dino(tmp_path, model, config, side, grid):
    config = getattr(transformers, f"{model}Config")(**config)
    transformers.AutoModel.from_config(config).save_pretrained(tmp_path)
    size = {"height": side, "width": side}
    processor = (
        {"image_processor_type": "DINOv3ViTImageProcessorFast", "size": size}
        if "v3" in model
        else {"image_processor_type": "BitImageProcessor", "crop_size": size, "size": {"shortest_edge": 256}}
    )
    statistics = {"image_mean": [0.2, 0.5, 0.7], "image_std": [0.1, 0.3, 0.5]}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(processor | statistics))
    assert assert_dino_is_transformers(tmp_path, side) == (grid, grid)


@pytest.mark.weights
def test_real_dinov2():
    assert assert_dino_is_transformers("dinov2-small", 224) == (16, 16)


def assert_clip_is_open_clips(name, source, transform=None):
    encoder, ours = encoded(ClipEncoder, clip=name, prompt=["a photo of {}", "someone is {}"])
    model, own_transform = open_clip.create_model_from_pretrained(*source(encoder))
    pixels = torch.stack([(transform or own_transform)(image) for image in IMAGES])
    assert_close(ours, model.eval().encode_image(pixels, normalize=False), 0.03)
    tokenizer = open_clip.get_tokenizer(source(encoder)[0])
    for names in (["Golf", "tea"], ["x", "pouring {something} into something"]):
        text = encoder.constant("text", names)[[0, 1], [0, 1]]
        prompts = tokenizer([f"a photo of {names[0]}", f"someone is {names[1]}"])
        assert_close(text, model.encode_text(prompts, normalize=False), 1e-4)


@pytest.mark.parametrize(
    ("model", "preprocess"),
    [
        ({"vision_cfg": VIT}, {"resize_mode": "shortest"}),
        ({"vision_cfg": VIT | {"image_size": [64, 128]}}, {"resize_mode": "longest"}),
        (
            {
                "custom_text": True,
                "vision_cfg": {"image_size": 160, "timm_model_name": "test_vit", "timm_pool": "avg"},
                "text_cfg": TEXT | {"no_causal_mask": True, "pool_type": "last"},
            },
            {"resize_mode": "squash", "interpolation": "bilinear", "mean": [0.5] * 3, "std": [0.5] * 3},
        ),
        (
            {"custom_text": True, "vision_cfg": VIT | {"layers": [1, 1, 1, 1], "width": 4, "head_width": 64}},
            {"resize_mode": "shortest"},
        ),
    ],
)
def test_families_of_open_clip(tmp_path, model, preprocess):
    document = {"model_cfg": {"embed_dim": 16, "text_cfg": TEXT} | model, "preprocess_cfg": preprocess}
    (tmp_path / "open_clip_config.json").write_text(json.dumps(document))
    weights = open_clip.create_model(f"local-dir:{tmp_path}").state_dict()
    save_file({name: x.contiguous() for name, x in weights.items()}, tmp_path / "open_clip_model.safetensors")
    assert_clip_is_open_clips(str(tmp_path), lambda _: [f"local-dir:{tmp_path}"])


@pytest.mark.weights
def test_real_openai_clip_with_the_papers_crop():
    papers = transforms.Compose(
        [
            transforms.Resize((256, 256), transforms.InterpolationMode.BICUBIC),
            transforms.CenterCrop(224),
            transforms.ToTensor(),
            transforms.Normalize(open_clip.OPENAI_DATASET_MEAN, open_clip.OPENAI_DATASET_STD),
        ]
    )
    assert_clip_is_open_clips("vit-b-32", lambda ours: ["ViT-B-32-quickgelu", str(ours._weights)], papers)
    assert ClipEncoder(FeatureSettings(clip="ViT-B/32")).record()["weights"] == OPENAI["ViT-B/32"].digest


@pytest.mark.weights
def test_real_siglip2():
    assert_clip_is_open_clips("timm/ViT-B-16-SigLIP2", lambda ours: [ours._source])


def assert_video_model_is_transformers(name, side):
    encoder, ours = encoded(VideoEncoder, video_model=str(name))
    processor = transformers.AutoVideoProcessor.from_pretrained(encoder.checkpoint.folder)
    model = transformers.AutoModel.from_pretrained(encoder.checkpoint.folder)
    tokens = model.get_vision_features(**processor(FRAMES, return_tensors="pt"))
    cells = tokens.view(2, 4, side // 4, 4, side // 4, -1).mean((2, 4))
    assert_close(ours, cells, 1e-3)


def test_a_video_model(tmp_path):
    assert_video_model_is_transformers(save_video_model(tmp_path), 8)
    with pytest.raises(UsageError, match="groups of 2"):
        VideoEncoder(FeatureSettings(video_model=str(tmp_path), frames=5)).shapes()


@pytest.mark.weights
def test_real_vjepa2():
    assert_video_model_is_transformers("facebook/vjepa2-vitl-fpc64-256", 16)


def test_videomae_takes_its_own_number_of_frames(tmp_path):
    config = transformers.VideoMAEConfig(**SMALL, intermediate_size=16, image_size=64, num_frames=4)
    (model := transformers.VideoMAEModel(config).eval()).save_pretrained(tmp_path)
    processor = transformers.VJEPA2VideoProcessor(crop_size=64)
    processor.save_pretrained(tmp_path)
    (pixels,) = processor(FRAMES, return_tensors="pt").values()
    _, ours = encoded(VideoEncoder, video_model=str(tmp_path))
    assert_close(ours.flatten(0, 2), model(pixels).last_hidden_state[0], 1e-3)
    with pytest.raises(UsageError, match="Add --frames 4"):
        VideoEncoder(FeatureSettings(video_model=str(tmp_path))).shapes()


def test_wrong_names_and_files_say_what_to_do(tmp_path, tiny):
    with pytest.raises(UsageError, match=r"--clip is 'RN51'.*RN50"):
        ClipEncoder(FeatureSettings(clip="RN51"))
    with pytest.raises(UsageError, match=r"config.json.*--dino"):
        DinoEncoder(FeatureSettings(dino=tiny.clip)).shapes()
    with pytest.raises(UsageError, match=r"--video-model must name .* is a dinov2 model"):
        VideoEncoder(FeatureSettings(video_model=tiny.dino)).shapes()
    with pytest.raises(FsarError, match=r"no file .*gone.pt.*--clip-weights"):
        encoded(ClipEncoder, clip="RN50", clip_weights=tmp_path / "gone.pt")
    (tmp_path / "junk.pt").write_text("junk")
    with pytest.raises(FsarError, match=r"junk.pt could not be loaded.*--clip-weights"):
        encoded(ClipEncoder, clip="RN50", clip_weights=tmp_path / "junk.pt")
    bare = shutil.copytree(tiny.dino, tmp_path / "bare", ignore=shutil.ignore_patterns("*.safetensors"))
    with pytest.raises(FsarError, match="has no weights"):
        encoded(DinoEncoder, dino=str(bare))


def test_a_download_that_breaks_off_ends_in_a_message(monkeypatch):
    class RemoteProtocolError(Exception):
        """As the hub's HTTP library raises it: no OSError."""

    def breaks_off(*args, **kwargs):
        raise RemoteProtocolError

    monkeypatch.setattr("huggingface_hub.snapshot_download", breaks_off)
    with pytest.raises(
        FsarError, match=r"dinov2-base could not be downloaded.*RemoteProtocolError.*--dino DIR"
    ):
        _ = Checkpoint.find("facebook/dinov2-base", "--dino").weights


def test_the_crop_is_a_choice(tiny):
    papers, own = (encoded(ClipEncoder, clip=tiny.clip, clip_crop=crop)[1] for crop in (None, "model"))
    assert not np.allclose(papers, own, atol=1e-2)


@pytest.mark.parametrize("own", [(240, 320), (321, 240), (17, 400), (64, 128)])
@pytest.mark.parametrize("resize_mode", ["shortest", "longest", "squash"])
def test_frames_are_resized_and_centred_as_by_open_clip(own, resize_mode):
    frames = moving_texture(1, size=own)
    how = {"resize_mode": resize_mode, "interpolation": "bicubic", "mean": (0.2, 0.5, 0.7), "std": (1, 2, 3)}
    theirs = open_clip.image_transform(96, is_train=False, **how)(Image.fromarray(frames[0]))
    ours = preprocess(torch.from_numpy(frames).permute(0, 3, 1, 2), size=(96, 96), **how)
    torch.testing.assert_close(ours[0], theirs, atol=3 / 255, rtol=0)
