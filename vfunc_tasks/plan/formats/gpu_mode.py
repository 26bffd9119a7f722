"""GPU MODE: `task.yml` lists a task's files and cases. A solution defines `custom_kernel(data)`."""

import contextlib
import json
import posixpath
from typing import Any

import yaml

from ...model.plan import ProblemSpec, Value, Values
from ..context import Tree
from .imported import Imported, python_of, require_names, text_of

_FUNCTIONS = {"inputs": "generate_input", "reference": "ref_kernel", "check": "check_implementation"}


def _document(path: str, tree: Tree) -> dict[str, Any]:
    try:
        found = yaml.safe_load(text_of(path, tree))
    except (yaml.YAMLError, RecursionError) as error:
        raise ValueError(f"`{path}` is not valid YAML: {' '.join(str(error).split())}") from None
    return found if isinstance(found, dict) else {}


def _tables(task: dict[str, Any], key: str, path: str) -> list[dict[str, Any]]:
    listed = task.get(key) or []
    if not isinstance(listed, list) or not all(isinstance(each, dict) for each in listed):
        raise ValueError(f"`{key}` in `{path}` must be a list of tables")
    return listed


def _value(value: object, path: str) -> Value:
    """A list becomes JSON text, since a case holds only single values."""
    if isinstance(value, list) and all(isinstance(each, int | float) for each in value):
        return json.dumps(value, separators=(",", ":"))
    if not isinstance(value, Value):
        raise ValueError(f"a case in `{path}` holds something other than a number, text or list of numbers")
    return value


def _cases(task: dict[str, Any], key: str, path: str) -> list[Values]:
    return [
        {str(name): _value(value, path) for name, value in each.items()} for each in _tables(task, key, path)
    ]


def _gpus(path: str, task: dict[str, Any], tree: Tree) -> list[str]:
    """The task's own list, or else that of the competition, which is two folders up."""
    folder = posixpath.dirname(path) or "."
    listed = task.get("gpus")
    for file in () if listed else tree.glob(posixpath.normpath(f"{folder}/../../*.yaml")):
        with contextlib.suppress(ValueError):  # beside a copied task, the file may be anything
            for each in _tables(_document(file, tree), "problems", file):
                named = f"{posixpath.dirname(file) or '.'}/{each.get('directory')}"
                if posixpath.normpath(named) == posixpath.normpath(folder):
                    listed = each.get("gpus")
    return [each for each in listed if isinstance(each, str)] if isinstance(listed, list) else []


def read(path: str, tree: Tree) -> Imported:
    task, modules = _document(path, tree), {}
    for each in _tables(task, "files", path):
        name, source = str(each.get("name")), str(each.get("source"))
        if name.endswith(".py") and name != "eval.py" and not source.startswith("@"):
            modules[name.removesuffix(".py")] = posixpath.normpath(
                posixpath.join(posixpath.dirname(path), source)
            )
    if "reference" not in modules:
        raise ValueError(f"`files` in `{path}` lacks reference.py, which a task of GPU MODE has")
    for file in modules.values():
        python_of(file, tree)
    require_names(
        modules["reference"], python_of(modules["reference"], tree), (*_FUNCTIONS.values(),), "GPU MODE"
    )
    test, bench = _cases(task, "tests", path), _cases(task, "benchmarks", path)
    if not (test or bench):
        raise ValueError(f"`{path}` has neither `tests` nor `benchmarks`")
    files = list(dict.fromkeys([modules["reference"], *modules.values()]))
    score = str(task.get("ranking_by", "last"))
    settable = sorted({name for case in (*test, *bench) for name in case})
    spec = ProblemSpec(format="gpu_mode", site="GPU MODE", files=files, score=score, settable=settable)
    spec |= {"modules": modules, "gpus": _gpus(path, task, tree)}
    if task.get("multi_gpu"):
        spec["skip"] = "the problem needs several GPUs"
    limits = (task.get(key) for key in ("test_timeout", "benchmark_timeout"))
    timeout = max([180, *(each for each in limits if isinstance(each, int))])
    return Imported(spec, "custom_kernel", _FUNCTIONS, test, bench, timeout=timeout)
