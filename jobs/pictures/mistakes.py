"""The videos that a head gets wrong with the highest probability."""

from dataclasses import dataclass

import numpy as np

from fsar.jobs.pictures.frames import FrameReader, ShownVideo, shown_video
from fsar.progress import Reporter
from fsar.train.data.episodes import EpisodePool
from fsar.train.evaluation.scoring import embed, score_episodes
from fsar.train.model import Model

EPISODES, MAX_MISTAKES, _THUMBNAILS = 1_000, 6, 4


@dataclass(frozen=True)
class Mistake:
    video: ShownVideo
    answer: str
    probability: float


def confident_mistakes(model: Model, pool: EpisodePool, ways: int, read_frames: FrameReader) -> list[Mistake]:
    """The most confident wrong answers in evaluation's first 1-shot episodes, at most one for each video."""
    with model.machine.session(), Reporter(True).task("Finding mistakes", len(pool), "videos") as advance:
        embedded = embed(model.head, model.videos(pool), advance)
        outcome = score_episodes(
            model.head,
            embedded,
            model.machine,
            ways=ways,
            shots=1,
            episodes=EPISODES,
            seed=0,
            keep_predictions=True,
        )
    wrong = outcome.predicted != pool.labels[outcome.queries]
    queries, predicted, confidence = (
        outcome.queries[wrong],
        outcome.predicted[wrong],
        outcome.confidence[wrong],
    )
    worst_of_video: dict[int, int] = {}
    for index in np.argsort(-confidence, kind="stable"):
        worst_of_video.setdefault(queries[index], index)
    return [
        Mistake(
            shown_video(pool, query, read_frames, _THUMBNAILS),
            pool.classes[predicted[i]],
            float(confidence[i]),
        )
        for query, i in list(worst_of_video.items())[:MAX_MISTAKES]
    ]
