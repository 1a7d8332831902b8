"""What all commands share: how errors are reported, and how text and JSON are printed."""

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

json_option = click.option("--json", "as_json", is_flag=True, help="Print only JSON on standard output.")


def options(*decorators: Decorator) -> Decorator:
    """Combine several click options into one decorator. `--help` lists them in this order."""

    def apply(command: Callable[..., None]) -> Callable[..., None]:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


class Command(click.Command):
    """A command that reports expected errors as one paragraph and an exit status, without a traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        # Collect garbage less often. Scanning the libraries' objects on import and at exit takes two seconds.
        # A higher threshold saves no more time, and lets tensors in reference cycles pile up.
        gc.set_threshold(5_000)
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
    """Print like `click.echo`, but show control characters as escape sequences."""
    click.echo(printable(str(text), LAYOUT), nl=nl, err=err)


def print_json(value: object) -> None:
    click.echo(json_text(value, indent=2))


def json_text(value: object, indent: int | None = None) -> str:
    text = json.dumps(value, indent=indent, ensure_ascii=False)
    return UNPRINTABLE.sub(lambda match: "\n" if match[0] == "\n" else json.dumps(match[0])[1:-1], text)
