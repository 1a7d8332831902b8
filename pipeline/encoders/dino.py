"""Patch tokens from any DINOv2 or DINOv3, with or without registers."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from fsar.errors import UsageError
from fsar.pipeline.encoders.base import map_frames
from fsar.pipeline.encoders.checkpoint import Checkpoint, known_name, loading
from fsar.pipeline.encoders.hugging_face import HuggingFaceEncoder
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

    @cached_property
    def _size(self) -> tuple[int, int]:
        size = dict(self.processor.size)
        if not self.config.model_type.startswith(("dinov2", "dinov3")) or not size.get("height"):
            raise UsageError(
                f"--dino must name a DINOv2 or DINOv3 with a fixed size of input, and {self.checkpoint.name} "
                f"is a {self.config.model_type} model."
            )
        return size["height"], size["width"]

    @cached_property
    def _grid(self) -> tuple[int, ...]:
        return tuple(side // getattr(self.config, "patch_size", _CONVNEXT_STRIDE) for side in self._size)

    def shapes(self) -> dict[str, tuple[int, ...]]:
        grid, config = self._grid, self.config
        width = config.hidden_size if hasattr(config, "hidden_size") else config.hidden_sizes[-1]
        return {"patches": (self.settings.frames, *grid, width)}

    def record(self) -> dict[str, Any]:
        return {"grid": list(self._grid), **super().record()}

    def adapt(self, model: Any) -> Any:
        """DINOv2 would resize its position embeddings to our grid at every call, so that is done once."""
        if self.config.model_type.startswith("dinov2") and self._grid[0] == self._grid[1]:
            tokens = torch.empty(1, self._grid[0] ** 2 + 1, self.config.hidden_size)
            resized = model.embeddings.interpolate_pos_encoding(tokens, *self._size)
            model.embeddings.position_embeddings = nn.Parameter(resized)
        return model

    def prepare(self, frames: Tensor) -> Tensor:
        pixels: Tensor = self.processor(
            frames, return_tensors="pt", input_data_format="channels_first"
        ).pixel_values
        return pixels

    def encode(self, videos: Tensor) -> dict[str, Tensor]:
        rows, columns = self._grid
        tokens = torch.cat([part.last_hidden_state for part in map_frames(self.model, videos)])
        patches = tokens[:, -rows * columns :]  # the class token and the registers come first
        return {"patches": patches.reshape(*videos.shape[:2], rows, columns, -1)}
