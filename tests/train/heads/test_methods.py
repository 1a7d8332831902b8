"""What holds for every method and every setting."""

import copy
import dataclasses
import json
from functools import cache
from pathlib import Path

import pytest
import safetensors.torch
import torch

from fsar.errors import UsageError
from fsar.train.heads import METHODS
from fsar.train.heads.fused.cues import mirror
from tests.train.heads.tiny import HEADS, VIDEOS, WAYS, build, episode, loss_of, pick, random_features, train

OTHER_VALUES = {
    "block": ["prose"],
    "depth": [2],
    "width": [32],
    "heads": [4],
    "descriptor": ["displacement"],
    "bins": [8],
    "delta": [2],
    "levels": [(3,), (1, 3)],
    "alpha": [(1.0, 0.5, 0.25)],
    "interaction": ["multi-modal", "single-modal"],
    "metric": ["otam", "bi-mhm"],
    "smoothing": [0.1],
    "dropout": [0.0],
    "merge": ["after"],
    "text_loss": [3.0],
    "correction_gain": [4.0],
    "version": [],
    "motion_init": ["zero"],
    "points": [],  # the trainer cuts the arrays
}
ONLY_WITH = {"text_loss": {"tune_clip": True}, "smoothing": {"metric": "otam"}}
CHANGES = [
    (method, field.name, value)
    for method, cls in HEADS.items()
    for field in dataclasses.fields(cls.Settings)
    for value in ([not field.default] if field.type is bool else OTHER_VALUES[field.name])
    if value != field.default
]
every_method = pytest.mark.parametrize("method", HEADS)


@cache
def trained(method, **settings):
    head, features, text = build(method, **settings)
    return head, features, text, train(head, features, text)


@torch.no_grad()
def scores(head, features, text, **shape):
    return episode(head, head.encode(features), text, **shape)


@pytest.mark.parametrize(("method", "name", "value"), CHANGES, ids=str)
def test_every_setting_trains_scores_and_matters(method, name, value):
    base = ONLY_WITH.get(name, {})
    head, features, text, _ = trained(method, **base, **{name: value})
    if name == "gate_names":  # it matters where the names are wrong
        text = text.roll(1, 0)
        assert not torch.equal(scores(head, features, text), scores(trained(method)[0], features, text))
        return
    if name == "mirror":  # it matters where videos face the other way
        features = features | {"flow": torch.cat([features["flow"][:WAYS], mirror(features["flow"][:-WAYS])])}
        assert not torch.equal(scores(head, features, text), scores(trained(method)[0], features, text))
        return
    changed = scores(head, features, text)
    assert changed.shape == (VIDEOS - 2 * WAYS, WAYS)
    assert changed.isfinite().all()
    assert not torch.equal(changed, scores(*trained(method, **base)[:3]))


@every_method
def test_gradients_reach_every_parameter(method):
    head, _, _, reached = trained(method)
    assert reached == {name for name, _ in head.named_parameters()}
    assert bool(reached) == head.trainable


@every_method
@pytest.mark.parametrize("calibrated", [True, False])
def test_a_score_does_not_depend_on_the_other_queries(method, calibrated):
    head, features, text = trained(method)[:3] if calibrated else build(method, calibrate=False)
    alone = scores(head, pick(features, [*range(2 * WAYS), VIDEOS - 1]), text)
    torch.testing.assert_close(alone[0], scores(head, features, text)[-1], atol=1e-4, rtol=1e-4)


@every_method
def test_reordering_the_classes_reorders_the_scores(method):
    head, features, text, _ = trained(method)
    order = [2, 0, 1]
    moved = pick(features, [*order, *(WAYS + n for n in order), *range(2 * WAYS, VIDEOS)])
    got = scores(head, moved, None if text is None else text[order])
    torch.testing.assert_close(got, scores(head, features, text)[:, order], atol=1e-4, rtol=1e-4)


@every_method
@pytest.mark.parametrize("calibrated", [True, False])
@torch.no_grad()
def test_episodes_in_a_batch_do_not_mix(method, calibrated):
    head, features, text = trained(method)[:3] if calibrated else build(method, calibrate=False)
    encoded, rows = head.encode(features), torch.arange(VIDEOS).view(2, 2, WAYS)
    support = head.as_support(encoded, None if text is None else text.repeat(4, 1, 1))
    prototypes = head.prototypes(pick(support, rows[:, 0, :, None]))
    query = pick(head.as_query(encoded), rows[:, 1])
    together = head.score(prototypes, query, None if text is None else text.expand(2, -1, -1, -1))
    alone = scores(head, pick(features, rows[1].flatten()), text, shots=1)
    torch.testing.assert_close(together[1], alone, atol=1e-4, rtol=1e-4)


