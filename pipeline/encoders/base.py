"""What an encoder is to the extractor. Axes: V videos, T cached frames, H and W pixels."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, TypeVar

import torch
from torch import Tensor

from fsar.pipeline.settings import FeatureSettings
from fsar.pipeline.threads import map_on_cores

CPU_FRAMES = 4
"""How many frames one core takes at once."""

_Result = TypeVar("_Result")


class Encoder:
    """Fills a layer of the cache from each video's frames.

    Making one must be cheap. `load` is called once in each worker that has videos for it.
    """

    kind: ClassVar[str]
    """The name of its layer. An encoder takes the place of a default one of the same kind."""
    all_frames: ClassVar[bool] = False
    """If true, it is given every tracked frame in place of the T cached ones, and so one video at a time. It
    then runs on the CPU in float32, beside the other encoders."""

    def __init__(self, settings: FeatureSettings) -> None:
        self.settings = settings

    @classmethod
    def is_default(cls, settings: FeatureSettings) -> bool:
        """Whether it runs without being named by `--encoder`."""
        return False

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """One video's shape for each array that `encode` gives. They are cached as float16."""
        return {}

    def record(self) -> dict[str, Any]:
        """Whatever affects the values, as JSON. A cache refuses to mix values whose records differ."""
        return {}

    def load(self, device: torch.device, dtype: torch.dtype) -> None:
        """Build the model."""

    def prepare(self, frames: Tensor) -> Tensor:
        """Resize and normalise one video's RGB frames, uint8 (T, 3, H, W), which are on the device."""
        raise NotImplementedError

    def encode(self, videos: Tensor) -> Mapping[str, Tensor]:
        """Prepared videos (V, ...), in the type given to `load`, to each array (V, ...). Threads share it."""
        raise NotImplementedError

    def kinds(self) -> tuple[str, ...]:
        """The layers that it fills. An encoder that fills several in one pass overrides these three."""
        return (self.kind,)

    def layer_shapes(self, kind: str) -> dict[str, tuple[int, ...]]:
        return self.shapes()

    def layer_record(self, kind: str) -> dict[str, Any]:
        return self.record()

    def constant(self, name: str, classes: Sequence[str]) -> Tensor:
        """An array that has no row for each video: `text`, for these class names, or `tail`."""
        raise NotImplementedError


def map_frames(model: Callable[[Tensor], _Result], videos: Tensor) -> list[_Result]:
    """Run an image model over the frames of (V, T, ...) in order: on a CPU a few frames on each core."""
    frames = videos.flatten(0, 1)
    return map_on_cores(model, torch.split(frames, CPU_FRAMES) if frames.is_cpu else [frames], frames.device)
