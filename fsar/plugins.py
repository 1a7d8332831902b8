"""Find an encoder, a tracker or a head by its name in a table, or in a user's own file or module.

Only a name that the user gives is imported. A name that is read from a cache or a run never is.
"""

import hashlib
import importlib
import importlib.util
import inspect
import re
import sys
import sysconfig
import traceback
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from fsar.code_hash import code_hash, is_built_in
from fsar.errors import UsageError

_Base = TypeVar("_Base")
_Class = TypeVar("_Class", bound=type)
_STDLIB = sysconfig.get_path("stdlib")

USER_MODULES: set[ModuleType] = set()
"""The modules of users' classes. Ray workers are sent their code, since other machines lack the files."""


def find_class(name: str, table: Mapping[str, Any], base: type[_Base], flag: str) -> type[_Base]:
    """The subclass of `base` that `name` stands for: a key of `table`, `FILE.py:Class` or `MODULE:Class`.

    A table holds classes, or `MODULE:Class` for those that are slow to import.
    """
    found = table.get(name, name)
    if isinstance(found, str):
        where, _, class_name = found.rpartition(":")
        if not where:
            raise UsageError(
                f"{flag} is {name!r}. Choose from {', '.join(table)}, or name your own as FILE.py:Class."
            )
        found = getattr(_import(where, flag), class_name, None)
        if not (isinstance(found, type) and issubclass(found, base)):
            raise UsageError(f"{where} has no class {class_name} that is a subclass of fsar.{base.__name__}.")
    return record_user_class(found)


def record_user_class(kind: type[_Base]) -> type[_Base]:
    """Hash a user's class now, before its file can be edited, and note the modules in its folder."""
    if code_hash(kind):
        own = (sys.modules.get(each.__module__) for each in kind.__mro__)
        folders = {file.parent for file in map(_users_file, own) if file}
        USER_MODULES.update(
            module
            for module in list(sys.modules.values())
            if (file := _users_file(module)) and not folders.isdisjoint(file.parents)
        )
    return kind


def registering(
    name: str, table: dict[str, Any], base: type, check: Callable[[Any], None] = lambda _: None
) -> Callable[[_Class], _Class]:
    """A class decorator that enters a user's subclass of `base` in `table`. `check` may refuse it."""
    role = base.__name__.lower()
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w-]*", name):
        raise UsageError(
            f'Give the {role} a name of letters, digits, - and _: @fsar.register_{role}("my-{role}").'
        )
    if isinstance(table.get(name), str) or is_built_in(table.get(name)):
        raise UsageError(f"{name} is one of fsar's own {role}s. Register your {role} under another name.")

    def register(kind: _Class) -> _Class:
        if not issubclass(kind, base):
            raise UsageError(f"{kind.__name__} must be a subclass of fsar.{base.__name__} to be registered.")
        check(kind)
        table[name] = record_user_class(kind)
        return kind

    return register


def require_methods(kind: type, base: type, names: Iterable[str]) -> None:
    for name in names:
        if inspect.getattr_static(kind, name) is vars(base)[name]:
            raise UsageError(f"{kind.__name__} lacks the method `{name}`, which it must define.")


def _users_file(module: object) -> Path | None:
    """The source file of a module that is neither installed nor part of fsar."""
    file = vars(module).get("__file__") if type(module) is ModuleType else None
    if not isinstance(file, str) or not file.endswith(".py") or "-packages" in file:
        return None
    if f"{vars(module).get('__name__')}.".startswith("fsar.") or file.startswith(_STDLIB):
        return None
    return Path(file)


def _import(where: str, flag: str) -> ModuleType:
    is_file = where.endswith(".py")
    path = Path(where).expanduser().resolve()
    if is_file and not path.is_file():
        raise UsageError(f"There is no file {path}. Check the path given to {flag}.")
    folder = str(path.parent if is_file else Path.cwd())
    if where.partition(".")[0] != "fsar" and folder not in sys.path:
        sys.path.append(folder)  # as Python does for a script, so that it can import the files beside it
    try:
        return _import_file(path) if is_file else importlib.import_module(where)
    except Exception as error:  # the user's code may raise anything
        lines = [
            each.lineno for each in traceback.extract_tb(error.__traceback__) if each.filename == str(path)
        ]
        place = f", line {lines[-1]}," if lines else ""
        raise UsageError(f"{where}{place} could not be imported: {type(error).__name__}: {error}") from error


def _import_file(path: Path) -> ModuleType:
    """Import a file. Import it again if it has changed, so that a long-running process sees edits."""
    source = path.read_bytes()
    name = f"{path.stem.replace('.', '_')}_{hashlib.sha256(bytes(path) + source).hexdigest()[:12]}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec is not None
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            exec(compile(source, str(path), "exec"), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