@every_method
def test_it_says_whether_it_uses_class_names(method):
    head, features, text, _ = trained(method)
    given = random_features()[1] if text is None else text
    same = torch.equal(scores(head, features, given), scores(head, features, given.roll(1, 0)))
    assert head.uses_class_names != same


@every_method
def test_the_saved_state_is_all_that_scoring_needs(method):
    settings = {"tune_clip": True} if hasattr(HEADS[method].Settings, "tune_clip") else {}
    head, features, text, _ = trained(method, **settings)
    fresh, _, _ = build(method, calibrate=False, **settings)
    fresh.load_state_dict(safetensors.torch.load(safetensors.torch.save(head.state_dict())))
    assert torch.equal(scores(fresh, features, text), scores(head, features, text))


@every_method
def test_logits_are_float32_under_autocast(method):
    head, features, text, _ = trained(method)
    with torch.autocast("cpu"):
        mixed = scores(head, features, text)
    torch.testing.assert_close(mixed, scores(head, features, text), atol=0.1, rtol=0.02)


@every_method
def test_blank_still_videos_with_no_visible_point_have_finite_scores(method):
    head, features, text = build(method, calibrate=False)
    assert scores(head, {name: torch.zeros_like(x) for name, x in features.items()}, text).isfinite().all()


@pytest.mark.parametrize("method", [name for name, cls in HEADS.items() if cls.trainable])
def test_a_step_reads_no_value_back_and_stays_on_its_device(method):
    head, features, text, _ = trained(method)
    head = copy.deepcopy(head).to("meta").train()
    features = {name: value.to("meta") for name, value in features.items()}
    loss_of(head, features, None if text is None else text.to("meta")).backward()
    assert all(parameter.grad.is_meta for parameter in head.parameters())


@pytest.mark.parametrize("method", ["clip-fsar", "mvp-shot", "fused", "fused-1"])
def test_tuning_trains_clips_blocks_and_names_them(method):
    head, features, _, reached = trained(method, tune_clip=True)
    pretrained = {id(parameter) for parameter in head.pretrained_parameters()}
    names = {name for name, parameter in head.named_parameters() if id(parameter) in pretrained}
    assert "frames" not in features
    assert {"tail.proj", "tail.resblocks.2.attn.in_proj_weight"} <= names < reached
    assert not list(trained(method)[0].pretrained_parameters())


@pytest.mark.parametrize("method", METHODS)
def test_settings_survive_json_and_are_documented(method):
    settings = HEADS[method].Settings()
    values = json.loads(json.dumps(dataclasses.asdict(settings)))
    assert HEADS[method].Settings(**values) == settings
    page = (Path(__file__).parents[3] / "docs" / "methods.md").read_text()
    assert [name for name in (method, *values) if f"`{name}`" not in page] == []


@pytest.mark.parametrize(
    ("method", "settings"),
    [
        ("trokens", {"block": "parallel"}),
        ("trokens", {"width": 100}),
        ("trokens", {"heads": 0}),
        ("trokens", {"heads": 5}),
        ("trokens", {"bins": 1}),
        ("trokens", {"delta": 8}),
        ("tats", {"points": 0}),
        ("mvp-shot", {"levels": []}),
        ("mvp-shot", {"levels": [1, 1]}),
        ("mvp-shot", {"levels": [4]}),
        ("mvp-shot", {"levels": [2], "mvfa": False}),
        ("mvp-shot", {"alpha": [1, 1]}),
        ("mvp-shot", {"alpha": [1, -1, 1]}),
        ("clip-fsar", {"dropout": 1}),
        ("clip-fsar", {"text_loss": -1}),
        ("clip-freeze", {"smoothing": float("nan")}),
        ("fused", {"depth": -1}),
        ("trokens", {"depth": 0}),
    ],
    ids=str,
)
def test_a_wrong_setting_is_refused_by_name(method, settings):
    with pytest.raises(UsageError, match=f"setting `?{next(iter(settings))}"):
        build(method, **settings)
