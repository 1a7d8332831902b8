"""The episode on the page is evaluation's, and the attention is the transformer's."""

import numpy as np
import pytest
import torch

from fsar.jobs.pictures.attention import point_attention
from fsar.jobs.pictures.episode import first_episode
from fsar.jobs.pictures.frames import frames_of
from fsar.jobs.pictures.mistakes import EPISODES, confident_mistakes
from fsar.train.data.episodes import draw_episodes
from fsar.train.data.loader import pool_of
from fsar.train.evaluation.scoring import embed, episode_logits
from fsar.train.fit.training import TrainingJob
from tests.factories.caches import make_cache


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return make_cache(tmp_path_factory.mktemp("episode"), clips=3, noise=2)


def untrained(cache, **settings):
    model = TrainingJob(cache, {"device": "cpu", "precision": "float32", **settings}).model()
    model.head.eval()
    return model, pool_of(cache, "test", model.layers.values())


def follow(model, pool):
    return first_episode(model, pool, 5, lambda row: frames_of(model.cache, row, "motion"))


@pytest.mark.parametrize("method", ["fused", "clip-fsar", "clip-zero-shot"])
def test_probabilities_are_those_of_evaluation(cache, method):
    model, pool = untrained(cache, method=method)
    drawn = draw_episodes(pool, range(1), ways=5, shots=1)
    indices = (torch.tensor(each) for each in (drawn.classes, drawn.support, drawn.query[..., 0]))
    logits = episode_logits(model.head, embed(model.head, model.videos(pool)), *indices, model.machine)
    expected = dict(
        zip(np.take(pool.classes, drawn.classes[0]), logits[0, 0].softmax(0).tolist(), strict=True)
    )
    episode = follow(model, pool)
    assert episode.probabilities == pytest.approx(expected, abs=1e-4)
    assert episode.query.id == pool.ids[drawn.query[0, 0, 0]]
    del expected[episode.query.label]
    assert [each.label for each in episode.supports] == [episode.query.label, max(expected, key=expected.get)]


def test_mistakes_are_the_most_confident_of_evaluation_and_of_distinct_videos(cache):
    model, pool = untrained(cache, method="clip-freeze")
    drawn = draw_episodes(pool, range(EPISODES), ways=5, shots=1)
    indices = (torch.tensor(each) for each in (drawn.classes, drawn.support, drawn.query[..., 0]))
    logits = episode_logits(model.head, embed(model.head, model.videos(pool)), *indices, model.machine)
    worst = {}
    for episode, truth in np.ndindex(EPISODES, 5):
        probability, guess = (each.item() for each in logits[episode, truth].softmax(0).max(0))
        if guess != truth:
            video, names = (
                pool.ids[drawn.query[episode, truth, 0]],
                np.take(pool.classes, drawn.classes[episode]),
            )
            worst[video] = max(worst.get(video, ()), (probability, video, names[truth], names[guess]))
    expected = sorted(worst.values(), reverse=True)[:6]
    found = confident_mistakes(model, pool, 5, lambda row: frames_of(cache, row, "motion"))
    assert len(worst) > 6
    assert [(each.video.id, each.video.label, each.answer) for each in found] == [e[1:] for e in expected]
    assert [each.probability for each in found] == pytest.approx([e[0] for e in expected], abs=1e-5)


def test_similarities_are_cosines_of_the_named_videos(cache):
    episode = follow(*untrained(cache, method="clip-freeze"))
    rows = [cache.ids.index(video.id) for video in (episode.query, *episode.supports)]
    frames = cache.read("clip", "frames", rows).astype(float)
    query, *supports = frames / np.linalg.norm(frames, axis=-1, keepdims=True)
    for alignment, support in zip(episode.matches[0].alignments, supports, strict=True):
        np.testing.assert_allclose(alignment.similarity, query @ support.T, atol=1e-5)


@pytest.mark.parametrize(("block", "first"), [("released", 1), ("prose", 0)])
@torch.no_grad()
def test_attention_equals_torchs_own_in_the_last_block(cache, block, first):
    model, pool = untrained(cache, method="trokens", block=block, depth=2, heads=2, points=6)
    (features,) = model.videos(pool).in_order(np.array([0]))
    space, inputs = model.head.encoder.transformer.blocks[1].space, []
    with space.norm.register_forward_hook(lambda _, __, out: inputs.append(out[0])):
        model.head.encode(features)
    reference = torch.nn.MultiheadAttention(16, 2, batch_first=True)
    reference.in_proj_weight, reference.in_proj_bias = space.qkv.weight, space.qkv.bias
    hidden = torch.nn.functional.pad(torch.arange(8)[:, None] < features["seed_frame"], (first, 0))
    received = reference(*inputs * 3, key_padding_mask=hidden)[1][:, first:, first:].sum(1)
    expected = 6 * received / received.sum(1, keepdim=True)
    torch.testing.assert_close(point_attention(model.head, features)[0], expected)
    assert len(follow(model, pool).attention.frames) == 8
    seeded_later = features | {"seed_frame": features["seed_frame"] + 1}
    assert point_attention(model.head, seeded_later).isfinite().all()
