"""What every command shares: how failures end, and how JSON is printed."""

import atexit
import gc
import json
from typing import Any

import click

from fsar.errors import FsarError, UsageError

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON alone on standard output.")


class Command(click.Command):
    """A command whose expected failures end in one paragraph and an exit status."""

    def invoke(self, ctx: click.Context) -> Any:
        # Searching the libraries' objects for garbage, as they load and at exit, takes two seconds.
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly, as `fsar info | head` should
        except (FsarError, OSError) as error:
            failure = click.UsageError if isinstance(error, UsageError) else click.ClickException
            raise failure(str(error)) from error


def print_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2, ensure_ascii=False))
