"""`fsar eval` and `fsar compare`."""

import re
from pathlib import Path
from typing import Any

import click

from fsar.jobs.commands.base import Command, echo, json_option, options, print_json
from fsar.jobs.commands.train import cache_option, given_settings, head_options, machine_options
from fsar.jobs.tables import to_markdown


class Numbers(click.ParamType):  # type: ignore[type-arg]
    """Whole numbers as `5`, `1,3,5` or `5-10`."""

    name = "N[,N|-N]"

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> tuple[int, ...]:
        numbers: list[int] = []
        for part in str(value).split(","):
            match = re.fullmatch(r"\s*(\d{1,4})\s*(?:-\s*(\d{1,4})\s*)?", part)
            span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else None
            if not span:
                self.fail(f"{value!r} is not a number below 10,000, a list (1,3,5) or a rising range (5-10).")
            numbers += span
        return tuple(numbers)


protocol_options = options(
    click.option(
        "--split",
        type=click.Choice(["train", "val", "test"]),
        default="test",
        show_default=True,
        help="The classes to score.",
    ),
    click.option("--ways", type=Numbers(), default="5", show_default=True, help="Classes in an episode."),
    click.option(
        "--shots",
        type=Numbers(),
        help="Support videos of each class.  [default: 1, and 5 if the split allows]",
    ),
    click.option("--episodes", type=int, default=10_000, show_default=True, help="Episodes for each score."),
    click.option("--seed", type=int, default=0, show_default=True, help="The random seed of the episodes."),
)


@click.command("eval", cls=Command)
@click.argument("run", required=False, type=click.Path(path_type=Path))
@cache_option
@click.option(
    "--method",
    metavar="NAME",
    help="Without a run, a method that needs no training: fused, clip-freeze, dino-freeze, "
    "video-freeze or clip-zero-shot. Name your own head, with or without a run, as FILE.py:Class.",
)
@protocol_options
@click.option("--by-class", is_flag=True, help="Also print each class's accuracy.")
@click.option("--predictions", metavar="FILE.csv", help="Write each query's true and predicted class.")
@head_options
@machine_options
@json_option
def evaluate(
    run: Path | None,
    cache: str,
    config: Path | None,
    assignments: tuple[str, ...],
    by_class: bool,
    as_json: bool,
    **flags: Any,
) -> None:
    """Score a run, or a method that needs no training, on few-shot episodes."""
    from fsar.hardware import keep_freed_memory
    from fsar.train.evaluation import evaluate as evaluation

    keep_freed_memory()
    protocol = {key: flags.pop(key) for key in ("split", "ways", "shots", "episodes", "seed", "predictions")}
    settings = given_settings(config, assignments, flags)
    scores = evaluation.evaluate(run, cache, **protocol, settings=settings, progress=True)
    if as_json:
        print_json([score.to_json(by_class=by_class) for score in scores])
        return
    echo("\n".join(map(str, scores)))
    if by_class:
        columns = [score.by_class for score in scores]
        header = ["Class", *(f"{score.ways}-way {score.shots}-shot" for score in scores)]
        rows = [
            [name, *(f"{c[name]:.1f}" if name in c else "" for c in columns)] for name in scores[0].classes
        ]
        echo("\n" + to_markdown(header, rows), nl=False)


@click.command(cls=Command)
@click.argument("a")
@click.argument("b")
@cache_option
@click.option(
    "--method",
    multiple=True,
    metavar="FILE.py:Class",
    help="The head of a run of your own head; may be repeated.",
)
@protocol_options
@machine_options
@json_option
def compare(a: str, b: str, cache: str, as_json: bool, **flags: Any) -> None:
    """Print A's accuracy minus B's on the same episodes, with its 95% confidence interval.

    Each is a run folder, or a method that needs no training.
    """
    from fsar.hardware import keep_freed_memory
    from fsar.train.evaluation import evaluate as evaluation

    keep_freed_memory()
    settings = given_settings(None, (), {key: flags.pop(key) for key in ("device", "precision")})
    comparisons = evaluation.compare(a, b, cache, **flags, settings=settings, progress=True)
    if as_json:
        print_json([each.to_json() for each in comparisons])
        return
    for each in comparisons:
        verdict = "" if abs(each.difference) > each.ci95 else ", which is within the noise"
        echo(f"A  {each.a}\nB  {each.b}\nA − B = {each.difference:+.2f} ± {each.ci95:.2f} points{verdict}")
