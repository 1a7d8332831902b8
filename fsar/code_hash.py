"""Hashes of code, so that a run or a cache can detect an edit.

The hash of a user's head, encoder or tracker covers the class, its bases, what they use of their own file,
and the whole of each of the user's modules that they import. Comments, docstrings, layout, the rest of a
script and installed libraries do not count.
"""

import ast
import dis
import hashlib
import inspect
import linecache
import sys
from collections.abc import Iterator
from contextlib import suppress
from copy import copy
from dataclasses import is_dataclass
from functools import cache, cached_property, partial
from importlib.util import find_spec, resolve_name
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


@cache
def own_code_hash(*folders: str) -> str:
    """Hash these folders of fsar. It is installed from a checkout, whose version does not follow its code."""
    files = (file for folder in folders for file in sorted(Path(__file__).parent.glob(f"{folder}/**/*.py")))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


def is_built_in(kind: type | None) -> bool:
    return kind is not None and kind.__module__.startswith("fsar.")


def code_hash(kind: type) -> str | None:
    """None for a built-in class. The hash does not depend on the name or the place of the class's file.

    It is kept on the class, which takes it along to Ray workers that lack the file.
    """
    if is_built_in(kind):
        return None
    if "__code_hash__" not in vars(kind):
        kind.__code_hash__ = _hash(kind)  # type: ignore[attr-defined]
    return str(vars(kind)["__code_hash__"])


def _hash(kind: type) -> str:
    code = _SourceCollector(package=kind.__module__.partition(".")[0])
    code.add(kind)
    constants = {f"{name} = {value}" for name, value in code.constants if name not in code.mutated}
    return hashlib.sha256("\n".join(sorted(code.sources | constants)).encode()).hexdigest()


class _SourceCollector:
    """Collects the source and the constants of all user code that the objects given to `add` refer to."""

    def __init__(self, package: str) -> None:
        self.sources: set[str] = set()
        self.constants: set[tuple[str, str]] = set()
        self.mutated: set[str] = set()
        """Names whose values the code changes as it runs."""
        self._package = package
        self._files: set[str] = set()
        self._seen: dict[int, object] = {}

    def add(self, value: Any) -> None:
        if id(value) in self._seen:
            return
        self._seen[id(value)] = value
        if isinstance(value, type):
            if self._is_users(value.__module__):
                self._add_class(value)
            return
        if isinstance(value, FunctionType) and self._is_users(value.__globals__.get("__name__", "")):
            self._add_function(value)
        for each in (type(value), *_held_by(value)):
            self.add(each)

    def _add_class(self, kind: type) -> None:
        self.sources.add(f"class {kind.__name__}({', '.join(base.__name__ for base in kind.__bases__)})")
        for base in kind.__bases__:
            self.add(base)
        for name, value in vars(kind).items():
            special = name.startswith("__")
            if not (special and is_dataclass(kind)) or name in ("__post_init__", "__call__"):
                self.add(value)
            if not special and not _is_head_settings(kind):  # a run records its settings itself
                self._add_constant(name, value)

    def _add_function(self, function: FunctionType) -> None:
        code, module = function.__code__, _parse_function_file(function)
        codes = list(_nested(code))
        if definition := _definition(module, code):
            self._add_source(definition, function.__globals__.get("__package__"))
            for node in ast.walk(definition):
                if isinstance(node, ast.AugAssign | ast.Global | ast.Nonlocal):
                    target = getattr(node, "target", None)
                    self.mutated.update(getattr(node, "names", None) or [getattr(target, "attr", "")])
        else:  # typed at a prompt, so there is no source
            for each in codes:
                literals = [value for value in each.co_consts if _literal(value)]
                self.sources.add(f"{each.co_name} {each.co_code.hex()} {each.co_names} {literals}")
        defaults = [*enumerate(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).items()]
        for name, value in [*defaults, *_closure(function)]:
            self.add(value)
            self._add_constant(str(name), value)
        steps = (step for each in codes for step in dis.get_instructions(each))
        attributes = {name for each in codes for name in each.co_names}
        for name in {step.argval for step in steps if step.opname == "LOAD_GLOBAL"}:
            self._add_global(name, function.__globals__, module, attributes, set())

    def _add_global(
        self, name: str, scope: dict[str, Any], module: ast.Module, attributes: set[str], seen: set[str]
    ) -> None:
        """`attributes` are those that may be read from it. `seen` has the names that are done."""
        if name not in scope or (key := f"{id(scope)} {name}") in seen:
            return
        seen.add(key)
        value = scope[name]
        if isinstance(value, ModuleType) and self._is_users(value.__name__):
            for attribute in attributes:
                self._add_global(attribute, vars(value), ast.parse(""), attributes, seen)
        self.add(value)
        # What a list holds, or which device a text names, may differ from one process to the next.
        assignments = list(_assignments(module, name))
        if set(assignments).isdisjoint(module.body) or type(value) in (int, float):
            self._add_constant(name, value)
        for assignment in assignments:
            self._add_source(assignment, scope.get("__package__"))
            for node in ast.walk(assignment):
                if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
                    self._add_global(node.id, scope, module, attributes, seen)

    def _add_source(self, tree: ast.AST, package: str | None) -> None:
        """Add the code, and the whole of the user's modules that it imports. They are read and not run."""
        self.sources.add(ast.unparse(tree))
        for name in _imports(tree):
            with suppress(ImportError, ValueError):  # such as a name that is not a module
                name = resolve_name(name, package)
                spec = find_spec(name) if self._is_users(name) else None
                if spec and spec.origin and spec.origin not in self._files:
                    self._files.add(spec.origin)
                    self._add_source(_parse(spec.origin), spec.parent)

    def _add_constant(self, name: str, value: object) -> None:
        if text := _literal(value):
            self.constants.add((name, text))

    def _is_users(self, module: str) -> bool:
        package = module.partition(".")[0]
        if package == self._package:
            return True
        place = getattr(sys.modules.get(package), "__file__", None)
        with suppress(ValueError):
            place = place or getattr(find_spec(package), "origin", None)
        installed = not {"site-packages", "dist-packages"}.isdisjoint(Path(place or "").parts)
        return not (installed or package == "fsar" or package in sys.stdlib_module_names)


