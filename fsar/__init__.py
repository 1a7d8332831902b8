"""Few-shot action recognition from cached DINOv2, CLIP and point-track features.

These names are the Python interface (docs/python.md). Each is imported at its first use, so that
`import fsar` loads no torch. Training is `train_head`, since `fsar.train` is a subpackage.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING

from fsar.errors import CacheError, FsarError, UsageError, VideoError

# Between operations, torch's threads spin for milliseconds. Beside another busy program, they then use up
# their share of a core while they wait for each other. OpenMP reads this once, when torch is imported.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")

if TYPE_CHECKING:
    from fsar.jobs.api import extract, register_encoder, register_head, register_tracker
    from fsar.jobs.detect.segments import Segment
    from fsar.jobs.predict.classifier import Classifier
    from fsar.jobs.predict.results import LeaveOneOut, Prediction
    from fsar.pipeline.encoders.base import Encoder
    from fsar.pipeline.trackers.base import Tracker, Tracks
    from fsar.stores.cache import open_cache
    from fsar.train.data.dataset import CacheDataset
    from fsar.train.evaluation.evaluate import compare, evaluate
    from fsar.train.evaluation.results import Score
    from fsar.train.fit.training import train as train_head
    from fsar.train.heads.base import Head, Inputs
    from fsar.train.heads.clip_freeze import ClipFreeze
    from fsar.train.heads.clip_fsar import ClipFsar
    from fsar.train.heads.clip_zero_shot import ClipZeroShot
    from fsar.train.heads.dino_freeze import DinoFreeze
    from fsar.train.heads.fused.head import Fused
    from fsar.train.heads.mvp_shot import MvpShot
    from fsar.train.heads.tats import Tats
    from fsar.train.heads.trokens import Trokens
    from fsar.train.heads.video_freeze import VideoFreeze
    from fsar.train.parts.settings import HeadSettings
    from fsar.train.runs import Run, open_run
else:

    def __getattr__(name):
        if name not in _MODULE_OF:
            raise AttributeError(f"module 'fsar' has no attribute {name!r}")
        module, _, original = _MODULE_OF[name].partition(":")
        return getattr(import_module(f"fsar.{module}"), original or name)

    def __dir__():
        return __all__


_MODULE_OF = {
    "extract": "jobs.api",
    "register_head": "jobs.api",
    "register_encoder": "jobs.api",
    "register_tracker": "jobs.api",
    "Encoder": "pipeline.encoders.base",
    "Tracker": "pipeline.trackers.base",
    "Tracks": "pipeline.trackers.base",
    "Classifier": "jobs.predict.classifier",
    "LeaveOneOut": "jobs.predict.results",
    "Prediction": "jobs.predict.results",
    "Segment": "jobs.detect.segments",
    "open_cache": "stores.cache",
    "CacheDataset": "train.data.dataset",
    "compare": "train.evaluation.evaluate",
    "evaluate": "train.evaluation.evaluate",
    "Head": "train.heads.base",
    "Inputs": "train.heads.base",
    "Trokens": "train.heads.trokens",
    "Tats": "train.heads.tats",
    "MvpShot": "train.heads.mvp_shot",
    "ClipFsar": "train.heads.clip_fsar",
    "Fused": "train.heads.fused.head",
    "ClipFreeze": "train.heads.clip_freeze",
    "DinoFreeze": "train.heads.dino_freeze",
    "ClipZeroShot": "train.heads.clip_zero_shot",
    "VideoFreeze": "train.heads.video_freeze",
    "HeadSettings": "train.parts.settings",
    "Score": "train.evaluation.results",
    "Run": "train.runs",
    "open_run": "train.runs",
    "train_head": "train.fit.training:train",
}

__all__ = [
    "CacheDataset",
    "CacheError",
    "Classifier",
    "ClipFreeze",
    "ClipFsar",
    "ClipZeroShot",
    "DinoFreeze",
    "Encoder",
    "FsarError",
    "Fused",
    "Head",
    "HeadSettings",
    "Inputs",
    "LeaveOneOut",
    "MvpShot",
    "Prediction",
    "Run",
    "Score",
    "Segment",
    "Tats",
    "Tracker",
    "Tracks",
    "Trokens",
    "UsageError",
    "VideoError",
    "VideoFreeze",
    "compare",
    "evaluate",
    "extract",
    "open_cache",
    "open_run",
    "register_encoder",
    "register_head",
    "register_tracker",
    "train_head",
]
