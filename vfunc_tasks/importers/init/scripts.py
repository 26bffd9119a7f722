"""Sorts Python files into programs, kernels and helpers, without importing any of them."""

import ast
import functools
import posixpath
import re
import warnings
from typing import NamedTuple

from ...plan import scan
from . import extensions
from .survey import Survey, short_list

_FRAMEWORKS = {"triton", "cutlass", "quack", "torch", "cupy", "numba"}
_TOOLING = ("setup.py", "conftest.py", "__init__.py", "noxfile.py", "dodo.py")
# Calls that prepare a module, and do not make it a script.
_PREPARATION = re.compile(r"(sys|os|warnings|logging|pytest)\.|.*\.(manual_seed|seed|set_\w+)$")
_KERNEL_DECORATOR = re.compile(r"\b(jit|kernel|rawkernel)\b")


class Launcher(NamedTuple):
    path: str
    function: str
    parameters: list[str]


class Scripts(NamedTuple):
    programs: list[str]
    uncalled: list[Launcher]  # in files that have kernels, but nothing to call them
    loading: list[extensions.Export]  # in files that load a torch extension
    notes: list[str]


def find(survey: Survey) -> Scripts:
    read = functools.cache(survey.read)
    paths = [path for path in survey.own if path.endswith(".py") and posixpath.basename(path) not in _TOOLING]
    reached = {path: scan.reach([path], ["."], read) for path in paths}
    imported = {file for files, _ in reached.values() for file in files[1:]}
    found = Scripts([], [], [], [])
    for path, (files, outside) in reached.items():
        # With a folder called `triton`, the scan takes that package for local, so all imports are checked.
        names = [*outside, *(name for file in files for name in scan.mentions(file, read(file) or b""))]
        if not _FRAMEWORKS & {name.partition(".")[0] for name in names}:
            continue
        try:
            with warnings.catch_warnings(action="ignore"):
                body = ast.parse(text := read(path) or b"").body
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            survey.leave_out(path, "not valid Python")
            continue
        functions = {node.name: node for node in body if isinstance(node, ast.FunctionDef)}
        guarded = any(isinstance(node, ast.If) and "__main__" in ast.unparse(node.test) for node in body)
        needed = _required_parameters(functions["run"]) if "run" in functions else []
        helper = path in imported
        runnable = "run" in functions and not (helper and needed)
        loads = any(name.startswith("torch.utils.cpp_extension") for name in scan.mentions(path, text))
        exports = extensions.in_python(path, body, text.decode(errors="replace")) if loads else []
        found.loading.extend(exports)
        if guarded or runnable or (not helper and any(map(_is_script_code, body))):
            found.programs.append(path)
            if needed:
                listed = short_list(needed)
                found.notes.append(f"run() in `{path}` needs {listed}: give its target `test` cases")
        elif not helper and (launcher := _launcher(list(functions.values()))):
            found.uncalled.append(Launcher(path, launcher.name, _required_parameters(launcher)))
        elif not (helper or exports):
            survey.leave_out(path, "neither run() nor script code was found")
    return found


def _required_parameters(function: ast.FunctionDef) -> list[str]:
    given = function.args
    positional = [*given.posonlyargs, *given.args]
    keywords = [arg for arg, default in zip(given.kwonlyargs, given.kw_defaults, strict=True) if not default]
    return [each.arg for each in [*positional[: len(positional) - len(given.defaults)], *keywords]]


def _is_script_code(node: ast.stmt) -> bool:
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
        return not _PREPARATION.match(ast.unparse(node.value.func))
    return isinstance(node, ast.For | ast.While | ast.With | ast.Assert)


def _launcher(functions: list[ast.FunctionDef]) -> ast.FunctionDef | None:
    """The last function that uses one of the file's kernels, preferring one that is not itself a kernel."""
    kernels = [f for f in functions if any(map(_KERNEL_DECORATOR.search, map(ast.unparse, f.decorator_list)))]
    names = {kernel.name for kernel in kernels}
    callers = [f for f in functions if any(isinstance(n, ast.Name) and n.id in names for n in ast.walk(f))]
    choices = [f for f in callers if f not in kernels] or callers or kernels
    return choices[-1] if choices else None
