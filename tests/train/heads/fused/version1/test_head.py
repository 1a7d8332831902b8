import math

import pytest
import torch
from torch import cosine_similarity

from fsar.errors import UsageError
from fsar.train.heads.fused.version1.head import PRIOR
from tests.train.heads.tiny import LABELS, VIDEOS, WAYS, WIDTH, build, episode, pick, train

CLIP_ALONE = dict.fromkeys(
    ("dino_cue", "change_cue", "variation_cue", "path_cue", "speed_cue", "mvfa", "fit_weights"), False
)


@torch.no_grad()
def scores(head, features, text, **shape):
    return episode(head, head.encode(features), text, **shape)


def unit(x):
    return x.float() / x.float().norm(dim=-1, keepdim=True)


def motion_classes(features):
    """Random looks. Four points go right, go down, or part, among six still ones; the camera shakes."""
    torch.manual_seed(1)
    headings = torch.tensor([[[1.0, 0], [1, 0]], [[0, 1], [0, 1]], [[-1, 0], [1, 0]]])[LABELS]
    moves = torch.cat([headings.repeat_interleave(2, 1), torch.zeros(VIDEOS, 6, 2)], 1)
    objects = torch.tensor([[-0.2, 0], [-0.2, 0.05], [0.2, 0], [0.2, 0.05]]) + 0.1 * torch.randn(VIDEOS, 1, 2)
    still = torch.cartesian_prod(torch.tensor([-0.8, 0, 0.8]), torch.tensor([-0.8, 0.8])).expand(VIDEOS, 6, 2)
    travel = (0.15 + 0.3 * torch.rand(VIDEOS, 1, 1, 1)) * torch.linspace(0, 1, 8)[:, None, None]
    tracks = torch.cat([objects, still], 1)[:, None] + travel * moves[:, None]
    return {
        "tracks": tracks + 0.03 * torch.randn(VIDEOS, 8, 1, 2),
        "visible": torch.ones_like(features["visible"]),
        "patches": torch.randn_like(features["patches"][:, :1]).repeat(1, 8, 1, 1, 1),
        "frames": torch.randn_like(features["frames"]),
    }


@torch.no_grad()
def evidence(head, features, cue):
    """One cue's (Q, N), at one shot."""
    head.weights.copy_(torch.tensor([name == cue for name in head.cues]))
    return scores(head, features, None, shots=1)


@pytest.mark.parametrize(("calibrate", "offset"), [(True, 0.2), (False, 0.2), (False, 0)])
def test_it_starts_as_centred_bi_mhm_plus_the_fit_to_the_centred_name(calibrate, offset):
    settings = CLIP_ALONE | {"gate_names": False, "offset_names": bool(offset)}
    head, features, text = build("fused-1", calibrate=calibrate, **settings)
    frames = unit(features["frames"])
    mean = frames.mean((0, 1)) if calibrate else frames[: 2 * WAYS].mean((0, 1))
    query, prototype = frames[-1] - mean, (frames[1] + frames[4]) / 2 - mean
    d = 1 - cosine_similarity(query[:, None], prototype[None], dim=-1)
    distance = (d.min(0).values.sum() + d.min(1).values.sum()) / 16
    names, looks = unit(unit(text).mean(1)), unit(frames.mean(1))
    asked, own = (x - looks[: 2 * WAYS].mean(0) for x in (looks[-1], (looks[1] + looks[4]) / 2))
    fit = (asked - offset * own) @ unit(names[1] - names.mean(0))
    supports = looks[: 2 * WAYS].view(2, WAYS, WIDTH)
    sureness = (1 + supports.var(0, correction=0).sum(1).mean() / supports.mean(0).var(0).sum()) ** (1 / 3)
    varied = min(looks[: 2 * WAYS].var(0, correction=0).sum() * 1.5 / 0.2, 1)
    expected = PRIOR["names"] * fit / sureness - PRIOR["clip"] * sureness * varied * math.log(distance + 0.02)
    assert scores(head, features, text)[-1, 1].item() == pytest.approx(expected.item(), abs=1e-4)


def test_variation_is_centred_and_counts_less_where_the_supports_look_alike():
    head, features, _ = build("fused-1", calibrate=False, text=False)
    bands = head.encode(features)["variation"][:, 0]
    bands = bands - bands[:WAYS].mean(0)
    d = 1 - cosine_similarity(bands[WAYS:, None], bands[None, :WAYS], dim=-1)
    varied = unit(unit(features["frames"][:WAYS]).mean(1)).var(0).sum() / 0.2
    assert varied < 0.9
    torch.testing.assert_close(evidence(head, features, "variation"), -varied * (d + 0.02).log())


@pytest.mark.parametrize("calibrate", [True, False])
def test_a_still_query_is_not_drawn_to_a_still_support(calibrate):
    head, features, _ = build("fused-1", calibrate=calibrate, text=False)
    for values in features.values():
        values[[0, -1]] = values[[0, -1], :1]
    still = evidence(head, features, "variation")[-1]
    torch.testing.assert_close(still, still[:1].expand(WAYS), atol=1e-3, rtol=0)


