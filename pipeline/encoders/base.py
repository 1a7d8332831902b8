"""The base class of encoders. Axes: V videos, T cached frames, H and W pixels."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, TypeVar

import torch
from torch import Tensor

from fsar.cores import map_on_cores
from fsar.pipeline.kernels import FasterKernels
from fsar.pipeline.settings import FeatureSettings
from fsar.pipeline.video.shared import WindowClip

CPU_BATCH_SIZE = 4
"""The batch size, in frames, for one CPU core."""

_Result = TypeVar("_Result")


class Encoder:
    """Fills a layer of the cache from each video's frames.

    The constructor must be fast. `load` is called once in each worker that has videos for it.
    """

    kind: ClassVar[str]
    """The name of its layer. An encoder replaces a default encoder of the same kind."""
    all_frames: ClassVar[bool] = False
    """If true, it is given every tracked frame in place of the T cached ones, and so one video at a time. It
    then runs on the CPU in float32, beside the other encoders."""
    per_frame: ClassVar[bool] = False
    """If true, a frame's features do not depend on the other frames, every array has the frames on its first
    axis, and T may be any number. Overlapping windows of a recording then share their frames' features."""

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
        """Return everything that affects the features, as JSON. A cache never mixes different records."""
        return {}

    def load(self, device: torch.device, dtype: torch.dtype) -> None:
        """Build the model."""

    def prepare(self, frames: Tensor) -> Tensor:
        """Resize and normalise one video's RGB frames, uint8 (T, 3, H, W), which are on the device."""
        raise NotImplementedError

    def prepare_window(self, clip: WindowClip) -> Tensor:
        """With `all_frames`, prepare one window of a recording. Override it to share work between windows."""
        return self.prepare(torch.tensor(clip.frames).permute(0, 3, 1, 2))

    def encode(self, videos: Tensor) -> Mapping[str, Tensor]:
        """Compute each array (V, ...) from prepared videos (V, ...), which have the dtype given to `load`.

        Several threads may call this at once.
        """
        raise NotImplementedError

    def kinds(self) -> tuple[str, ...]:
        """The layers that it fills. To fill several, override this, `layer_shapes` and `layer_record`."""
        return (self.kind,)

    def layer_shapes(self, kind: str) -> dict[str, tuple[int, ...]]:
        return self.shapes()

    def layer_record(self, kind: str) -> dict[str, Any]:
        return self.record()

    def constant(self, name: str, classes: Sequence[str]) -> Tensor:
        """Compute an array that all videos share: the class embeddings `text`, or the weights `tail`."""
        raise NotImplementedError


def map_frames(model: Callable[[Tensor], _Result], videos: Tensor) -> list[_Result]:
    """Run an image model on all frames of (V, T, ...), in order. On a CPU, the cores share the frames."""
    frames = videos.flatten(0, 1)

    def on_cpu(batch: Tensor) -> _Result:
        with FasterKernels():
            return model(batch)

    work, batches = (on_cpu, torch.split(frames, CPU_BATCH_SIZE)) if frames.is_cpu else (model, (frames,))
    return map_on_cores(work, batches, frames.device)
