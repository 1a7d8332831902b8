"""`python -m benchmarks.none_of_these`: how many right answers are kept, and how many false labels given."""

import json
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import click
import numpy as np
import torch
from torch import Tensor

from benchmarks.none_of_these.episodes import OTHER_SET, RIGHT, SAME_SET, Batch, Clips, Shape
from benchmarks.none_of_these.fitting import STATISTICS, fit
from fsar.errors import UsageError
from fsar.jobs.commands.base import Command
from fsar.jobs.predict.feature_cache import SupportFeatureCache
from fsar.jobs.predict.features import VideoFeatureExtractor
from fsar.jobs.predict.none import rule
from fsar.jobs.tables import to_markdown
from fsar.pipeline.feature_spec import FeatureSpec, settings_of
from fsar.pipeline.settings import PRESETS
from fsar.stores.cache import open_cache
from fsar.train.model import layers_for
from fsar.train.settings.run_settings import resolve

SHAPES = {
    Shape(2, 5): 1.0,
    Shape(5, 5): 1.0,
    Shape(10, 5): 1.0,
    Shape(5, 5, names=False): 0.5,
    Shape(5, 5, none=True): 0.7,
    Shape(2, 3, names=False, none=True): 0.4,
    Shape(3, 2): 0.5,
    Shape(2, 1): 0.4,
    Shape(5, 1): 0.4,
}
"""How much each shape of episode counts in the fit."""
MAY_LOSE, MAY_LOSE_AT_ONE_SHOT = 0.095, 0.15
"""The shares of the right answers that the fit may give up."""
NOTE = (
    "Each cell has three percentages: the right answers of the untrained fused that keep their label / the "
    "clips of the set's other classes that get one / the clips of the other sets that get one."
)


class Drawn(NamedTuple):
    dataset: str
    variant: str
    shape: Shape
    batch: Batch
    weight: float
    is_made_up: bool


@click.command(cls=Command, context_settings={"help_option_names": ["-h", "--help"]})
@click.argument("real", metavar="CACHE...", nargs=-1, required=True)
@click.option("--generated", multiple=True, metavar="CACHE", help="A cache of generated clips; repeatable.")
@click.option("--variant", "variants", multiple=True, help="Also use this variant of the real caches.")
@click.option("--episodes", type=click.IntRange(1), default=120, show_default=True, help="At two ways.")
@click.option("--classes", metavar="A,B,...", default="", help="Draw episodes from these classes alone.")
@click.option("--test", is_flag=True, help="Score the test classes, in place of the others.")
@click.option(
    "--fit", "out", type=click.Path(path_type=Path), help="Fit the rule, and write it to this file."
)
def main(
    real: tuple[str, ...],
    generated: tuple[str, ...],
    variants: tuple[str, ...],
    episodes: int,
    classes: str,
    test: bool,
    out: Path | None,
) -> None:
    """Score "none of these" on the training and validation classes of two or more caches.

    A cache that has only test classes is used whole. With --fit, each cache is scored with coefficients that
    are fitted without it.
    """
    if len(real) < 2 or (test and out):
        raise UsageError("Name at least two caches, and do not fit on the test classes.")
    with torch.no_grad():
        each_draw = partial(
            draw, real, episodes=episodes, test=test, only=classes.split(",") if classes else ()
        )
        drawn = [*each_draw(generated, ""), *(each for name in variants for each in each_draw((), name))]
    if out:
        out.write_text(json.dumps({kit: fitted(kit, drawn) for kit in STATISTICS}, indent=1) + "\n")
    rows = []
    for dataset in dict.fromkeys(each.dataset for each in drawn):
        others = [each for each in drawn if each.dataset != dataset]
        coefficients = fitted("gait", others) if out else rule.coefficients_for(["gait"])
        rows += table_rows(coefficients, [each for each in drawn if each.dataset == dataset])
    click.echo(to_markdown(["Cache", "Variant", *map(heading, SHAPES)], rows, [NOTE]), nl=False)


def draw(
    real: Sequence[str],
    generated: Sequence[str],
    variant: str,
    episodes: int,
    *,
    test: bool,
    only: Sequence[str] = (),
) -> Iterator[Drawn]:
    settings, rng = resolve({"version": 2, "variant": variant or None}), np.random.default_rng(0)
    caches = [(cache, layers_for(cache, settings)) for cache in map(open_cache, (*real, *generated))]
    rivals = rival_text(caches[0][0].layer(caches[0][1]["clip"]).settings)
    clips, names = Clips.of(caches, rivals), [str(cache.location) for cache, _ in caches]
    scored = [i for i, c in enumerate(clips.classes) if c.split == "all" or (c.split == "test") == test]
    unrelated = [i for i, c in enumerate(clips.classes) if test or i in scored]
    for dataset in names:
        own = [i for i in scored if clips.classes[i].dataset == dataset]
        own = [i for i in own if clips.classes[i].name in only] if only else own
        others = [i for i in unrelated if clips.classes[i].dataset in (dataset, *names[: len(real)])]
        # Sets with more classes show more kinds of action, and count more.
        weight = len(own) ** 0.5 * (1 if dataset in names[: len(real)] else 0.2)
        kinds = [(clips, weight), *([(clips.in_one_place(dataset, rng), weight / 3)] * (len(own) > 10))]
        for shape, share in SHAPES.items():
            for kind, each in kinds if shape.ways <= len(own) else []:
                batch = kind.draw(own, others, shape, max(2 * episodes // shape.ways, 1), rng)
                yield Drawn(dataset, variant, shape, batch, share * each, kind is not clips)


def rival_text(record: Mapping[str, Any]) -> Tensor:
    spec = FeatureSpec(settings=settings_of({"clip": record}, PRESETS["lite"]))
    return (
        SupportFeatureCache(VideoFeatureExtractor(spec, ["clip"], torch.device("cpu"))).rival_text().float()
    )


def fitted(kit: str, drawn: Sequence[Drawn]) -> rule.Coefficients:
    batches = [(x.batch, x.weight, MAY_LOSE if x.shape.shots > 1 else MAY_LOSE_AT_ONE_SHOT) for x in drawn]
    return fit(STATISTICS[kit], batches)


def table_rows(coefficients: rule.Coefficients, drawn: Sequence[Drawn]) -> list[list[str]]:
    rows: dict[tuple[str, str], dict[Shape, str]] = {}
    for each in (each for each in drawn if not each.is_made_up):
        labelled = (rule.log_odds(coefficients, each.batch.statistics) <= 0).float()
        shares = [100 * labelled[each.batch.kinds == kind].mean() for kind in (RIGHT, SAME_SET, OTHER_SET)]
        cell = " / ".join("–" if share.isnan() else f"{share:.0f}" for share in shares)
        rows.setdefault((each.dataset, each.variant), {})[each.shape] = cell
    return [[*key, *(cells.get(shape, "–") for shape in SHAPES)] for key, cells in rows.items()]


def heading(shape: Shape) -> str:
    return f"{shape.ways}-way {shape.shots}-shot" + ", no names" * (not shape.names) + ", none" * shape.none


if __name__ == "__main__":
    main()
