"""The baseline without a peer: the same models in float32, called plainly, with nothing cached."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from benchmarks.speed.sides.setting import Setting
from fsar.pipeline.backbones import Clip, Dino
from fsar.pipeline.feature_spec import FeatureSpec
from fsar.pipeline.points.clustering import cluster_patches
from fsar.pipeline.points.sampling import semantic_points
from fsar.pipeline.settings import FeatureSettings
from fsar.pipeline.trackers.base import to_pixels
from fsar.pipeline.video.decode import decode
from fsar.stores.listing import Source
from fsar.stores.schema import FRAMES, GRID
from fsar.train.heads import METHODS
from fsar.train.heads.base import Inputs


@torch.no_grad()
def extract(setting: Setting, data: str, models: Mapping[str, Any], tracker: str) -> dict[str, Any]:
    from benchmarks.speed.sides.predictor import Predictor

    recipe, device = FeatureSpec(settings=FeatureSettings(**models)), torch.device(setting.device)
    dino, clip = Dino(recipe.dino, device, "float32"), Clip(recipe.clip, device, "float32", 0)
    predictor, settings = Predictor(setting, tracker).to(device), recipe.settings
    paths, start = sorted(Path(data).glob("*/*")), setting.now()
    for path in paths:
        decoded = decode(Source(str(path)), fps=recipe.fps)
        video = torch.from_numpy(decoded.frames).to(device).permute(0, 3, 1, 2)
        clip(clip.fit(video[decoded.keyframes]))
        patches = dino(dino.fit(video[decoded.keyframes]))
        clusters = cluster_patches(patches[None], settings.clusters, settings.clustering)[0].cpu().numpy()
        queries = semantic_points(clusters, settings.points, settings.seeding).queries(decoded.keyframes)
        queries[:, 1:] = to_pixels(queries[:, 1:], (video.shape[3], video.shape[2]))
        predictor(video[None].float(), torch.from_numpy(queries).to(device)[None], backward_tracking=True)
    return {"seconds": (setting.now() - start) / len(paths), **predictor.report(paths[-1])}


def step_and_episode(setting: Setting, models: Mapping[str, Any]) -> dict[str, Any]:
    """DINOv2 and our `trokens` head on every video of every episode."""
    sizes, device = setting.sizes, torch.device(setting.device)
    dino = Dino(FeatureSpec(settings=FeatureSettings(**models)).dino, device, "float32")
    shapes = {"patches": (FRAMES, GRID, GRID, sizes.width), "tracks": (FRAMES, sizes.points, 2)}
    kind = METHODS["trokens"]
    head = kind(kind.Settings(), Inputs(shapes=shapes, layers={}, train_classes=5)).to(device)
    optimizer = torch.optim.AdamW(head.parameters(), 1e-4)
    frames = 255 * torch.rand(sizes.step_videos * FRAMES, 3, 224, 224, device=device)
    tracks = 2 * torch.rand(sizes.step_videos, *shapes["tracks"], device=device) - 1

    def loss(videos: int) -> Tensor:
        patches = dino(frames[: videos * FRAMES]).view(videos, *shapes["patches"])
        features = {"patches": patches, "tracks": tracks[:videos], "visible": tracks[:videos, ..., 0] < 0.7}
        encoded, labels = head.encode(features), torch.arange(videos, device=device) % 5
        support, query = ({"frames": encoded["frames"][None, part]} for part in (slice(5), slice(5, None)))
        auxiliary = head.auxiliary_loss(encoded, labels, None)
        assert auxiliary is not None
        return cross_entropy(head.score(support, query, None)[0], labels[5:]) + auxiliary

    def steps(count: int) -> None:
        for _ in range(count):
            optimizer.zero_grad()
            torch.autograd.backward(loss(sizes.step_videos))
            optimizer.step()

    @torch.no_grad()
    def episodes(count: int) -> None:
        for _ in range(count):
            loss(10).item()

    return setting.episode_and_step(episodes, steps)
