"""The properties of the default classifier. tests/train/heads/test_methods.py has those of every head."""

import pytest
import torch
from torch.nn.functional import one_hot

from fsar.train.heads.fused import head as fused
from fsar.train.heads.fused.cues import flow_cues, mirror
from tests.train.heads.tiny import LABELS, VIDEOS, WAYS, WIDTH, build, episode, loss_of, pick, train


def videos(labels, *, looks=0.0, gaits=0.0, seed=0):
    """Features in which the classes differ by `looks` in appearance and by `gaits` in dense motion."""
    torch.manual_seed(seed)
    count, ways = len(labels), int(labels.max()) + 1
    look = looks * torch.randn(ways, 1, WIDTH)[labels] + torch.randn(count, 1, WIDTH)
    gait = gaits * (torch.rand(ways, 1, 4, 4, 4, 8) ** 8)[labels] + torch.rand(count, 1, 4, 4, 4, 8) ** 8
    return {
        "patches": 3 + look[:, :, None, None] + torch.randn(count, 8, 4, 4, WIDTH),
        "frames": 3 + look + 0.1 * torch.randn(count, 8, WIDTH),
        "tracks": torch.rand(count, 1, 10, 2).expand(-1, 8, -1, -1),
        "visible": torch.ones(count, 8, 10, dtype=torch.bool),
        "flow": 0.01 * gait * (1 + torch.rand(count, 6, 1, 1, 1, 1)),
    }


def untrained(**settings):
    return build("fused", calibrate=False, text=False, **settings)[0]


@torch.no_grad()
def scores(head, features, text=None, **shape):
    return episode(head, head.encode(features), text, **shape)


def accuracy(head, features, labels, shots, ways=WAYS):
    guesses = scores(head, features, shots=shots, ways=ways).argmax(1)
    return float((guesses == labels[shots * ways :]).float().mean())


@pytest.mark.parametrize("differences", [{"looks": 3.0}, {"gaits": 10.0}], ids=str)
def test_with_no_run_it_tells_classes_by_either_looks_or_motion(differences):
    labels = torch.arange(60) % WAYS
    assert accuracy(untrained(), videos(labels, **differences), labels, shots=3) > 0.9


def test_more_supports_help():
    labels = torch.arange(360) % WAYS
    features, head = videos(labels, looks=0.4), untrained()
    one, five, twenty = (accuracy(head, features, labels, shots) for shots in (1, 5, 20))
    assert one < five < twenty


def test_a_query_that_faces_the_other_way_is_recognised():
    labels = torch.arange(33) % WAYS
    features = videos(labels, gaits=10.0)
    features["flow"][WAYS:] = mirror(features["flow"][WAYS:])
    assert accuracy(untrained(path_cue=False), features, labels, shots=1) > 0.9
    assert accuracy(untrained(path_cue=False, mirror=False), features, labels, shots=1) < 0.7


def test_classes_that_differ_only_in_direction_are_told_apart():
    labels = torch.arange(40) % 2
    features = videos(torch.zeros_like(labels), gaits=10.0)
    features["flow"][1::2] = mirror(features["flow"][1::2])
    assert accuracy(untrained(path_cue=False), features, labels, shots=4, ways=2) > 0.9


@pytest.mark.parametrize(
    "move", [lambda places: 0.05 * places, lambda places: torch.tensor([0, 0.05])], ids=["zoom", "tilt"]
)
def test_the_speed_cue_tells_how_the_camera_moves(move):
    labels = torch.arange(40) % 2
    features = videos(torch.zeros_like(labels))
    places, times = features["tracks"] - 0.5, (2 * labels - 1)[:, None] * torch.arange(8)
    features["tracks"] = places + times[..., None, None] * move(places)
    head = untrained(**{f"{cue}_cue": False for cue in ("clip", "dino", "change", "path", "gait")})
    assert accuracy(head, features, labels, shots=1, ways=2) == 1


