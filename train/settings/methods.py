"""Find the head that a user gives: a name in `METHODS`, `FILE.py:Class`, `MODULE:Class` or a class."""

import inspect
import sys
from dataclasses import dataclass
from typing import Any

from fsar.code_hash import is_built_in
from fsar.errors import UsageError
from fsar.plugins import find_class, record_user_class, require_methods
from fsar.train.heads import METHODS
from fsar.train.heads.base import Head
from fsar.train.settings.parsing import check_name, field_names
from fsar.train.settings.training import COMMON_SETTINGS


@dataclass(frozen=True)
class Method:
    """A head with its name. A Ray worker that is sent this needs neither the file nor the registration."""

    name: str
    """What runs and scores call it: its name in `METHODS`, or else the name of its class."""
    head_class: type[Head]
    origin: str | None
    """The `--method` that finds a user's head. It is only ever shown, never imported."""


MethodChoice = str | type[Head] | Method


def find_method(choice: MethodChoice) -> Method:
    """This may import a file, so never call it with text that was read from a run."""
    if isinstance(choice, Method):
        return choice
    if isinstance(choice, type) and issubclass(choice, Head):
        head = record_user_class(choice)
    elif is_import_path(choice):
        head = find_class(choice, {}, Head, "--method")
    else:
        check_name(choice, METHODS, "a method (name your own as FILE.py:Class)")
        return Method(choice, METHODS[choice], _origin(METHODS[choice]))
    check_head(head)
    names = [name for name, each in METHODS.items() if each is head]
    if not names and is_built_in(METHODS.get(head.__name__)):
        raise UsageError(f"{head.__name__} is the name of one of fsar's own heads. Rename your class.")
    return Method(names[0] if names else head.__name__, head, _origin(head))


def is_import_path(text: Any) -> bool:
    return isinstance(text, str) and ":" in text and text.rpartition(":")[2].isidentifier()


def check_head(head: type[Head]) -> None:
    """Refuse a head that lacks a method, or whose settings conflict with the training settings."""
    require_methods(head, Head, ["reads", "encode", *(["score"] if head.matches is Head.matches else [])])
    for base in head.Settings.__mro__:
        if inspect.get_annotations(base) and "__dataclass_fields__" not in vars(base):
            raise UsageError(
                f"The settings of {head.__name__} are not a dataclass. Write "
                f"@dataclass(frozen=True, kw_only=True) above class {base.__name__}."
            )
    if taken := sorted(set(COMMON_SETTINGS).intersection(field_names(head.Settings))):
        raise UsageError(
            f"{head.__name__} has a setting named {taken[0]}, which is one of the trainer's own, and "
            f"a run keeps all settings in one list. Rename it, for example to head_{taken[0]}."
        )


def _origin(head: type[Head]) -> str | None:
    if is_built_in(head):
        return None
    module = head.__module__
    file = getattr(sys.modules.get(module), "__file__", None)
    # Importing a script would run it again, so the user has to say where its class can be imported from.
    where = module if "." in module else file if file and module != "__main__" else "FILE.py"
    return f"{where}:{head.__name__}"