def test_the_corrections_start_at_zero():
    head, features, text = build("fused-1")
    bare, _, _ = build("fused-1", trajectory=False, psti=False)
    torch.testing.assert_close(scores(head, features, text), scores(bare, features, text))


def test_the_second_step_reaches_the_transformer_motion_and_velocity_heads():
    head, features, text = build("fused-1")
    reached = train(head, features, text, steps=2)
    for part in (
        "transformer.blocks.0.space",
        "transformer.blocks.0.time",
        "intra",
        "inter",
        "psti.blocks.2",
    ):
        assert any(part in name for name in reached), part


@pytest.mark.parametrize("spread", [0, 0.1])
def test_names_that_hardly_differ_change_nothing_even_after_training(spread):
    head, features, text = build("fused-1")
    train(head, features, text, steps=5)
    alike = [1 + spread * torch.randn(WAYS, 3, WIDTH), spread * text.float() - 1]  # the second even fits
    assert torch.equal(*(scores(head, features, names) for names in alike))

    without, _, _ = build("fused-1", text=False, calibrate=False)
    state = {name: value for name, value in head.state_dict().items() if name in without.state_dict()}
    without.load_state_dict(state | {"weights": head.weights[:-1]})
    torch.testing.assert_close(scores(head, features, alike[0]), scores(without, features, None))


def test_names_that_do_not_fit_the_supports_are_ignored():
    head, features, text = build("fused-1", calibrate=False)
    without, _, _ = build("fused-1", calibrate=False, text=False)
    torch.testing.assert_close(scores(head, features, text.roll(1, 0)), scores(without, features, None))
    assert not torch.allclose(scores(head, features, text), scores(without, features, None))


def test_with_no_run_it_tells_classes_that_differ_only_in_motion():
    head, features, _ = build("fused-1", calibrate=False, text=False)
    guesses = scores(head, motion_classes(features), None, shots=1).argmax(1)
    assert guesses.tolist() == LABELS[WAYS:].tolist()


def test_calibration_favours_the_cue_that_tells_the_training_classes_apart():
    head, features, _ = build("fused-1", calibrate=False, text=False)
    head.calibrate([motion_classes(features) | {"labels": LABELS}], None)
    gain = {cue: weight / PRIOR[cue] for cue, weight in zip(head.cues, head.weights.tolist(), strict=True)}
    assert 1.1 * max(gain["clip"], gain["dino"], 1) < gain["path"]


def test_calibration_keeps_the_prior_where_no_episode_can_be_drawn():
    head, features, text = build("fused-1", calibrate=False)
    head.calibrate([pick(features | {"labels": LABELS}, slice(WAYS + 1))], lambda _: text)
    assert head.weights.tolist() == list(PRIOR.values())


@pytest.mark.parametrize("shots", [(1,), (1, 1), (1, 3), (2, 1, 4)])
@torch.no_grad()
def test_classes_may_have_any_numbers_of_supports(shots):
    head, features, text = build("fused-1", calibrate=False)
    encoded = head.encode(features)
    support = head.as_support(encoded, text[LABELS])
    each = [
        head.prototypes(pick(support, (n + WAYS * torch.arange(k))[None, None])) for n, k in enumerate(shots)
    ]
    prototypes = {name: torch.cat([one[name] for one in each], 1) for name in support}
    query = pick(head.as_query(encoded), torch.arange(len(shots))[None])
    logits = head.score(prototypes, query, text[None, : len(shots)])[0]
    assert logits.isfinite().all()
    assert logits.argmax(1).tolist() == list(range(len(shots)))


def test_still_clips_give_gradients_of_ordinary_size():
    head, features, text = build("fused-1")
    features["tracks"][:WAYS] = features["tracks"][:WAYS, :1]
    episode(head, head.encode(features), text, shots=1).log_softmax(1).mean().backward()
    assert max(p.grad.abs().max() for p in head.corrections.parameters()) < 100


@torch.no_grad()
def test_its_matches_add_up_to_its_score():
    head, features, _ = build("fused-1", calibrate=False, text=False, weigh_looks=False, levels=(1, 3))
    videos = pick(head.as_query(head.encode(features)), None)
    matches = head.matches(videos, videos)
    assert list(matches) == [
        "clip level1",
        "clip level3",
        "dino",
        "change",
        "variation",
        "path level1",
        "path level3",
        "speed",
    ]
    total = sum(PRIOR[name.split()[0]] * match.distance() for name, match in matches.items())
    torch.testing.assert_close(head.score(videos, videos, None), -total, atol=1e-3, rtol=0)


def test_something_must_be_left_to_correct():
    with pytest.raises(UsageError, match="path_cue"):
        build("fused-1", clip_cue=False, path_cue=False)
