"""KernelBench: one Python file with `Model`, whose sizes are its globals. A solution defines `ModelNew`."""

import ast
import contextlib

from ...manifest.expressions import expression
from ...model.expressions import ExpressionError, evaluate
from ...model.plan import ProblemSpec, Values
from ..context import Tree
from .imported import Imported, python_of, require_names

_TOLERANCE = 1e-4  # the site's for f32, which is its default precision


def sizes(body: list[ast.stmt]) -> Values:
    """The whole numbers that these statements last assign, without reference to other names."""
    found: Values = {}
    for statement in (each for each in body if isinstance(each, ast.Assign)):
        for stale in assigned([statement]):
            found.pop(stale, None)
        for target in statement.targets:
            pairs = [(target, statement.value)]
            if isinstance(target, ast.Tuple) and isinstance(statement.value, ast.Tuple):
                pairs = list(zip(target.elts, statement.value.elts, strict=False))
            for name, value in pairs:
                with contextlib.suppress(ValueError, ExpressionError):
                    number = evaluate(expression(ast.unparse(value)), {})
                    if isinstance(name, ast.Name) and type(number) is int and name.id != "name":
                        found[name.id] = number
    return found


def assigned(body: list[ast.stmt]) -> list[str]:
    targets = (target for each in body if isinstance(each, ast.Assign) for target in each.targets)
    return [node.id for target in targets for node in ast.walk(target) if isinstance(node, ast.Name)]


def read(path: str, tree: Tree) -> Imported:
    module = python_of(path, tree)
    require_names(path, module, ("Model", "get_inputs", "get_init_inputs"), "KernelBench")
    spec = ProblemSpec(
        format="kernelbench",
        site="KernelBench",
        files=[path],
        score="speed-up",
        settable=assigned(module.body),
    )
    cases, functions = [sizes(module.body)], {"inputs": "get_inputs", "reference": "Model"}
    return Imported(spec, "ModelNew", functions, cases, cases, {"rtol": _TOLERANCE, "atol": _TOLERANCE})
