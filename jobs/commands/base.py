"""What every command shares: how failures end, and how text and JSON are printed."""

import atexit
import gc
import json
from collections.abc import Callable
from typing import Any

import click

from fsar.errors import FsarError, UsageError
from fsar.files import NO_ROOM
from fsar.terminal import LAYOUT, UNPRINTABLE, printable

Decorator = Callable[[Callable[..., None]], Callable[..., None]]

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON alone on standard output.")


def options(*decorators: Decorator) -> Decorator:
    """Several options as one decorator, listed in this order."""

    def apply(command: Callable[..., None]) -> Callable[..., None]:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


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
            raise failure(printable(_message(error), LAYOUT)) from error


def _message(error: FsarError | OSError) -> str:
    if isinstance(error, OSError) and error.errno in NO_ROOM:
        return (
            f"There is no room to write {error.filename2 or error.filename or 'the output'} "
            f"({error.strerror}). What is done is kept: make room on that disk, then run the same command "
            "again."
        )
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename} cannot be used ({error.strerror}). Check its path and its permissions."
    return str(error)


def echo(text: object, *, nl: bool = True, err: bool = False) -> None:
    """Print as `click.echo` does, but with escape codes spelled out."""
    click.echo(printable(str(text), LAYOUT), nl=nl, err=err)


def print_json(value: object) -> None:
    text = json.dumps(value, indent=2, ensure_ascii=False)
    click.echo(UNPRINTABLE.sub(lambda match: "\n" if match[0] == "\n" else json.dumps(match[0])[1:-1], text))
