"""Our way of loading and feeding the models, against each library's own."""

import numpy as np
import open_clip
import pytest
import torch
import torch.nn.functional as F
from huggingface_hub.errors import LocalEntryNotFoundError
from PIL import Image
from torchvision.transforms import functional as images
from transformers import Dinov2Model

from fsar.errors import FsarError, UsageError
from fsar.pipeline.backbones import Clip, Dino
from fsar.pipeline.checkpoints import find_clip, find_dino
from tests.factories.videos import moving_texture

CPU = torch.device("cpu")
FRAME = moving_texture(1, size=(320, 240))
OURS = torch.from_numpy(FRAME).permute(0, 3, 1, 2)


def squashed(size):
    return images.to_tensor(Image.fromarray(FRAME[0]).resize((size, size), Image.Resampling.BICUBIC))[None]


def least_cosine(a, b):
    return F.cosine_similarity(a.float(), b.float(), dim=-1).min().item()


def downloaded(checkpoint):
    try:
        checkpoint.fetch()
    except FsarError as error:
        if isinstance(error.__cause__, LocalEntryNotFoundError):
            pytest.skip(f"needs the network once, for {checkpoint.name}")
        raise
    return checkpoint


@pytest.mark.weights
@torch.inference_mode()
def test_real_dino_gives_what_transformers_gives():
    checkpoint = downloaded(find_dino("facebook/dinov2-small"))
    pixels = images.normalize(squashed(224), (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    theirs = Dinov2Model.from_pretrained(checkpoint.fetch().parent)(pixels).last_hidden_state[0, 1:]
    ours = Dino(checkpoint, CPU, "float32")(Dino.fit(OURS))
    assert ours.shape == (1, 16, 16, checkpoint.config["hidden_size"])
    assert least_cosine(ours.flatten(0, 2), theirs) > 0.999


@pytest.mark.weights
@torch.inference_mode()
def test_real_clip_gives_what_open_clip_gives_with_quickgelu():
    checkpoint = downloaded(find_clip("ViT-B/32"))
    theirs = open_clip.create_model("ViT-B-32-quickgelu", pretrained=str(checkpoint.fetch())).eval()
    ours = Clip(checkpoint, CPU, "float32", 0)
    pixels = images.center_crop(squashed(256), 224)
    pixels = images.normalize(pixels, open_clip.OPENAI_DATASET_MEAN, open_clip.OPENAI_DATASET_STD)
    assert least_cosine(ours(Clip.fit(OURS))[0], theirs.encode_image(pixels)) > 0.9999
    text = ours.text(["golf", "pouring something into something"])
    prompts = open_clip.tokenize(["a photo of golf", "a person is pouring something into something"])
    np.testing.assert_allclose(text[[0, 1], [0, 2]], theirs.encode_text(prompts), atol=1e-4)


@pytest.mark.parametrize(
    ("name", "theirs"), [("vit-b-16", "ViT-B-16"), ("ViT-B/32", "ViT-B-32"), ("RN50", "RN50")]
)
def test_known_clips_have_open_clips_architecture(name, theirs):
    assert find_clip(name).config == open_clip.get_model_config(f"{theirs}-quickgelu")


def test_wrong_names_and_files_say_what_to_do(tmp_path, tiny):
    with pytest.raises(UsageError, match=r"--clip is 'RN51'.*RN50"):
        find_clip("RN51")
    with pytest.raises(UsageError, match=r"--dino.*config.json"):
        find_dino(tiny.clip)
    with pytest.raises(FsarError, match=r"no file .*gone.pt.*--clip-weights"):
        find_clip("RN50", tmp_path / "gone.pt").fetch()
    (tmp_path / "junk.pt").write_text("junk")
    with pytest.raises(FsarError, match=r"junk.pt does not hold the weights of RN50"):
        Clip(find_clip("RN50", tmp_path / "junk.pt"), CPU, "float32", 0)


def test_weights_that_cannot_be_downloaded(monkeypatch):
    def offline(*args, **kwargs):
        raise FileNotFoundError

    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    with pytest.raises(FsarError, match=r"dinov2-base could not be downloaded.*--dino DIR"):
        find_dino("dinov2-base").fetch()
