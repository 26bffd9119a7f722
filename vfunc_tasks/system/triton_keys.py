"""Completes the keys of Triton's cache, which would otherwise serve a kernel's old code after some edits.

Triton's key has a function's source and its `tl.constexpr` globals. It lacks other values that get compiled
in: a global dtype, an attribute such as `config.SCALE`, and the default of a called function.
"""

import ast
import contextlib
import functools
import inspect
import os
import re
import sys
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from itertools import chain
from types import ModuleType, SimpleNamespace
from typing import Any

from ..model.digests import digest_of
from .installed import is_installed
from .loaded_modules import is_read_anew

_JIT = "triton.runtime.jit"
_KEYS = f"_keys_of_{__name__}"  # an attribute of each function: Triton's key, and the complete one
_USUAL_MODULES = ("triton", "triton.language")
_SPECIAL_MEMBERS = ("__init__", "__call__", "__aggregate_defaults__")
_IMMUTABLE = 1 << 8  # among the flags of a type that is written in C
_ADDRESS = re.compile(r" at 0x[0-9a-f]+")


@functools.cache
def complete() -> None:
    """From now on, or from whenever this process imports Triton."""
    if _JIT in sys.modules:
        _extend(sys.modules[_JIT])
    else:
        sys.meta_path.insert(0, _AfterImport())


class _AfterImport:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != _JIT or not (spec := PathFinder.find_spec(name, path)):
            return None
        loader: Any = spec.loader
        execute = loader.exec_module

        def execute_and_extend(module: ModuleType) -> None:
            execute(module)
            _extend(module)

        loader.exec_module = execute_and_extend
        return spec


def _extend(jit: ModuleType) -> None:
    owner = next(each for each in jit.JITFunction.__mro__ if "cache_key" in vars(each))
    tritons_key = owner.cache_key.fget

    def cache_key(function: Any) -> str:
        key, known = tritons_key(function), vars(function)
        if known.get(_KEYS, [None])[0] != key:
            known[_KEYS] = key, key  # for a function that refers to itself
            if values := _Describer(owner).outside_values(function.fn, function.src):
                known[_KEYS] = key, digest_of(repr([key, values]).encode())
        return str(known[_KEYS][1])

    owner.cache_key = property(cache_key)


def _is_tritons(module: str | None) -> bool:
    """Triton's key covers its own files."""
    return f"{module}.".startswith("triton.")


def _release(value: Any) -> list[object]:
    """What an installed module, class or function keeps until its package is replaced. Empty for any other.

    Its module's name is not enough to tell: a project may load a file of its own under any name.
    """
    name = str(value.__name__ if isinstance(value, ModuleType) else value.__module__)
    if _is_tritons(name):
        return [name]
    if isinstance(value, type):
        names = getattr(sys.modules.get(name), "__dict__", {})
        if not (value.__flags__ & _IMMUTABLE or value.__qualname__.partition(".")[0] in names):
            return []
    else:
        names = vars(value) if isinstance(value, ModuleType) else getattr(value, "__globals__", {})
    if not (package := sys.modules.get(name.partition(".")[0])) or is_read_anew(package):
        return []
    if not (vars(package).get("__file__") or package.__name__ in sys.builtin_module_names):
        return []
    files = (vars(package).get("__file__"), names.get("__file__"))
    paths = [each for each in files if isinstance(each, str) and os.path.isabs(each)]
    return [name, *map(_stamp, paths)] if all(map(is_installed, paths)) else []


@functools.cache
def _stamp(file: str) -> list[object]:
    with contextlib.suppress(OSError):  # it may be in a zip file
        return [os.path.realpath(file), os.path.getsize(file), os.path.getmtime(file)]
    return [file]


def _dotted_names(node: ast.AST) -> Iterator[list[str]]:
    attributes = list[str]()
    while isinstance(node, ast.Attribute):
        attributes.insert(0, node.attr)
        node = node.value
    if isinstance(node, ast.Name):
        yield [node.id, *attributes]
    for child in ast.iter_child_nodes(node):
        yield from _dotted_names(child)


