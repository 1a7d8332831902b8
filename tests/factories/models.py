"""Real DINOv2 and CLIP classes at a tiny size, with seeded random weights, saved as a user's folders."""

import json

import torch


def save_dino(folder, *, width=16, seed=0):
    from transformers import Dinov2Config, Dinov2Model

    torch.manual_seed(seed)
    config = Dinov2Config(
        hidden_size=width,
        num_hidden_layers=1,
        num_attention_heads=1,
        mlp_ratio=1,
        patch_size=14,
        image_size=518,
    )
    Dinov2Model(config).save_pretrained(folder)
    return folder


def save_clip(folder, *, resnet=False, seed=0):
    import open_clip
    from safetensors.torch import save_file

    torch.manual_seed(seed)
    vit = {"layers": 2, "width": 16, "head_width": 8, "patch_size": 56}
    tower = {"layers": [1, 1, 1, 1], "width": 4, "patch_size": None} if resnet else vit
    config = {
        "embed_dim": 16,
        "quick_gelu": True,
        "vision_cfg": {"image_size": 224, **tower},
        "text_cfg": {"context_length": 77, "vocab_size": 49408, "width": 8, "heads": 1, "layers": 1},
    }
    folder.mkdir(parents=True)
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    save_file(open_clip.CLIP(**config).state_dict(), folder / "open_clip_model.safetensors")
    return folder


def save_video_model(folder):
    """A V-JEPA 2 whose frames have 8 × 8 patches."""
    from transformers import VJEPA2Config, VJEPA2Model, VJEPA2VideoProcessor

    torch.manual_seed(0)
    small = {"hidden_size": 24, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = VJEPA2Config(crop_size=128, **small, **{f"pred_{key}": value for key, value in small.items()})
    VJEPA2Model(config).save_pretrained(folder)
    VJEPA2VideoProcessor(crop_size=128).save_pretrained(folder)
    return folder
