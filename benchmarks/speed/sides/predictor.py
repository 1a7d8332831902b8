"""CoTracker's own predictor, as both baselines call it, with a record of its work. This needs no fsar."""

from pathlib import Path
from statistics import mean
from typing import Any

import numpy as np
import torch
from cotracker.predictor import CoTrackerPredictor
from torch import Tensor, nn

from benchmarks.speed.sides.setting import Setting


class Predictor(nn.Module):
    """What torch.hub calls `cotracker3_offline`, with its weights from a file."""

    def __init__(self, setting: Setting, weights: str) -> None:
        super().__init__()
        self.setting, self.inner = setting, CoTrackerPredictor(checkpoint=weights, window_len=60)
        self.seconds: list[float] = []
        self.points: list[int] = []

    def forward(self, video: Tensor, queries: Tensor, **options: Any) -> tuple[Tensor, Tensor]:
        start = self.setting.now()
        self.tracks, self.visible = self.inner(video, queries=queries, **options)
        self.seconds.append(self.setting.now() - start)
        self.points.append(queries.shape[1])
        self.video, self.queries, self.options = video, queries, options
        return self.tracks, self.visible

    def report(self, last_clip: Path) -> dict[str, Any]:
        """Save the last call, against which our tracks are checked."""
        if self.video.is_cuda:  # there the timed calls round their convolutions to TF32
            with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
                self.tracks, self.visible = self.inner(self.video, queries=self.queries, **self.options)
        file, frames = self.setting.folder() / "tracks.npz", self.video.byte().movedim(2, -1)
        tensors = {"frames": frames, "queries": self.queries, "tracks": self.tracks, "visible": self.visible}
        arrays: dict[str, Any] = {name: each[0].cpu().numpy() for name, each in tensors.items()}
        np.savez(file, path=str(last_clip), **arrays)
        return {
            "recorded": file,
            "frames": frames.shape[1],
            "points": round(mean(self.points)),
            "tracker_seconds": self.seconds[-1],
        }
