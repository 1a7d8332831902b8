"""`python -m benchmarks.accuracy.cue_weights`: fit the numbers in `fused`'s weights.json."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import click
import torch
from torch import Tensor

from benchmarks.accuracy.episode_kinds import Videos, is_whole, kinds
from fsar.errors import FsarError
from fsar.jobs.commands.base import Command
from fsar.jobs.tables import to_markdown
from fsar.stores.cache import Cache, open_cache
from fsar.train.heads.fused import weighting
from fsar.train.heads.fused.evidence import CUES, Evidence
from fsar.train.heads.fused.weighting import CueWeights, adapted_logits
from fsar.train.model import layers_for
from fsar.train.settings.run_settings import resolve

SHAPES = {(5, 1): 0.42, (2, 1): 0.25, (10, 1): 0.03, (3, 2): 0.12, (5, 5): 0.12, (2, 4): 0.06}
"""The share of the fitted episodes that has each number of ways and shots."""
WAYS, SHOTS = 5, (1, 5)
SLOPE_DECAY, SPREAD_DECAY = 1e-4, 1e-3
"""Penalties on how much a weight depends on the statistics, and on how much the cues' weights differ."""
NOTE = (
    f"{WAYS}-way accuracy, at {SHOTS[0]} / {SHOTS[1]} shots, on the classes that are fitted on. Left out: "
    "with weights that are fitted without that data set. Generated data sets are left out together."
)

Batch = tuple[Evidence, float]
"""Episodes whose query n is of class n, and how much each one counts."""


@dataclass(frozen=True)
class DataSet:
    """A cache with one of its clip layers."""

    labels: list[str]
    group: str
    """Those of one group are left out together."""
    videos: Videos
    batches: list[Batch]


@click.command(cls=Command, context_settings={"help_option_names": ["-h", "--help"]})
@click.argument("real", metavar="CACHE...", nargs=-1, required=True)
@click.option("--generated", multiple=True, metavar="CACHE", help="A cache of generated clips; repeatable.")
@click.option("--episodes", type=click.IntRange(50), default=2000, show_default=True, help="Of each kind.")
@click.option("--out", type=click.Path(dir_okay=False, path_type=Path), help="In place of fsar's own file.")
def main(real: tuple[str, ...], generated: tuple[str, ...], episodes: int, out: Path | None) -> None:
    """Fit fused's weights on the training and validation classes, with every clip layer of each cache.

    A cache that has only test classes is used whole.
    """
    torch.manual_seed(0)
    sets = [
        each
        for location in (*real, *generated)
        for each in data_sets(open_cache(location), episodes, generated=location in generated)
    ]
    weights, rows = fit([batch for each in sets for batch in each.batches]), []
    for group, members in groupby(sets, lambda each: each.group):
        others = [batch for each in sets if each.group != group for batch in each.batches]
        without = fit(others) if others else None
        for each in members:
            rows.append([*each.labels, *(accuracies(w, each.videos, episodes) for w in (weights, without))])
    numbers = {name: x.double().round(decimals=2).tolist() for name, x in weights.state_dict().items()}
    numbers["cues"] = dict(zip(CUES, numbers["cues"], strict=True))
    (out or Path(weighting.__file__).with_name("weights.json")).write_text(json.dumps(numbers) + "\n")
    click.echo(to_markdown(["Cache", "Layer", "Classes", "Fitted", "Left out"], rows, [NOTE]), nl=False)


def data_sets(cache: Cache, episodes: int, *, generated: bool) -> Iterator[DataSet]:
    names = [
        name for name in cache.layers if name == "clip" or (name.startswith("clip.") and "@" not in name)
    ]
    for name in names:
        settings = resolve({"version": 2, "variant": name.partition(".")[2] or None})
        made = list(kinds(cache, layers_for(cache, settings), generated=generated))
        if not made[0][0].can_draw(WAYS, max(SHOTS)):
            raise FsarError(
                f"{cache.location} is too small to fit on. It needs {WAYS} training and validation classes "
                f"with {max(SHOTS) + 1} clips each."
            )
        batches = [
            (videos.draw(round(share * episodes), *shape, untidy=True), weight / len(names))
            for videos, weight in made
            for shape, share in SHAPES.items()
            if videos.can_draw(*shape)
        ]
        labels = [str(cache.location), name, "test" if is_whole(cache) else "train, val"]
        yield DataSet(labels, "generated" if generated else labels[0], made[0][0], batches)


def fit(batches: list[Batch]) -> CueWeights:
    """Minimise the queries' cross-entropy, before any adaptation. The shipped numbers play no part."""
    weights, total = CueWeights(), sum(weight * len(found.queries) for found, weight in batches)
    weights.cues[:] = torch.tensor([1.5, 0, 0])
    fitted = [weights.cues.requires_grad_(), weights.trust.zero_().requires_grad_()]
    optimiser = torch.optim.LBFGS(fitted, max_iter=200, tolerance_change=1e-8, line_search_fn="strong_wolfe")

    def cost() -> Tensor:
        value = SLOPE_DECAY * weights.cues[:, 1:].square().sum() + SPREAD_DECAY * weights.cues[:, 0].var()
        for found, weight in batches:
            logits = torch.einsum("eqnc,ec->nqe", found.queries, weights(found))
            value = value - weight / total * logits.log_softmax(0).diagonal().mean(1).sum()
        weights.cues.grad, weights.trust.grad = torch.autograd.grad(value, fitted)
        return value.detach()

    optimiser.step(cost)  # type: ignore[no-untyped-call]
    for numbers in fitted:
        numbers.requires_grad_(False).round_(decimals=2)
    return weights


def accuracies(weights: CueWeights | None, videos: Videos, episodes: int) -> str:
    if weights is None:
        return "–"
    drawn = (videos.draw(episodes, WAYS, shots) for shots in SHOTS)
    right = (adapted_logits(found, weights(found)).argmax(-1) == torch.arange(WAYS) for found in drawn)
    return " / ".join(f"{100 * each.float().mean():.1f}" for each in right)


if __name__ == "__main__":
    main()