def _is_head_settings(kind: type) -> bool:
    return any(base.__name__ == "HeadSettings" and is_built_in(base) for base in kind.__mro__)


def _held_by(value: Any) -> list[Any]:
    """What a container holds, or what a decorator wraps."""
    if isinstance(value, dict | list | tuple):
        return list(value.values() if isinstance(value, dict) else value)
    if isinstance(value, property):
        return [value.fget, value.fset]
    if isinstance(value, partial | cached_property):
        return [value.func]
    if isinstance(value, classmethod | staticmethod) or inspect.ismethod(value):
        return [value.__func__]
    return [inspect.getattr_static(value, "__wrapped__", None)]


def _closure(function: FunctionType) -> Iterator[tuple[str, Any]]:
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # it has no value yet
            yield name, cell.cell_contents


def _literal(value: object) -> str:
    """Plain data as text, and a class or function by its name. It is empty for anything else."""
    if isinstance(value, dict | list | tuple):
        return repr([_literal(each) for each in (value.items() if isinstance(value, dict) else value)])
    if isinstance(value, type) or inspect.isroutine(value):
        return getattr(value, "__name__", "")
    return repr(value) if value is None or type(value) in (bool, int, float, str) else ""


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for each in code.co_consts:
        if isinstance(each, CodeType):
            yield from _nested(each)


@cache
def _parse_function_file(function: FunctionType) -> ast.Module:
    """The function's file or notebook cell. It is read once, since later edits do not change what runs."""
    return _parse(function.__code__.co_filename)


def _parse(file: str) -> ast.Module:
    linecache.checkcache(file)
    try:
        module = ast.parse("".join(linecache.getlines(file)))
    except SyntaxError:
        return ast.parse("")
    for node in ast.walk(module):
        if isinstance(node, (*_FUNCTIONS, ast.ClassDef, ast.Module)):
            texts = [each for each in node.body if isinstance(each, ast.Expr)]
            texts = [each for each in texts if isinstance(each.value, ast.Constant)]
            node.body = [each for each in node.body if each not in texts]
        if isinstance(node, ast.ClassDef):
            node.decorator_list = [
                each for each in node.decorator_list if "register_" not in ast.unparse(each)
            ]
    return module


def _definition(module: ast.Module, code: CodeType) -> ast.AST | None:
    """The source of a function, or of the whole class if it is a method."""
    for parent in ast.walk(module):
        for node in ast.iter_child_nodes(parent):
            if isinstance(node, (*_FUNCTIONS, ast.Lambda)):
                line = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
                if (getattr(node, "name", "<lambda>"), line) == (code.co_name, code.co_firstlineno):
                    return parent if isinstance(parent, ast.ClassDef) else node
    return None


def _assignments(parent: ast.AST, name: str) -> Iterator[ast.stmt]:
    """The statements outside functions and classes that set or import a name, also under `if` or `try`."""
    for node in ast.iter_child_nodes(parent):
        if isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign):
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            if any(getattr(each, "id", None) == name for target in targets for each in ast.walk(target)):
                yield node
        elif isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                if (alias.asname or alias.name).partition(".")[0] in (name, "*"):
                    (alone := copy(node)).names = [alias]
                    yield alone
        elif not isinstance(node, (*_FUNCTIONS, ast.ClassDef)):
            yield from _assignments(node, name)


def _imports(tree: ast.AST) -> Iterator[str]:
    """The names in the code's import statements that may be modules."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield (origin := "." * node.level + (node.module or ""))
            yield from (f"{origin.removesuffix('.')}.{alias.name}" for alias in node.names)
