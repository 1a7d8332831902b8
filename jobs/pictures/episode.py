"""Follow one query of one episode through a head: its similarities, its probabilities and its attention."""

from dataclasses import dataclass

import numpy as np
import torch
from matplotlib import colormaps
from torch import Tensor

from fsar.jobs.pictures.alignment import FrameAlignment, align
from fsar.jobs.pictures.attention import point_attention
from fsar.jobs.pictures.drawing import draw_weights
from fsar.jobs.pictures.frames import FrameReader, Frames, ShownVideo, shown_video
from fsar.pipeline.video.clip import Pixels
from fsar.train.data.episodes import EpisodePool, draw_episodes
from fsar.train.evaluation.scoring import embed
from fsar.train.model import Model

ATTENTION_COLOURS = "plasma"
_THUMBNAILS = 16
_ATTENTION_FRAMES, _ATTENTION_SIDE = 8, 320


@dataclass(frozen=True)
class ShownMatch:
    """One of the head's matches: the query against its own class, and against its strongest rival."""

    name: str
    metric_name: str | None
    alignments: list[FrameAlignment]

    @property
    def colour_range(self) -> tuple[float, float]:
        values = np.array([each.similarity for each in self.alignments])
        if values[0].size == 1:  # on the range of only two values, any difference would look large
            return min(float(values.min()), 0), 1
        return float(values.min()), float(values.max())


@dataclass(frozen=True)
class Attention:
    frames: dict[int, Pixels]
    """By the frame's index."""
    low: float
    high: float


@dataclass(frozen=True, kw_only=True)
class ShownEpisode:
    split: str
    query: ShownVideo
    supports: list[ShownVideo]
    """One of the query's own class, and one of the other class that scored highest."""
    probabilities: dict[str, float]
    """By class, the highest first."""
    matches: list[ShownMatch]
    attention: Attention | None


@torch.no_grad()
def first_episode(model: Model, pool: EpisodePool, ways: int, read_frames: FrameReader) -> ShownEpisode:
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

    matches = []
    for name, match in head.matches(prototypes, queries, text).items():
        alignments = [align(each, match.metric_name) for each in match.distances[0, 0, shown].float().numpy()]
        matches.append(ShownMatch(name, match.metric_name, alignments))
    (features,) = videos.in_order(np.array([query]))
    del features["labels"]
    weights, row = point_attention(head, features), int(small.rows[query])
    ranking = probabilities.argsort(descending=True, stable=True).tolist()
    return ShownEpisode(
        split=pool.split,
        query=shown_video(small, query, read_frames, _THUMBNAILS),
        supports=[shown_video(small, supports[n], read_frames, _THUMBNAILS) for n in shown],
        probabilities={listed[n][0]: float(probabilities[n]) for n in ranking},
        matches=matches,
        attention=None if weights is None else _draw_attention(model, row, weights[0], read_frames(row)),
    )


def _draw_attention(model: Model, row: int, weights: Tensor, frames: Frames) -> Attention:
    """Draw `weights` (T, M) on the frames. A head that uses fewer points than are cached uses the first."""
    tracks, visible = (
        model.cache.read(model.layers["motion"], array, [row])[0, :, : weights.shape[1]]
        for array in ("tracks", "visible")
    )
    inside = weights.numpy()[(np.abs(tracks) <= 1).all(-1)]
    low, high = (float(inside.min()), float(inside.max())) if inside.size else (1.0, 1.0)
    scaled = ((weights.numpy() - low) / max(high - low, 1e-6)).clip(0, 1)
    colours = colormaps[ATTENTION_COLOURS](scaled, bytes=True)[..., :3]
    drawn = {
        t: draw_weights(frame, tracks[t], visible[t], scaled[t], colours[t])
        for t, frame in frames.resized(_ATTENTION_SIDE, _ATTENTION_FRAMES).items()
    }
    return Attention(drawn, low, high)