def _named(value: object, attributes: list[str]) -> Iterator[object]:
    """What a dotted name stands for. A method stands for its object."""
    if isinstance(value, ModuleType) and _is_tritons(value.__name__):
        if value.__name__ not in _USUAL_MODULES:  # a name such as `math` may stand for several
            yield value.__name__
        return
    with contextlib.suppress(AttributeError):  # Triton reports it
        for attribute in attributes:
            value = getattr(value, attribute)
        yield value.__self__ if inspect.ismethod(value) else value


class _Describer:
    """Describes values by their contents, alike in each process. `jit` is the type of Triton's functions."""

    def __init__(self, jit: type[Any]) -> None:
        self._jit = jit
        self._seen: dict[int, tuple[int, object]] = {}  # a number for each, and the value, to keep its id

    def outside_values(self, function: Any, source: str, is_called: bool = True) -> list[object]:
        """If the function `is_called` for sure, Triton makes the keys of those that it names anyway."""
        if _is_tritons(function.__module__):
            return []
        code, values = function.__code__, [*(function.__defaults__ or ())]
        values += (function.__kwdefaults__ or {}).values()
        scope = {**function.__globals__, **inspect.getclosurevars(function).nonlocals}
        for name in (*code.co_varnames, *code.co_cellvars):
            scope.pop(name, None)
        for statement in getattr(ast.parse(source).body[0], "body", ()):
            for first, *attributes in _dotted_names(statement):
                values += _named(scope[first], attributes) if first in scope else ()
        return [v.cache_key if is_called and isinstance(v, self._jit) else self._describe(v) for v in values]

    def _describe(self, value: Any) -> object:
        if isinstance(value, str | bytes | int | float | None) and _release(type(value)):
            return repr(value)
        if id(value) in self._seen:
            return self._seen[id(value)][0]
        self._seen[id(value)] = len(self._seen), value
        if isinstance(value, self._jit) and hasattr(value, "src"):
            return [value.src, self.outside_values(value.fn, value.src, is_called=False)]
        if inspect.isfunction(value):
            return self._function(inspect.unwrap(value))
        if isinstance(value, ModuleType | type):
            return self._namespace(value)
        return [type(value).__qualname__, _release(type(value)), *map(self._describe, self._parts(value))]

    def _function(self, function: Any) -> object:
        if not (release := _release(function)):
            with contextlib.suppress(OSError, SyntaxError, TypeError, ValueError):  # it has no source
                source = textwrap.dedent(inspect.getsource(function))
                return [source, self.outside_values(function, source, is_called=False)]
        return [function.__module__, function.__qualname__, release]

    def _namespace(self, value: ModuleType | type) -> object:
        """It may be an argument of `getattr`, or a class with defaults, so all that is in it counts."""
        if release := _release(value):
            return [value.__name__, release]
        members = ((n, v) for n, v in vars(value).items() if not n.startswith("__") or n in _SPECIAL_MEMBERS)
        bases = value.__bases__ if isinstance(value, type) else ()
        return [*map(self._describe, bases), *([name, self._describe(each)] for name, each in members)]

    def _parts(self, value: Any) -> list[object]:
        is_own = not _release(type(value))
        parts: list[object] = [type(value), getattr(value, "__dict__", None)] if is_own else []
        if type(value).__name__ == "constexpr":
            return [value.value]
        if isinstance(value, SimpleNamespace):
            return [vars(value)]
        if isinstance(value, staticmethod | classmethod | property):
            return [value.fget if isinstance(value, property) else value.__func__]
        if value is os.environ:  # vfunc's own variables differ in each process
            return [f"{name}={value[name]}" for name in sorted(value) if not name.startswith("VFUNC_")]
        if isinstance(value, Mapping):
            return [*parts, *chain(*value.items())]
        if isinstance(value, tuple | list):
            return [*parts, *value]
        if isinstance(value, set | frozenset):
            return [*parts, *sorted(value, key=repr)]
        slots = [getattr(value, name, None) for name in getattr(value, "__slots__", ())] if is_own else []
        return [*parts, *slots, _ADDRESS.sub("", repr(value))]
