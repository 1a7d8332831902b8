"""Time the released Trokens code from its checkout. This imports no fsar, so the peer's Python can run it."""

import csv
import runpy
import sys
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor
from transformers import Dinov2Model

from benchmarks.speed.workload import Workload
from benchmarks.trokens_checkout import build_model, import_tool, read_config


class HubDino(torch.nn.Module):
    """The DINOv2 of `transformers`, with the interface of the one from torch.hub."""

    num_register_tokens = 0

    def __init__(self, folder: str, device: str) -> None:
        super().__init__()
        self.model, self.device = Dinov2Model.from_pretrained(folder), device
        self.norm = self.model.layernorm

    def cuda(self, device: Any = None) -> Any:
        return self.to(self.device)

    def forward(self, images: Tensor) -> Any:
        return self.model(pixel_values=images).last_hidden_state

    def forward_features(self, images: Tensor) -> dict[str, Tensor]:
        return {"x_norm_patchtokens": self(images)[:, 1:]}


def extract(load: Workload, checkout: str, dino: str, data: str, weights: str) -> dict[str, Any]:
    """Run its extraction script at 10 frames a second, and record the tracker's last call."""
    folder, clips = load.new_folder(), sorted(Path(data).glob("*/*"))
    with (folder / "clips.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("video_path", "dataset"), *((clip, "hmdb51") for clip in clips)])
    script = Path(checkout, "point_tracking", "new_point_tracking.py")
    sys.path.insert(0, str(script.parent))
    sys.argv = [str(script), "--csv_path", str(folder / "clips.csv"), "--base_feat_path", str(folder)]
    sys.argv += ["--fps", "10", "--num_points_per_entity", str(load.points // 16)]
    import_module("sklearn.cluster")  # or the peer would import it within the first clip's time
    predictor = import_module("cotracker.predictor").CoTrackerPredictor(checkpoint=weights, window_len=60)
    hub = {"cotracker3_offline": predictor, "dinov2_vitb14": HubDino(dino, load.device)}
    loader, starts, last = import_module("new_video_loader"), [], {}
    load_video, track = loader.load_video, predictor.forward

    def timed_load(*arguments: Any, **options: Any) -> Any:
        starts.append(load.now())
        return load_video(*arguments, **options)

    def timed_track(video: Tensor, queries: Tensor, **options: Any) -> Any:
        start, result = load.now(), track(video, queries=queries, **options)
        last.update(seconds=load.now() - start, video=video, queries=queries, tracks=result[0])
        return result

    with (
        patch("torch.hub.load", lambda _, name: hub[name]),
        patch("torch.cuda.is_available", lambda: load.device == "cuda"),
        patch("torch.backends.mps.is_available", lambda: False),
        patch.object(loader, "load_video", timed_load),
        patch.object(predictor, "forward", timed_track),
    ):
        runpy.run_path(str(script), run_name="__main__")
    seconds = (load.now() - starts[0]) / len(clips)
    if not last:
        sys.exit(f"The peer could not open {clips[0].name}. Give --video another clip.")
    if load.device == "cuda":  # the timed calls round their convolutions to TF32
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            last["tracks"] = track(last["video"], queries=last["queries"], backward_tracking=True)[0]
    last["frames"] = last["video"].byte().movedim(2, -1)
    arrays = {name: last[name][0].cpu().numpy() for name in ("frames", "queries", "tracks")}
    np.savez(folder / "tracks.npz", path=str(clips[-1]), **arrays)
    times = {"seconds": seconds, "tracker": last["seconds"]}
    return times | {"points": len(arrays["queries"]), "recording": folder / "tracks.npz"}


def step_and_episode(load: Workload, checkout: str, dino: str) -> dict[str, float]:
    """Run its training and test loops, with its HMDB51 settings and the model that its README chooses."""
    training, testing = import_tool(checkout, "train_few_shot"), import_tool(checkout, "test_few_shot")
    config = read_config(checkout, width=load.width, points=load.points)
    config.NUM_GPUS, config.OUTPUT_DIR = int(load.device == "cuda"), str(load.new_folder())
    config.TRAIN.MIXED_PRECISION &= load.device == "cuda"
    config["wandb"], config["csv_dump_name"] = SimpleNamespace(log=lambda _: None), "confusion.csv"
    model = build_model(config, HubDino(dino, load.device))
    optimizer = training.optim.construct_optimizer(model, config)
    scaler = torch.amp.GradScaler("cuda", enabled=config.TRAIN.MIXED_PRECISION)

    def steps(count: int) -> float:
        arguments = _Loader(load, load.queries, count), model, optimizer, scaler
        meter = training.TrainMeter(count, config)
        return load.time(lambda: training.train_epoch(*arguments, meter, 0, config)) / count

    def episodes(count: int) -> float:
        loader, meter = _Loader(load, 1, count), testing.ValMeter(count, config)
        return load.time(lambda: testing.test_epoch(loader, model, meter, 0, config)) / count

    steps(1 + load.warm_up)
    step = steps(load.peer_repeats)
    if load.warm_up:
        episodes(load.warm_up)
    return {"seconds": step, "episode": episodes(load.peer_repeats)}


class _Loader(list[Any]):
    """Copies of one 5-way 1-shot batch, ready in memory, so that data loading costs the peer nothing."""

    batch_sampler = SimpleNamespace(class_ids=range(5))

    def __init__(self, load: Workload, queries: int, count: int) -> None:
        videos, points = 5 * (1 + queries), load.points
        labels = torch.arange(videos) % 5
        batch: dict[str, Any] = {
            "frames": torch.randn(videos, 8, 3, 224, 224),
            "pred_tracks": 2 * torch.rand(videos, 8, points, 2) - 1,
            "pred_visibility": torch.rand(videos, 8, points) > 0.15,
            "pred_query_mask": torch.ones(videos, 8, points, dtype=torch.bool),
            "hod_feat": torch.rand(videos, points, 8, 32),
            "batch_label": labels,
        }
        batch = {name: each.pin_memory() if load.device == "cuda" else each for name, each in batch.items()}
        frames, batch["sample_type"] = batch.pop("frames"), ["support"] * 5 + ["query"] * 5 * queries
        super().__init__((frames, labels, labels, dict(batch)) for _ in range(count))