def test_the_padding_of_a_short_clip_changes_no_cue():
    flow = videos(LABELS)["flow"]
    padded = torch.cat([flow, torch.zeros_like(flow)], 1)
    torch.testing.assert_close(flow_cues(padded), flow_cues(flow), atol=1e-3, rtol=0)


def test_the_scale_of_an_encoder_changes_nothing():
    features, head = videos(LABELS, looks=1.0), untrained()
    scaled = features | {"patches": 40 * features["patches"], "frames": features["frames"] / 40}
    torch.testing.assert_close(scores(head, scaled), scores(head, features), atol=1e-2, rtol=0)


@torch.no_grad()
def unequal_scores(head, features, labels, shots):
    """The first `shots[n]` videos of class n support the last 90 videos, padded as `predict` pads them."""
    encoded = head.encode(features)
    rows = torch.stack([(labels == n).nonzero()[: max(shots), 0] for n in range(WAYS)])
    prototypes = head.prototypes(pick(head.as_support(encoded, None), rows[None]))
    prototypes["present"] = (torch.arange(max(shots)) < torch.tensor(shots)[:, None]).float()[None]
    return head.score(prototypes, pick(pick(head.as_query(encoded), slice(-90, None)), None), None)[0]


def test_a_class_with_one_support_is_not_drowned_by_classes_with_many():
    labels = torch.arange(150) % WAYS
    guesses = unequal_scores(untrained(), videos(labels, looks=2.0), labels, (1, 12, 12)).argmax(1)
    recalls = (one_hot(guesses, WAYS) * one_hot(labels[-90:])).sum(0) / 30
    assert recalls.min() > 0.8


def test_supports_past_the_limit_are_averaged_and_still_count(monkeypatch):
    labels = torch.arange(240) % WAYS
    features, head = videos(labels, looks=0.4), untrained()
    few = accuracy(head, pick(features, [*range(4 * WAYS), *range(90, 240)]), labels[:162], shots=4)
    monkeypatch.setattr(fused, "MAX_SUPPORTS", 4)
    assert accuracy(head, features, labels, shots=30) > few


@pytest.mark.parametrize("in_run", [False, True])
@torch.no_grad()
def test_the_table_of_a_pool_gives_the_scores_of_its_episodes(in_run):
    head, features, text = build("fused", calibrate=in_run)
    if in_run:
        train(head, features, text)
    encoded = head.encode(features)
    score = head.pool_scorer(head.as_support(encoded, text[LABELS]), head.as_query(encoded), text)
    supports, queries = torch.arange(2 * WAYS).view(2, WAYS).T, torch.arange(2 * WAYS, VIDEOS)
    looked_up = score(torch.arange(WAYS)[None], supports[None], queries[None])[0]
    torch.testing.assert_close(looked_up, episode(head, encoded, text), atol=1e-3, rtol=0)


def test_a_training_episode_with_many_supports_reads_no_value_back(monkeypatch):
    monkeypatch.setattr(fused, "MAX_SUPPORTS", 4)
    head, features, text = build("fused")
    features = {name: values.to("meta") for name, values in features.items()}
    assert loss_of(head.to("meta").train(), features, text.to("meta")).is_meta


def test_names_that_hardly_differ_change_little():
    head, features, text = build("fused", calibrate=False)
    alike = text[:1] + 0.01 * torch.randn(WAYS, 1, WIDTH)
    named, unnamed = (
        scores(*given).softmax(1) for given in ((head, features, alike), (untrained(), features))
    )
    assert (named - unnamed).abs().max() < 0.1


def test_identical_videos_give_finite_gradients():
    head, features, text = build("fused")
    train(head, pick(features, [0] * VIDEOS), text)
    assert all(parameter.isfinite().all() for parameter in head.parameters())


@torch.no_grad()
def test_without_a_run_the_learned_cue_is_left_out_and_the_scores_stay():
    head, features, text = build("fused", calibrate=False)
    with_cue = episode(head.train(), head.encode(features), text)
    encoded = head.eval().encode(features)
    assert "tokens" not in encoded
    torch.testing.assert_close(episode(head, encoded, text), with_cue)
