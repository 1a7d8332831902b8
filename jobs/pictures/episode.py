"""One query of one episode, followed through a head."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from matplotlib import colormaps
from torch import Tensor

from fsar.jobs.pictures.alignment import FrameAlignment, align
from fsar.jobs.pictures.attention import point_attention
from fsar.jobs.pictures.drawing import draw_weights
from fsar.jobs.pictures.frames import Frames
from fsar.pipeline.video.clip import Pixels
from fsar.train.data.episodes import EpisodePool, draw_episodes
from fsar.train.evaluation.scoring import embed
from fsar.train.model import Model

ATTENTION_COLOURS = "plasma"
_THUMBNAIL, _ATTENTION_SIDE = 176, 320


@dataclass(frozen=True, eq=False)
class ShownVideo:
    id: str
    label: str
    frames: Frames

    @property
    def thumbnails(self) -> list[Pixels]:
        return [] if self.frames.problem else list(self.frames.scaled(_THUMBNAIL))


@dataclass(frozen=True)
class Pairing:
    """The query against one support, in one of the head's comparisons."""

    similarity: list[list[float]]
    """Cosines, with a row for each of the query's tokens."""
    alignment: FrameAlignment


@dataclass(frozen=True)
class Level:
    """One of the head's comparisons, against the query's own class and against its strongest rival."""

    name: str
    pairings: list[Pairing]

    @property
    def span(self) -> tuple[float, float]:
        """The ends of its colour scale."""
        values = np.array([each.similarity for each in self.pairings])
        if values[0].size == 1:  # one token a video: its own range would make any gap look complete
            return min(float(values.min()), 0), 1
        return float(values.min()), float(values.max())


@dataclass(frozen=True)
class Attention:
    frames: list[Pixels]
    least: float
    most: float


@dataclass(frozen=True, kw_only=True)
class ShownEpisode:
    split: str
    query: ShownVideo
    supports: list[ShownVideo]
    """Of the query's own class, and of the other class that scored highest."""
    probabilities: dict[str, float]
    """By class, the highest first."""
    levels: list[Level]
    attention: Attention | None


@torch.no_grad()
def first_episode(
    model: Model, pool: EpisodePool, ways: int, frames_at: Callable[[int], Frames]
) -> ShownEpisode:
    """The first query of evaluation's first 1-shot episode. Only that episode's videos are read."""
    drawn = draw_episodes(pool, range(1), ways=ways, shots=1)
    chosen = [*drawn.support[0, :, 0], drawn.query[0, 0, 0]]
    listed = [(pool.classes[pool.labels[at]], pool.ids[at], int(pool.rows[at])) for at in chosen]
    small = EpisodePool.of(pool.split, listed)
    *supports, query = (small.ids.index(name) for _, name, _ in listed)
    head, videos = model.head, model.videos(small)
    embedded = embed(head, videos)
    prototypes = head.prototypes({name: x[supports][None, :, None] for name, x in embedded.support.items()})
    queries = {name: x[query][None, None] for name, x in embedded.query.items()}
    text = None if embedded.text is None else embedded.text[small.labels[supports]][None]
    probabilities = head.score(prototypes, queries, text)[0, 0].softmax(0)
    shown = [0, 1 + int(probabilities[1:].argmax())]

    levels = []
    for name, match in head.matches(prototypes, queries, text).items():
        pairings = [
            Pairing((1 - each).tolist(), align(each, match.metric)) for each in match.distances[0, 0, shown]
        ]
        levels.append(Level(name, pairings))
    own, rival, asked = (
        ShownVideo(listed[n][1], listed[n][0], frames_at(listed[n][2])) for n in (*shown, -1)
    )
    (features,) = videos.in_order(np.array([query]))
    del features["labels"]
    weights = point_attention(head, features)
    ranking = probabilities.argsort(descending=True, stable=True).tolist()
    return ShownEpisode(
        split=pool.split,
        query=asked,
        supports=[own, rival],
        probabilities={listed[n][0]: float(probabilities[n]) for n in ranking},
        levels=sorted(levels, key=lambda level: "level" not in level.name),
        attention=None if weights is None else _drawn(model, listed[-1][2], weights[0], asked.frames),
    )


def _drawn(model: Model, row: int, weights: Tensor, frames: Frames) -> Attention:
    """Attention (T, M) on the frames. A head that takes fewer points than are cached takes the first."""
    tracks, visible = (
        model.cache.read(model.layers["motion"], array, [row])[0, :, : weights.shape[1]]
        for array in ("tracks", "visible")
    )
    inside = weights.numpy()[(np.abs(tracks) <= 1).all(-1)]
    least, most = (float(inside.min()), float(inside.max())) if inside.size else (1.0, 1.0)
    scaled = ((weights.numpy() - least) / max(most - least, 1e-6)).clip(0, 1)
    colours = colormaps[ATTENTION_COLOURS](scaled, bytes=True)[..., :3]
    drawn = map(draw_weights, frames.scaled(_ATTENTION_SIDE), tracks, visible, scaled, colours)
    return Attention(list(drawn), least, most)
