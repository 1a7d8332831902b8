import numpy as np
import torch

from fsar.train.data.episodes import EpisodePool, draw_episodes
from fsar.train.evaluation.scoring import Embedded, score_episodes
from fsar.train.machine import Machine
from tests.train.evaluation.test_evaluate import CPU, NearestMean


def test_predictions_are_kept_on_request_and_equal_a_plain_loop(monkeypatch):
    monkeypatch.setattr(Machine, "batch_bytes", 20_000)  # several batches of episodes
    pool = EpisodePool.of("test", [(f"class {row // 4}", f"{row:02}", row) for row in range(24)])
    means = np.random.default_rng(0).normal(size=(24, 3))
    embedding = {"mean": torch.from_numpy(means).float()}
    head, embedded = NearestMean.__new__(NearestMean), Embedded(pool, embedding, embedding, None)
    options = {"ways": 4, "shots": 2, "episodes": 30, "seed": 1}
    outcome = score_episodes(head, embedded, CPU, keep_predictions=True, **options)
    drawn = draw_episodes(pool, range(30), ways=4, shots=2, seed=1)
    np.testing.assert_array_equal(outcome.queries, drawn.query[..., 0])
    for episode, place in np.ndindex(30, 4):
        query, prototypes = means[drawn.query[episode, place, 0]], means[drawn.support[episode]].mean(1)
        odds = np.exp(-np.square(prototypes - query).sum(1))
        assert outcome.predicted[episode, place] == drawn.classes[episode, odds.argmax()]
        np.testing.assert_allclose(outcome.confidence[episode, place], odds.max() / odds.sum(), rtol=1e-4)
    without = score_episodes(head, embedded, CPU, **options)
    assert without.queries.size == without.predicted.size == without.confidence.size == 0
    np.testing.assert_array_equal(without.episodes, outcome.episodes)
