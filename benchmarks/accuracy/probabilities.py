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
from fsar.pipeline.feature_spec import FeatureSpec, settings_of
from fsar.pipeline.settings import PRESETS
from fsar.stores.cache import Cache, open_cache
from fsar.train.data.episodes import draw_episodes
from fsar.train.data.loader import pool_of
from fsar.train.evaluation.scoring import embed, episode_logits
from fsar.train.machine import Machine
from fsar.train.model import Model, layers_for
from fsar.train.settings.run_settings import resolve

OTHER_NAMES = ("class1", "alice", "bob", "carol", "dave", "erin")
WAYS, EPISODES = 5, 1000
BANDS = (0.0, 0.6, 0.9, 1.0)


@click.command(cls=Command, context_settings={"help_option_names": ["-h", "--help"]})
@click.argument("location", metavar="CACHE")
def main(location: str) -> None:
    """Set the untrained fused's probabilities beside its accuracy, on the training and validation classes."""
    cache = open_cache(location)
    features = settings_of({"clip": cache.layer("clip").settings}, PRESETS["lite"])
    others = Extractor(FeatureSpec(settings=features), torch.device("cpu")).constant("text", OTHER_NAMES)
    table = [row for split in ("train", "val") for row in rows(cache, split, torch.from_numpy(others))]
    bands = [f"Accuracy at {low} to {high}" for low, high in pairwise(BANDS)]
    header = ["Classes", "Names", "Shots", "Accuracy", "Mean top probability", *bands]
    click.echo(to_markdown(header, table, []), nl=False)


def rows(cache: Cache, split: str, others: Tensor) -> Iterator[list[str]]:
    """A row for each way to name the classes, and each number of shots. `others` embeds `OTHER_NAMES`."""
    for text in (True, False):
        settings = resolve({"text": text, "device": "cpu"})
        model = Model.new(cache, layers_for(cache, settings), settings, Machine.pick(settings.machine))
        pool = pool_of(cache, split, model.layers.values())
        videos = embed(model.head, model.videos(pool))
        if videos.text is not None:
            videos = replace(videos, text=torch.cat([videos.text, others]))
        other = len(pool.classes) + torch.arange(len(others)).expand(EPISODES, -1)
        for shots in (1, 5):
            drawn = draw_episodes(pool, range(EPISODES), ways=WAYS, shots=shots)
            classes, support, query = map(torch.tensor, (drawn.classes, drawn.support, drawn.query[..., 0]))
            namings = {
                "the actions": classes,
                "one is class1": torch.cat([other[:, :1], classes[:, 1:]], 1),
                "unrelated words": other[:, 1 : 1 + WAYS],
            }
            for naming, names in (namings if text else {"none": classes}).items():
                logits = episode_logits(model.head, videos, names, support, query, model.machine)
                yield [split, naming, str(shots), *reliability(logits)]


def reliability(logits: Tensor) -> list[str]:
    """The accuracy, the mean top probability, and the accuracy in each band. Query n is of class n."""
    top, guess = logits.softmax(-1).max(-1)
    right = (guess == torch.arange(logits.shape[1])).float()
    groups = [right, top, *(right[(low < top) & (top <= high)] for low, high in pairwise(BANDS))]
    return [f"{100 * group.mean():.1f}" if group.numel() else "–" for group in groups]


if __name__ == "__main__":
    main()
