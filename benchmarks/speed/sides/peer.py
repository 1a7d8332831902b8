"""The released Trokens code, called from its checkout. This needs no fsar, so the peer's Python can run it.

docs/speed.md lists the stand-ins: for torch.hub, for wandb, and for a GPU where there is none.
"""

import csv
import os
import runpy
import sys
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn
from transformers import Dinov2Model

from benchmarks.speed.sides.setting import Setting


class HubDino(nn.Module):
    """The DINOv2 of `transformers`, under the names that torch.hub's has."""

    num_register_tokens = 0

    def __init__(self, folder: str, device: str) -> None:
        super().__init__()
        self.model, self.home = Dinov2Model.from_pretrained(folder), device

    @property
    def norm(self) -> Any:
        return self.model.layernorm

    def cuda(self, device: Any = None) -> Any:
        return self.to(self.home)

    def forward(self, images: Tensor) -> Any:
        return self.model(pixel_values=images).last_hidden_state

    def forward_features(self, images: Tensor) -> dict[str, Tensor]:
        return {"x_norm_patchtokens": self(images)[:, 1:]}


def extract(
    setting: Setting, checkout: str, data: str, models: Mapping[str, Any], tracker: str
) -> dict[str, Any]:
    """Its extraction script, at the 10 frames a second of its published tracks."""
    from benchmarks.speed.sides.predictor import Predictor

    folder, clips = setting.folder(), sorted(Path(data).glob("*/*"))
    with (folder / "clips.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("video_path", "dataset"), *((clip, "hmdb51") for clip in clips)])
    script = Path(checkout, "point_tracking", "new_point_tracking.py")
    sys.path.insert(0, str(script.parent))
    sys.argv = [str(script), "--csv_path", str(folder / "clips.csv"), "--base_feat_path", str(folder)]
    sys.argv += ["--fps", "10", "--num_points_per_entity", str(setting.sizes.points // 16)]
    import_module("sklearn.cluster")  # start-up, which it would otherwise pay for within the first clip
    loader, started = import_module("new_video_loader"), []
    predictor, load_video = Predictor(setting, tracker), loader.load_video
    hub = {"cotracker3_offline": predictor, "dinov2_vitb14": HubDino(models["dino"], setting.device)}

    def load_and_note(*arguments: Any, **options: Any) -> Any:
        started.append(setting.now())
        return load_video(*arguments, **options)

    with (
        patch("torch.hub.load", lambda _, name: hub[name]),
        patch("torch.cuda.is_available", lambda: setting.device == "cuda"),
        patch("torch.backends.mps.is_available", lambda: False),
        patch.object(loader, "load_video", load_and_note),
    ):
        runpy.run_path(str(script), run_name="__main__")
    seconds = setting.now() - started[0]
    if len(predictor.seconds) != len(clips):
        raise RuntimeError(f"The peer could not open {clips[0].name}. Give --video another clip.")
    return {"seconds": seconds / len(clips), **predictor.report(clips[-1])}


def step_and_episode(setting: Setting, checkout: str, models: Mapping[str, Any]) -> dict[str, Any]:
    """Its own training and test loops over batches that are ready, so that its data loading is free."""
    sys.path[:0] = [checkout, str(Path(checkout, "tools"))]
    sys.modules["wandb"] = ModuleType("wandb")
    os.environ["TORCH_HOME"] = str(setting.work)
    training, testing = import_module("train_few_shot"), import_module("test_few_shot")
    config = _config(setting, checkout)
    with patch("torch.hub.load", lambda *_, **__: HubDino(models["dino"], setting.device)):
        model = training.build_model(config)
    optimizer = training.optim.construct_optimizer(model, config)
    scaler = torch.amp.GradScaler("cuda", enabled=config.TRAIN.MIXED_PRECISION)
    train_batch, test_batch = _episode(setting, setting.sizes.queries), _episode(setting, 1)

    def steps(count: int) -> None:
        meter = training.TrainMeter(count, config)
        training.train_epoch(_Loader(train_batch, count), model, optimizer, scaler, meter, 0, config)

    def episodes(count: int) -> None:
        testing.test_epoch(_Loader(test_batch, count), model, testing.ValMeter(count, config), 0, config)

    return setting.episode_and_step(episodes, steps)


def _config(setting: Setting, checkout: str) -> Any:
    """Its HMDB51 file, and the model that its README's command chooses."""
    config = import_module("trokens.config.defaults").get_cfg()
    config.merge_from_file(str(Path(checkout, "configs", "trokens", "hmdb.yaml")))
    config.NUM_GPUS, config.OUTPUT_DIR = int(setting.device == "cuda"), str(setting.folder())
    config.TRAIN.MIXED_PRECISION &= setting.device == "cuda"
    config.POINT_INFO.NUM_POINTS_TO_SAMPLE = setting.sizes.points
    config.MODEL.FEAT_EXTRACTOR = "dino"
    config.MODEL.DINO_CONFIG = {768: "dinov2_vitb14", 384: "dinov2_vits14"}[setting.sizes.width]
    config.MODEL.MOTION_MODULE.USE_CROSS_MOTION_MODULE = True
    config.MODEL.MOTION_MODULE.USE_HOD_MOTION_MODULE = True
    config["wandb"], config["csv_dump_name"] = SimpleNamespace(log=lambda _: None), "confusion.csv"
    return config


def _episode(setting: Setting, queries: int) -> tuple[Tensor, Tensor, dict[str, Any]]:
    """A 5-way 1-shot batch as its loader collates one: frames, labels, and what it calls metadata."""
    videos, points = 5 * (1 + queries), setting.sizes.points
    labels = torch.arange(videos) % 5
    tensors = {
        "frames": torch.randn(videos, 8, 3, 224, 224),
        "pred_tracks": 2 * torch.rand(videos, 8, points, 2) - 1,
        "pred_visibility": torch.rand(videos, 8, points) > 0.15,
        "pred_query_mask": torch.ones(videos, 8, points, dtype=torch.bool),
        "hod_feat": torch.rand(videos, points, 8, 32),
        "batch_label": labels,
    }
    batch = {name: each.pin_memory() if setting.device == "cuda" else each for name, each in tensors.items()}
    return batch.pop("frames"), labels, batch | {"sample_type": ["support"] * 5 + ["query"] * 5 * queries}


class _Loader(list[Any]):
    batch_sampler = SimpleNamespace(class_ids=range(5))

    def __init__(self, batch: tuple[Tensor, Tensor, dict[str, Any]], count: int) -> None:
        frames, labels, metadata = batch
        super().__init__((frames, labels, labels, dict(metadata)) for _ in range(count))
