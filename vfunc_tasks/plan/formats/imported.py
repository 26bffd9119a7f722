"""What a problem stands for in a target, and the harness that follows from it."""

import ast
import warnings
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from ...manifest.model import Harness as HarnessTable
from ...model.plan import Case, Harness, Parameter, ProblemSpec, Values
from ..context import Tree
from ..harnesses import DeclaredHarness

MAX_BYTES = 4 << 20


class Imported(NamedTuple):
    spec: ProblemSpec
    entry: str
    functions: dict[str, str]  # the problem's own names for the harness's `inputs`, `reference` and `check`
    test: list[Values]
    bench: list[Values]
    tolerance: Mapping[str, float] = {}
    timeout: float = 180
    # For a site whose solutions take pointers: the signature in a case with these values.
    signature: Callable[[Values], list[Parameter]] | None = None
    fixed_tests: bool = False  # only the bench cases' sizes can be set

    @property
    def usual(self) -> Values:
        """The values for a case that does not name them all."""
        return (self.bench or self.test)[0]

    @property
    def table(self) -> HarnessTable:
        functions = {key: f"{self.spec['files'][0]}:{name}" for key, name in self.functions.items()}
        keys: dict[str, Any] = {"entry": self.entry, **functions, **self.tolerance}
        return HarnessTable.model_construct(**keys)


class ProblemHarness(DeclaredHarness):
    def __init__(self, problem: Imported, tree: Tree) -> None:
        super().__init__(problem.entry, problem.table, tree)
        self._problem, self.takes_tensors = problem, not problem.signature

    def for_case(self, case: Case) -> Harness:
        harness, problem = super().for_case(case), self._problem
        params = {name: value for name, value in case["values"].items() if problem.usual.get(name) != value}
        harness |= {"problem": problem.spec | {"params": params}, "reference_on": "gpu"}
        return harness | {"parameters": problem.signature(case["values"])} if problem.signature else harness


def text_of(path: str, tree: Tree) -> str:
    if not tree.is_file(path):
        raise ValueError(f"the problem lacks its file `{path}`")
    if (text := tree.text(path, MAX_BYTES)) is None:
        raise ValueError(f"`{path}` is larger than {MAX_BYTES >> 20} MiB, the limit")
    return text


def python_of(path: str, tree: Tree) -> ast.Module:
    text = text_of(path, tree)
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text)
    except (SyntaxError, ValueError, RecursionError) as error:
        raise ValueError(f"{path}:{getattr(error, 'lineno', 1)}: {error.args[0]}") from None


def require_names(path: str, module: ast.Module, names: tuple[str, ...], site: str) -> None:
    """They may be defined, assigned or imported."""
    bound = set()
    for node in ast.walk(module):
        if isinstance(node, ast.FunctionDef | ast.ClassDef | ast.alias):
            bound.add(getattr(node, "asname", None) or node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            bound.add(node.id)
    if missing := [f"`{name}`" for name in names if name not in bound]:
        raise ValueError(f"`{path}` lacks {' and '.join(missing)}, which a problem of {site} defines")
