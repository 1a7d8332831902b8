"""The `lite` preset's two image towers, computed by torch alone.

Importing transformers and open_clip takes half of the time to label one clip. These classes give the same
features and records as the encoders that they extend, which still serve every other model and all text.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor
from torch.nn import functional

from fsar.pipeline.encoders.base import map_frames
from fsar.pipeline.encoders.checkpoint import known_name, loading
from fsar.pipeline.encoders.clip import OPENAI, ClipEncoder
from fsar.pipeline.encoders.dino import REVISIONS, DinoEncoder
from fsar.pipeline.settings import FeatureSettings

SIDE, HEAD_WIDTH = 224, 64


class _Weights(dict[str, Tensor]):
    """A checkpoint's tensors whose names begin with `prefix`, and the layers that they make."""

    def __init__(self, file: Path, prefix: str, flag: str) -> None:
        with loading(file, flag), safe_open(file, "pt") as saved:
            names = [name for name in saved.keys() if name.startswith(prefix)]  # noqa: SIM118  (it is no dict)
            super().__init__({name.removeprefix(prefix): saved.get_tensor(name) for name in names})

    def move(self, device: torch.device, dtype: torch.dtype) -> None:
        self.update({name: x.to(device, dtype) for name, x in self.items()})

    def blocks(self, prefix: str) -> list[str]:
        count = len({name.removeprefix(prefix).partition(".")[0] for name in self if name.startswith(prefix)})
        return [f"{prefix}{index}." for index in range(count)]

    def linear(self, name: str, x: Tensor, separator: str = ".") -> Tensor:
        return functional.linear(x, self[f"{name}{separator}weight"], self[f"{name}{separator}bias"])

    def norm(self, name: str, x: Tensor, eps: float = 1e-5) -> Tensor:
        return functional.layer_norm(x, x.shape[-1:], self[f"{name}.weight"], self[f"{name}.bias"], eps)

    def tokens(self, pixels: Tensor, convolution: str, class_token: str, positions: str) -> Tensor:
        kernel = self[f"{convolution}.weight"]
        patches = functional.conv2d(pixels, kernel, self.get(f"{convolution}.bias"), kernel.shape[-1])
        first = self[class_token].expand(len(pixels), 1, -1)
        return torch.cat([first, patches.flatten(2).mT], 1) + self[positions]


def _attend(*query_key_value: Tensor) -> Tensor:
    query, key, value = (torch.unflatten(x, -1, (-1, HEAD_WIDTH)).transpose(1, 2) for x in query_key_value)
    return functional.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)


def _squash(frames: Tensor, side: int) -> Tensor:
    """Resize uint8 frames as torchvision does. Only a CPU can do it without converting them."""
    exact = frames if frames.is_cpu else frames.float()
    resized: Tensor = functional.interpolate(exact, (side, side), mode="bicubic", antialias=True)
    return resized.float().round().clamp(0, 255)


def _standardise(pixels: Tensor, mean: Sequence[float], std: Sequence[float], unit: int = 1) -> Tensor:
    centre, scale = (unit * torch.tensor(x, device=pixels.device)[:, None, None] for x in (mean, std))
    return (pixels - centre) / scale


def _each_frame(tower: Callable[[Tensor], Tensor], videos: Tensor) -> Tensor:
    return torch.unflatten(torch.cat(map_frames(tower, videos)), 0, videos.shape[:2])


