"""Space-time tokens from a video transformer, such as V-JEPA 2 or VideoMAE."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

from fsar.errors import UsageError
from fsar.pipeline.encoders.checkpoint import Checkpoint, loading
from fsar.pipeline.encoders.hugging_face import HuggingFaceEncoder
from fsar.pipeline.kernels import FasterKernels
from fsar.pipeline.settings import FeatureSettings

GRID = (4, 4)
"""The tokens of each time step are averaged over this many rows and columns of cells."""


class VideoEncoder(HuggingFaceEncoder):
    """The model sees the cached frames, with its own preprocessing."""

    kind = "video"

    def __init__(self, settings: FeatureSettings) -> None:
        super().__init__(settings)
        if settings.video_model is None:
            raise UsageError("The video encoder needs a model. Name one with --video-model.")
        self.checkpoint = Checkpoint.find(settings.video_model, "--video-model")

    @classmethod
    def is_default(cls, settings: FeatureSettings) -> bool:
        return settings.video_model is not None

    @cached_property
    def processor(self) -> Any:
        import transformers

        with loading(self.checkpoint.name, "--video-model"):
            return transformers.AutoVideoProcessor.from_pretrained(
                self.checkpoint.folder, trust_remote_code=False
            )

    @cached_property
    def _steps(self) -> int:
        """The number of time steps. The model joins `tubelet_size` frames into each."""
        config, frames, name = self.config, self.settings.frames, self.checkpoint.name
        if not isinstance(tubelet := getattr(config, "tubelet_size", None), int):
            raise UsageError(
                f"--video-model must name a video transformer with tubelets, such as V-JEPA 2 or VideoMAE, "
                f"and {name} is a {config.model_type} model."
            )
        # V-JEPA 2's positions are rotary, so it takes any number of frames.
        if config.model_type != "vjepa2" and (fixed := config.num_frames) != frames:
            raise UsageError(f"{name} takes exactly {fixed} frames. Add --frames {fixed}.")
        if frames % tubelet:
            raise UsageError(f"{name} takes frames in groups of {tubelet}. Make --frames a multiple of that.")
        return frames // tubelet

    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {"tokens": (self._steps, *GRID, self.config.hidden_size)}

    def record(self) -> dict[str, Any]:
        return {"grid": list(self.shapes()["tokens"][1:3]), **super().record()}

    def load(self, device: torch.device, dtype: torch.dtype) -> None:
        self.model = self.pretrained().to(device, dtype).eval().requires_grad_(False)

    def prepare(self, frames: Tensor) -> Tensor:
        options = {"do_sample_frames": False, "input_data_format": "channels_first"}
        (pixels,) = self.processor(frames, return_tensors="pt", **options).values()
        video: Tensor = pixels[0]
        return video

    def encode(self, videos: Tensor) -> dict[str, Tensor]:
        options = {"skip_predictor": True} if hasattr(self.model, "predictor") else {}
        with FasterKernels():
            tokens = self.model(videos, **options).last_hidden_state.float()
        rows, columns = (side // self.config.patch_size for side in videos.shape[-2:])
        maps = tokens.reshape(-1, rows, columns, tokens.shape[-1]).permute(0, 3, 1, 2)
        pooled = adaptive_avg_pool2d(maps, GRID).permute(0, 2, 3, 1)
        return {"tokens": pooled.reshape(len(videos), self._steps, *GRID, -1)}
