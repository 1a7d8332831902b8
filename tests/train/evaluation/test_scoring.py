import numpy as np
import pytest
import torch

from fsar.cores import use_threads
from fsar.pipeline.threads import thread_counts_borrowed
from fsar.train.data.episodes import EpisodePool, draw_episodes
from fsar.train.evaluation.scoring import Embedded, embed_batch, score_episodes
from fsar.train.machine import Machine
from tests.train.evaluation.test_evaluate import CPU, NearestMean
from tests.train.heads.tiny import LABELS, WAYS, build, pick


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


@pytest.mark.parametrize("method", ["fused", "dino-freeze"])
@torch.no_grad()
def test_the_number_of_cores_changes_no_answer(monkeypatch, method):
    monkeypatch.setattr(Machine, "batch_bytes", 100_000)
    head, features, text = build(method)
    order = LABELS.argsort(stable=True)
    pool = EpisodePool.of("test", [(f"class {LABELS[row]}", f"{row:02}", row) for row in order.tolist()])
    support, query = embed_batch(
        head, CPU, pick(features, order), None if text is None else text[LABELS[order]]
    )
    options = {"ways": WAYS, "shots": 1, "episodes": 101, "seed": 0, "keep_predictions": True}
    outcomes = []
    for cores in 1, 3:
        with thread_counts_borrowed():
            use_threads(cores)
            outcomes.append(score_episodes(head, Embedded(pool, support, query, text), CPU, **options))
    for name in "queries", "predicted", "confidence", "episodes":
        np.testing.assert_allclose(*(getattr(each, name) for each in outcomes), rtol=1e-4)