class LiteDino(DinoEncoder):
    MEAN, STD, GRID, WIDTH = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225), 16, 384

    @classmethod
    def is_default(cls, settings: FeatureSettings) -> bool:
        return known_name(settings.dino, REVISIONS) == "facebook/dinov2-small"

    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {"patches": (self.settings.frames, self.GRID, self.GRID, self.WIDTH)}

    def record(self) -> dict[str, Any]:
        resizing = {"size": {"height": SIDE, "width": SIDE}, "do_center_crop": False, "resample": 3}
        named = {"grid": [self.GRID] * 2, "model": self.checkpoint.name, "weights": self.checkpoint.digest}
        return named | {"preprocessing": resizing | {"image_mean": self.MEAN, "image_std": self.STD}}

    def load(self, device: torch.device, dtype: torch.dtype) -> None:
        self._tower = weights = _Weights(self.checkpoint.weights[0], "", "--dino")
        saved = weights["embeddings.position_embeddings"]
        side = round((saved.shape[1] - 1) ** 0.5)
        grid = saved[:, 1:].reshape(1, side, side, -1).permute(0, 3, 1, 2)
        grid = functional.interpolate(grid, (self.GRID, self.GRID), mode="bicubic")
        weights["positions"] = torch.cat([saved[:, :1], grid.flatten(2).mT], 1)
        weights.move(device, dtype)

    def prepare(self, frames: Tensor) -> Tensor:
        return _standardise(_squash(frames, SIDE), self.MEAN, self.STD, 255)

    def encode(self, videos: Tensor) -> dict[str, Tensor]:
        return {"patches": torch.unflatten(_each_frame(self._patches, videos), 2, (self.GRID, self.GRID))}

    def _patches(self, pixels: Tensor) -> Tensor:
        w = self._tower
        x = w.tokens(pixels, "embeddings.patch_embeddings.projection", "embeddings.cls_token", "positions")
        for block in w.blocks("encoder.layer."):
            y = w.norm(block + "norm1", x, 1e-6)
            y = _attend(*(w.linear(f"{block}attention.attention.{n}", y) for n in ("query", "key", "value")))
            x = x + w.linear(block + "attention.output.dense", y) * w[block + "layer_scale1.lambda1"]
            y = functional.gelu(w.linear(block + "mlp.fc1", w.norm(block + "norm2", x, 1e-6)))
            x = x + w.linear(block + "mlp.fc2", y) * w[block + "layer_scale2.lambda1"]
        return w.norm("layernorm", x, 1e-6)[:, 1:]


class LiteClip(ClipEncoder):
    MEAN, STD, WIDTH = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711), 512

    @classmethod
    def is_default(cls, settings: FeatureSettings) -> bool:
        is_plain = not (settings.clip_weights or settings.clip_tokens or settings.clip_crop == "model")
        return is_plain and known_name(settings.clip, OPENAI) == "ViT-B/32"

    @cached_property
    def _preprocessing(self) -> dict[str, Any]:
        resizing = {"interpolation": "bicubic", "resize_mode": "papers", "size": [SIDE, SIDE]}
        return {"mean": self.MEAN, "std": self.STD} | resizing

    def layer_shapes(self, kind: str) -> dict[str, tuple[int, ...]]:
        return {"frames": (self.settings.frames, self.WIDTH)}

    def load(self, device: torch.device, dtype: torch.dtype) -> None:
        self._tower, self._device = _Weights(self._weights, "visual.", "--clip"), device
        self._tower.move(device, dtype)

    def prepare(self, frames: Tensor) -> Tensor:
        return _standardise(_squash(frames, 256)[..., 16:-16, 16:-16] / 255, self.MEAN, self.STD)

    def encode(self, videos: Tensor) -> dict[str, Tensor]:
        return {"frames": _each_frame(self._embed, videos)}

    def constant(self, name: str, classes: Sequence[str]) -> Tensor:
        return self._with_text_tower.constant(name, classes)

    @cached_property
    def _with_text_tower(self) -> ClipEncoder:
        encoder = ClipEncoder(self.settings)
        encoder.load(self._device, torch.float32)
        return encoder

    def _embed(self, pixels: Tensor) -> Tensor:
        w = self._tower
        x = w.norm("ln_pre", w.tokens(pixels, "conv1", "class_embedding", "positional_embedding"))
        for block in w.blocks("transformer.resblocks."):
            y = _attend(*w.linear(block + "attn.in_proj", w.norm(block + "ln_1", x), "_").chunk(3, -1))
            x = x + w.linear(block + "attn.out_proj", y)
            y = w.linear(block + "mlp.c_fc", w.norm(block + "ln_2", x))
            x = x + w.linear(block + "mlp.c_proj", y * torch.sigmoid(1.702 * y))
        return w.norm("ln_post", x)[:, 0] @ w["proj"]
