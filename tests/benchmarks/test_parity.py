"""fsar against the stored outputs of the authors' code. `python -m benchmarks.parity --store` writes them."""

from dataclasses import replace

import pytest

from benchmarks.parity import cases, comparisons, ours
from benchmarks.parity.results import differences, stored, thinned
from fsar.train.settings.recipes import RECIPES

COMPARISONS = comparisons.of_models(cases.seeded_episode(), "seeded inputs") | comparisons.of_training()


def failures(title, results):
    return {
        each.quantity.split(",")[0]
        for each in differences(thinned(results), stored(title))
        if not each.passes
    }


@pytest.mark.parametrize("title", COMPARISONS)
def test_we_give_what_the_authors_code_gives(title):
    assert not failures(title, COMPARISONS[title].results(ours))


@pytest.mark.parametrize(
    ("name", "change", "differing"),
    [
        ("trokens", {"point_mask": False}, {"tokens", "logits", "loss", "gradients"}),
        ("trokens", {"version": 1}, {"tokens", "logits", "gradients", "size of each initial tensor"}),
        ("trokens", {"motion_init": "zero"}, {"size of each initial tensor"}),
        ("clip-fsar", {"version": 1}, {"tokens", "logits", "dropout rates"}),
    ],
    ids=lambda value: str(sorted(value) if isinstance(value, set) else value),
)
def test_another_model_is_noticed(name, change, differing):
    results = ours.model(replace(cases.CASES[name], settings=change), cases.seeded_episode())
    assert failures(f"{name} on seeded inputs", results) >= differing


def test_another_warm_up_is_noticed(monkeypatch):
    monkeypatch.delitem(RECIPES["trokens/hmdb51"], "rate_epochs")
    found = failures("recipe of trokens for hmdb51", ours.recipe("trokens/hmdb51"))
    assert found == {"learning rate of each step"}
