"""The list of comparisons. Each takes one side, the module `ours` or a peer, and gives its results."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from benchmarks.parity.cases import CASES, Case, Episode, for_case
from benchmarks.parity.results import Results, otam_results
from fsar.train.settings.recipes import RECIPES

PEER_OF = {"trokens": "trokens", "tats": "trokens", "clip-fsar": "clip-fsar"}


class Comparison(NamedTuple):
    peer: str
    results: Callable[[Any], Results]


def _model(case: Case, episode: Episode, side: Any) -> Results:
    return side.model(case, for_case(episode, case))


def of_models(episode: Episode, inputs: str) -> dict[str, Comparison]:
    return {
        f"{name} on {inputs}": Comparison(PEER_OF[case.method], partial(_model, case, episode))
        for name, case in CASES.items()
    }


def of_training() -> dict[str, Comparison]:
    found = {"OTAM": Comparison("clip-fsar", lambda side: otam_results(side.otam))}
    for peer in ("trokens", "clip-fsar"):
        found[f"episodes of {peer}"] = Comparison(peer, lambda side, peer=peer: side.sampling(peer))
        for name in (name for name in RECIPES if name.startswith(f"{peer}/")):
            title = f"recipe of {name.replace('/', ' for ')}"
            found[title] = Comparison(peer, lambda side, name=name: side.recipe(name))
    return found
