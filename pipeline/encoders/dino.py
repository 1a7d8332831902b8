"""Patch tokens from any DINOv2 or DINOv3, with or without registers."""

from functools import cached_property
from typing import Any, cast

import torch
from PIL.Image import Resampling
from torch import Tensor, nn

from fsar.errors import UsageError
from fsar.pipeline.encoders.base import map_frames
from fsar.pipeline.encoders.checkpoint import Checkpoint, known_name, loading
from fsar.pipeline.encoders.hugging_face import HuggingFaceEncoder
from fsar.pipeline.encoders.model_cache import ModelCache, disk_cached_property
from fsar.pipeline.encoders.preprocessing import preprocess
from fsar.pipeline.settings import FeatureSettings

REVISIONS = {
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "facebook/dinov2-base": "f9e44c814b77203eaa57a6bdbbd535f21ede1415",
}
"""The presets' models are pinned."""
_CONVNEXT_STRIDE = 32


class DinoEncoder(HuggingFaceEncoder):
    """Frames are squashed and not cropped, so that every tracked point lies on a patch."""

    kind = "appearance"
    per_frame = True

    def __init__(self, settings: FeatureSettings) -> None:
        super().__init__(settings)
        name = known_name(settings.dino, REVISIONS) or settings.dino
        self.checkpoint = Checkpoint.find(name, "--dino", revision=REVISIONS.get(name))
        self.cache = ModelCache(self, self.checkpoint)

    @classmethod
    def is_default(cls, settings: FeatureSettings) -> bool:
        return True

    @cached_property
    def processor(self) -> Any:
        """The model's image processor, without its crop. If it has none, ImageNet's statistics are used."""
        import transformers
        from transformers.image_utils import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD

        if (self.checkpoint.folder / "preprocessor_config.json").exists():
            with loading(self.checkpoint.name, "--dino"):
                processor = transformers.AutoImageProcessor.from_pretrained(
                    self.checkpoint.folder, trust_remote_code=False
                )
        else:
            processor = transformers.BitImageProcessor(
                image_mean=IMAGENET_DEFAULT_MEAN, image_std=IMAGENET_DEFAULT_STD
            )
        if processor.do_center_crop:
            processor.size = processor.crop_size
        processor.do_center_crop = False
        return processor

    @disk_cached_property
    def _preprocessing(self) -> dict[str, Any]:
        processor, size = self.processor, dict(self.processor.size)
        if not self.config.model_type.startswith(("dinov2", "dinov3")) or not size.get("height"):
            raise UsageError(
                f"--dino must name a DINOv2 or DINOv3 with a fixed size of input, and {self.checkpoint.name} "
                f"is a {self.config.model_type} model."
            )
        return {
            "size": [size["height"], size["width"]],
            "resize_mode": "squash",
            "interpolation": Resampling(processor.resample).name.lower(),
            "mean": processor.image_mean,
            "std": processor.image_std,
        }

    @disk_cached_property
    def _shape(self) -> list[int]:
        """The rows, columns and width of a frame's patches."""
        size, config = self._preprocessing["size"], self.config
        width = config.hidden_size if hasattr(config, "hidden_size") else config.hidden_sizes[-1]
        return [*(side // getattr(config, "patch_size", _CONVNEXT_STRIDE) for side in size), width]

    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {"patches": (self.settings.frames, *self._shape)}

    def record(self) -> dict[str, Any]:
        return {"grid": self._shape[:2], **self.cache.value("record", super().record)}

    def load(self, device: torch.device, dtype: torch.dtype) -> None:
        self.tower = self.cache.tower(self.image_tower, self._preprocessing["size"], device, dtype)

    def image_tower(self) -> nn.Module:
        """DINOv2 would resize its position embeddings to our grid at every call, so that is done once."""
        model, (rows, columns, width) = self.pretrained(), self._shape
        if self.config.model_type.startswith("dinov2") and rows == columns:
            tokens = torch.empty(1, rows * columns + 1, width)
            resized = model.embeddings.interpolate_pos_encoding(tokens, *self._preprocessing["size"])
            model.embeddings.position_embeddings = nn.Parameter(resized)
        model.register_forward_hook(lambda _model, _inputs, output: output.last_hidden_state)
        return cast(nn.Module, model)

    def prepare(self, frames: Tensor) -> Tensor:
        if self.checkpoint.is_pinned:  # their processors do just this, but are slow to import
            return preprocess(frames, **self._preprocessing)
        inputs = self.processor(frames, return_tensors="pt", input_data_format="channels_first")
        return cast(Tensor, inputs.pixel_values)

    def encode(self, videos: Tensor) -> dict[str, Tensor]:
        rows, columns, _ = self._shape
        tokens = torch.cat(map_frames(self.tower, videos))
        patches = tokens[:, -rows * columns :]  # the class token and the registers come first
        return {"patches": patches.reshape(*videos.shape[:2], rows, columns, -1)}
