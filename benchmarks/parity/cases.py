"""What both sides are given: the heads, their seeded weights, an episode, and a split to sample from."""

import zlib
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fsar.stores.cache import Cache
from fsar.train.data.episodes import draw_episodes
from fsar.train.data.layer_choice import kind_of
from fsar.train.data.loader import pool_of, text_of
from fsar.train.heads import METHODS
from fsar.train.heads.base import Head, Inputs

ARRAYS = ("patches", "tracks", "visible", "seed_frame", "frames")
LABELS = np.repeat(np.arange(8), np.arange(7, 15))
"""The classes of the videos that the samplers draw from. Their sizes differ."""
DRAWS = 2000


@dataclass(frozen=True)
class Case:
    method: str
    settings: dict[str, Any]
    shots: int = 1


CASES = {
    "trokens": Case("trokens", {}),
    "trokens-motion": Case("trokens", {"appearance": False, "motion_init": "authors"}),
    "tats": Case("tats", {}),
    "clip-fsar": Case("clip-fsar", {}),
    "clip-fsar-before": Case("clip-fsar", {"merge": "before"}, shots=2),
    "clip-fsar-after": Case("clip-fsar", {"merge": "after"}, shots=2),
}


@dataclass(frozen=True, kw_only=True)
class Episode:
    """Three videos of each class, one class after another in turn. The first `shots` rounds are supports."""

    features: dict[str, Tensor]
    text: Tensor
    """(ways, 1, D). The episode's classes also stand for all training classes."""

    @property
    def ways(self) -> int:
        return len(self.text)

    @property
    def labels(self) -> Tensor:
        return torch.arange(3 * self.ways) % self.ways

    @property
    def width(self) -> int:
        return self.features["patches"].shape[-1]


def seeded_episode() -> Episode:
    """Random features. Some points leave the frame, are hidden, or are seeded late."""
    rng, videos, points = np.random.RandomState(0), 9, 16
    steps = rng.normal(0, 0.08, (videos, 8, points, 2))
    arrays = {
        "patches": rng.normal(0, 2, (videos, 8, 16, 16, 384)).astype("float16"),
        "tracks": (rng.uniform(-1, 1, (videos, 1, points, 2)) + steps.cumsum(1)).astype("float32"),
        "visible": rng.rand(videos, 8, points) > 0.2,
        "seed_frame": rng.randint(8, size=(videos, points)).astype("int16"),
        "frames": rng.normal(0.1, 0.2, (videos, 8, 512)).astype("float16"),
    }
    text = torch.from_numpy(rng.normal(0.1, 0.2, (3, 1, 512))).float()
    return Episode(features={name: torch.from_numpy(x) for name, x in arrays.items()}, text=text)


def real_episode(cache: Cache) -> Episode:
    """A 5-way episode of the training split, from the default layers."""
    pool = pool_of(cache, "train", map(kind_of, ARRAYS))
    drawn = draw_episodes(pool, range(1), ways=5, shots=2)
    rows = pool.rows[np.concatenate([drawn.support[0], drawn.query[0]], 1).T.ravel()]
    for name in ARRAYS:
        cache.spec(kind_of(name), name)  # an error says how to add a missing array
    features = {name: torch.from_numpy(cache.read(kind_of(name), name, rows)) for name in ARRAYS}
    text = text_of(cache, "clip", [pool.classes[label] for label in drawn.classes[0]])
    return Episode(features=features, text=text[:, :1])


def for_case(episode: Episode, case: Case) -> Episode:
    """TATs' points are a grid, so they are all seeded in the first frame."""
    if case.method != "tats":
        return episode
    return replace(episode, features=episode.features | {"seed_frame": 0 * episode.features["seed_frame"]})


def new_head(case: Case, episode: Episode) -> Head:
    """Our head with its own initial weights."""
    cls = METHODS[case.method]
    settings = cls.Settings(**case.settings, **{} if case.method == "clip-fsar" else {"width": episode.width})
    shapes = {name: x.shape[1:] for name, x in episode.features.items() if name in cls.reads(settings)}
    torch.manual_seed(0)
    head = cls(settings, Inputs(shapes=shapes, layers={}, train_classes=episode.ways))
    if case.method == "clip-fsar":  # its video-text loss otherwise needs a CLIP tower to tune
        head.scale = torch.nn.Parameter(torch.ones(()))
    return head.eval()


def seeded_weights(head: Head) -> dict[str, Tensor]:
    """Weights that depend on each parameter's name and shape alone. No bias is 0, and no gain is 1."""
    weights = {}
    for name, parameter in head.named_parameters():
        noise = np.random.RandomState(zlib.crc32(name.encode())).normal(size=parameter.shape)
        deviation = parameter.shape[-1] ** -0.5 if parameter.ndim > 1 else 0.1
        weights[name] = torch.tensor(name.endswith(("norm.weight", "scale")) + deviation * noise).float()
    return weights
