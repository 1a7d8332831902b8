"""`fsar train`, which is also the `fsar-train` program."""

from pathlib import Path
from typing import Any

import click

from fsar.jobs.commands.base import Command, echo, json_option, options, print_json

cache_option = click.option("--cache", required=True, metavar="DIR", help="A cache folder or s3:// address.")
set_option = click.option(
    "--set",
    "assignments",
    multiple=True,
    metavar="KEY=VALUE",
    help="Any setting, such as lr=1e-4; may be repeated.",
)
machine_options = options(
    click.option("--device", metavar="D", help="cpu, cuda or cuda:N.  [default: a GPU if there is one]"),
    click.option(
        "--precision",
        type=click.Choice(["auto", "float32", "bfloat16"]),
        help="The head's number format.  [default: auto]",
    ),
)
head_options = options(
    click.option("--text/--no-text", default=None, help="Use the class names, or vision alone."),
    click.option("--points", type=int, metavar="M", help="Use this many of the cached points."),
    click.option("--variant", metavar="NAME", help="Read this variant of the cache's layers."),
    click.option(
        "--config", type=click.Path(path_type=Path), metavar="FILE", help="Settings in TOML, YAML or JSON."
    ),
    set_option,
)


def given_settings(
    config: Path | None, assignments: tuple[str, ...], flags: dict[str, Any]
) -> dict[str, Any]:
    """The plain flags win over --set, which wins over the --config file."""
    from fsar.train.settings.parsing import merge, parse_assignments, read_config

    given = {key: value for key, value in flags.items() if value is not None}
    return merge(read_config(config) if config else {}, parse_assignments(assignments), given)


@click.command(cls=Command, context_settings={"help_option_names": ["-h", "--help"]})
@cache_option
@click.option(
    "--method",
    metavar="NAME",
    help="fused (the default), trokens, tats, mvp-shot, clip-fsar, clip-freeze, dino-freeze, "
    "video-freeze, clip-zero-shot, or your own head as FILE.py:Class or MODULE:Class.",
)
@click.option(
    "--out", type=click.Path(path_type=Path), metavar="RUN", help="The run's folder.  [default: under runs/]"
)
@click.option(
    "--steps",
    type=int,
    metavar="N",
    help="Training steps; 0 keeps the initial weights.  [default: while validation improves]",
)
@click.option("--seed", type=int, metavar="S", help="The random seed of training.  [default: 0]")
@click.option("--ways", type=int, metavar="N", help="Classes in a training episode.  [default: 5]")
@click.option(
    "--shots", type=int, metavar="K", help="Support videos of each class in training.  [default: 1]"
)
@click.option("--recipe", metavar="NAME", help="A paper's recipe, such as trokens/ssv2 or mvp-shot/hmdb51.")
@head_options
@machine_options
@json_option
def train(
    cache: str,
    out: Path | None,
    config: Path | None,
    assignments: tuple[str, ...],
    as_json: bool,
    **flags: Any,
) -> None:
    """Train a method on a cache, and score it on the test classes.

    The same command again resumes an interrupted run, and does nothing to a finished one.
    """
    from fsar.hardware import keep_freed_memory
    from fsar.train.fit import training

    keep_freed_memory()
    run = training.train(cache, out, settings=given_settings(config, assignments, flags), progress=True)
    if as_json:
        print_json([score.to_json() | {"run": str(run.path)} for score in run.results])
    else:
        echo("\n".join([f"Run: {run.path}", *map(str, run.results)]))
