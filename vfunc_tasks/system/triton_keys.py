"""Completes the keys of Triton's cache, which would otherwise serve a kernel's old code after some edits.

Triton's key has a function's source and its `tl.constexpr` globals. It lacks other values that get compiled
in: a global dtype, an attribute such as `config.SCALE`, and the default of a called function.
"""

import ast
import contextlib
import functools
import hashlib
import inspect
import sys
from collections.abc import Iterator, Mapping, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

_JIT = "triton.runtime.jit"
_KEYS = f"_keys_of_{__name__}"  # an attribute of each function: Triton's key, and the complete one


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
            if values := [_describe(value, owner) for value in _outside_values(function)]:
                known[_KEYS] = key, hashlib.sha256(repr([key, values]).encode()).hexdigest()
        return str(known[_KEYS][1])

    owner.cache_key = property(cache_key)


def _outside_values(function: Any) -> Iterator[object]:
    plain = function.fn
    if _is_tritons(plain.__module__):
        return
    yield from (*(plain.__defaults__ or ()), *(plain.__kwdefaults__ or {}).values())
    scope = {**plain.__globals__, **inspect.getclosurevars(plain).nonlocals}
    for name in (*plain.__code__.co_varnames, *plain.__code__.co_cellvars):
        scope.pop(name, None)
    for statement in function.parse().body[0].body:
        for first, *attributes in _dotted_names(statement):
            if first in scope:
                yield from _named(scope[first], attributes)


def _is_tritons(module: str | None) -> bool:
    """Triton's key covers its own files."""
    return f"{module}.".startswith("triton.")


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
        return
    with contextlib.suppress(AttributeError):  # Triton reports it
        for attribute in attributes:
            value = getattr(value, attribute)
        yield getattr(value, "__self__", value) if inspect.ismethod(value) else value


def _describe(value: Any, jit_function: type[Any]) -> object:
    """A `repr` with an address in it costs a compile in each process, but is never stale."""
    if isinstance(value, jit_function):
        return value.cache_key
    if isinstance(value, ModuleType):  # as an argument of `getattr`, perhaps
        public = ((name, each) for name, each in vars(value).items() if not name.startswith("_"))
        value = {name: each for name, each in public if not isinstance(each, ModuleType)}
    if type(value).__name__ == "constexpr":
        return ["constexpr", _describe(value.value, jit_function)]
    if isinstance(value, Mapping):
        return [[repr(name), _describe(each, jit_function)] for name, each in value.items()]
    if isinstance(value, tuple | list):
        return [getattr(value, "_fields", ()), *(_describe(each, jit_function) for each in value)]
    return f"{value.__module__}.{value.__qualname__}" if inspect.isfunction(value) else repr(value)
