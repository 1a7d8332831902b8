"""`python -m benchmarks.accuracy.probabilities`: how far `fsar predict` can be trusted with no run."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import click
import torch
from torch import Tensor

from fsar.jobs.commands.base import Command
from fsar.jobs.tables import to_markdown
from fsar.pipeline.extractor import Extractor
from fsar.pipeline.layers import Recipe, settings_of
from fsar.pipeline.settings import PRESETS
from fsar.stores.cache import open_cache
from fsar.train.data import pool_of
from fsar.train.episodes import draw_episodes
from fsar.train.hardware import Machine
from fsar.train.model import Model, layers_for
from fsar.train.scoring import embed, episode_logits
from fsar.train.settings import resolve

OTHER_NAMES = ("class1", "alice", "bob", "carol", "dave", "erin")
WAYS, EPISODES = 5, 1000
BANDS = (0.0, 0.6, 0.9, 1.0)


@click.command(cls=Command, context_settings={"help_option_names": ["-h", "--help"]})
@click.argument("location", metavar="CACHE")
def main(location: str) -> None:
    """Set the untrained fused's probabilities beside its accuracy, on the training and validation classes."""
    cache, settings = open_cache(location), resolve({})
    layers = layers_for(cache, settings)
    model = Model.new(cache, layers, settings, Machine.pick(settings.machine))
    features = settings_of({"clip": cache.layer(layers["clip"]).settings}, PRESETS["lite"])
    others = Extractor(Recipe(settings=features), model.machine.device).constant("text", OTHER_NAMES)
    rows = [row for split in ("train", "val") for row in _rows(model, split, torch.from_numpy(others))]
    bands = [f"Accuracy at {low} to {high}" for low, high in pairwise(BANDS)]
    click.echo(
        to_markdown(["Classes", "Shots", "Names", "Accuracy", "Mean top probability", *bands], rows, [])
    )


def _rows(model: Model, split: str, others: Tensor) -> Iterator[list[str]]:
    pool, machine = pool_of(model.cache, split, model.layers.values()), model.machine
    embedded = embed(model.head, model.videos(pool))
    assert embedded.text is not None
    named = replace(embedded, text=torch.cat([embedded.text, machine.send(others)]))
    for shots in (1, 5):
        drawn = draw_episodes(pool, range(EPISODES), ways=WAYS, shots=shots)
        classes, support, query = (
            machine.send(torch.tensor(index)) for index in (drawn.classes, drawn.support, drawn.query[..., 0])
        )
        other = len(pool.classes) + torch.arange(len(others), device=machine.device).expand(EPISODES, -1)
        for naming, (videos, names) in {
            "the actions": (named, classes),
            "one is class1": (named, torch.cat([other[:, :1], classes[:, 1:]], 1)),
            "unrelated words": (named, other[:, 1:]),
            "none": (replace(embedded, text=None), classes),
        }.items():
            logits = episode_logits(model.head, videos, names, support, query, machine)
            yield [split, str(shots), naming, *reliability(logits.cpu())]


def reliability(logits: Tensor) -> list[str]:
    """The accuracy, the mean top probability, and the accuracy in each band. Query n is of class n."""
    top, guess = logits.softmax(-1).max(-1)
    right = (guess == torch.arange(logits.shape[1])).float()
    groups = [right, top, *(right[(low < top) & (top <= high)] for low, high in pairwise(BANDS))]
    return [f"{100 * group.mean():.1f}" if group.numel() else "–" for group in groups]


if __name__ == "__main__":
    main()
