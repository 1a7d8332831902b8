"""Each published method against its own definition."""

import pytest
import torch
from torch import cosine_similarity

from fsar.train.heads import METHODS
from fsar.train.heads.base import Inputs
from fsar.train.parts.matching import otam
from tests.train.heads.tiny import LABELS, WAYS, build, episode


def distances(a, b, epsilon=0):
    return 1 - a @ b.T / (torch.outer(a.norm(dim=1), b.norm(dim=1)) + epsilon)


def hausdorff(a, b, epsilon=0):
    d = distances(a, b, epsilon).tolist()
    return sum(map(min, d)) + sum(map(min, zip(*d, strict=True)))


def last_query_against_class_one(head, features, text):
    """Class 1 has the supports 1 and 4."""
    return episode(head, head.encode(features), text)[-1, 1].item()


def millions(method, **settings):
    cls = METHODS[method]
    shapes = {"patches": (8, 16, 16, 768), "tracks": (8, 256, 2), "visible": (8, 256)}
    with torch.device("meta"):
        head = cls(cls.Settings(**settings), Inputs(shapes=shapes, layers={}, train_classes=64))
    return sum(parameter.numel() for parameter in head.parameters()) / 1e6


def test_trokens_has_the_released_models_size():
    assert 17.0 <= millions("trokens") <= 17.5
    assert millions("trokens") - millions("trokens", intra=False) == pytest.approx(2.46, abs=0.01)
    assert millions("trokens") - millions("trokens", inter=False) == pytest.approx(3.94, abs=0.01)
    assert millions("tats", depth=2) - millions("tats") == pytest.approx(10.04, abs=0.01)
    assert millions("tats") == millions("trokens", intra=False, inter=False)


def test_only_tats_insists_on_grid_points():
    needs = {name: cls.requires(cls.Settings()) for name, cls in METHODS.items()}
    assert {name: need for name, need in needs.items() if need} == {"tats": {"motion": {"sampling": "grid"}}}


def test_trokens_matches_rectified_means_over_points(monkeypatch):
    monkeypatch.setattr("fsar.train.parts.trajectory.CPU_BATCH", 5 * 8 * 10 * 16)  # five videos a pass
    head, features, _ = build("trokens")
    frames = head.encoder(features)[0].relu().mean(2)
    expected = -hausdorff(frames[-1], (frames[1] + frames[4]) / 2, 0.01)
    assert last_query_against_class_one(head, features, None) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("block", ["released", "prose"])
def test_a_point_changes_no_other_token_before_it_is_seeded(block):
    head, features, _ = build("trokens", block=block, intra=False, inter=False)
    seeded = torch.arange(8)[:, None] >= features["seed_frame"][:, None]
    moved = features | {"tracks": features["tracks"].where(seeded[..., None], -features["tracks"])}
    before, after = (head.encoder(each)[0] for each in (features, moved))
    torch.testing.assert_close(after[seeded], before[seeded])
    assert after.isfinite().all()
    assert not torch.allclose(after[~seeded], before[~seeded])


@pytest.mark.parametrize("block", ["released", "prose"])
def test_motion_alone_starts_blind_to_where_the_points_lie(block):
    def change_when_spread(**settings):
        head, features, _ = build("trokens", appearance=False, block=block, width=16, **settings)
        assert "patches" not in features
        spread = features | {"tracks": features["tracks"] + features["tracks"][:, :1]}
        return (head.encode(spread)["frames"] - head.encode(features)["frames"]).abs().max()

    assert change_when_spread() < 1e-3
    assert change_when_spread(motion_init="authors") > 0.05
    assert change_when_spread(intra=False) > 0.01


def test_trokens_class_loss_is_smoothed():
    head, features, _ = build("trokens")
    encoded = head.encode(features)
    log_p = head.classifier(encoded["token"]).log_softmax(-1)
    target = 0.9 * torch.eye(WAYS)[LABELS] + 0.1 / WAYS
    torch.testing.assert_close(head.auxiliary_loss(encoded, LABELS, None), -(target * log_p).sum(1).mean())


def test_dino_freeze_matches_mean_patches():
    head, features, _ = build("dino-freeze")
    frames = features["patches"].float().mean((2, 3))
    expected = -hausdorff(frames[-1], (frames[1] + frames[4]) / 2)
    assert last_query_against_class_one(head, features, None) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("method", "settings", "alpha"),
    [
        ("clip-freeze", {}, {8: 1}),
        ("mvp-shot", {"psti": False, "mvfa": False}, {8: 1}),
        ("mvp-shot", {"psti": False, "levels": (2, 3), "alpha": (9, 2, 3)}, {4: 2, 2: 3}),
    ],
)
def test_frozen_frames_are_matched_by_otam_at_each_level(method, settings, alpha):
    head, features, text = build(method, **settings)
    expected = 0
    for tokens, weight in alpha.items():
        x = features["frames"].float().unflatten(1, (tokens, -1)).mean(2)
        expected -= weight * otam(distances(x[-1], (x[1] + x[4]) / 2), 0.5).item()
    assert not head.uses_class_names
    assert last_query_against_class_one(head, features, text) == pytest.approx(expected, abs=1e-4)


def test_zero_shot_compares_the_query_with_the_first_prompt():
    head, features, text = build("clip-zero-shot")
    frames = features["frames"][-1].float()
    expected = 100 * cosine_similarity((frames / frames.norm(dim=1, keepdim=True)).mean(0), text[1, 0], dim=0)
    assert last_query_against_class_one(head, features, text) == pytest.approx(expected.item(), abs=0.05)


@pytest.mark.parametrize("merge", ["before", "after"])
def test_clip_fsar_gives_text_to_supports_only(merge):
    head, features, text = build("clip-fsar", merge=merge)

    def layer(x):
        x = x + head.attention(x)
        return (x + head.feed_forward(x))[:8]

    frames = features["frames"].float()
    a, b = (torch.cat([frames[row], text[1, :1]]) for row in (1, 4))
    prototype = layer((a + b) / 2) if merge == "before" else (layer(a) + layer(b)) / 2
    expected = -otam(distances(layer(frames[-1]), prototype, 0.01), 0.5).item()
    assert last_query_against_class_one(head, features, text) == pytest.approx(expected, abs=1e-4)


def test_clip_fsars_name_loss():
    head, features, text = build("clip-fsar", tune_clip=True, text_loss=3)
    encoded = head.encode(features)
    log_p = (1 - distances(encoded["frames"].mean(1), text[:, 0].float(), 0.01)).log_softmax(-1)
    expected = -3 * log_p[range(len(LABELS)), LABELS].mean()
    torch.testing.assert_close(head.auxiliary_loss(encoded, LABELS, text), expected, atol=1e-3, rtol=0)


def test_video_freeze_matches_the_mean_token_of_each_time_step():
    head, features, _ = build("video-freeze")
    expected = features["video/tokens"].double().flatten(2, 3).sum(2) / 16
    assert list(features) == ["video/tokens"]
    torch.testing.assert_close(head.encode(features)["frames"], expected.float())
