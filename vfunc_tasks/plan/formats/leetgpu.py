"""LeetGPU: `challenge.py` makes the tests. A solution defines `solve`, which writes into its arguments."""

import ast
import posixpath
import re

from ...model.dtypes import DTYPES
from ...model.plan import Parameter, ProblemSpec, Survey, SurveyedArgument, Values
from ..context import Tree
from .imported import Imported, python_of, require_names, text_of
from .kernelbench import assigned, sizes

_METHODS = ("reference_impl", "get_solve_signature", "generate_functional_test", "generate_performance_test")
_FUNCTIONS = {"inputs": "generate_functional_test", "reference": "reference_impl"}
_BASE = "core/challenge_base.py"
_SCALARS = {dtype.cpp: name for name, dtype in DTYPES.items()} | {"size_t": "u64", "unsigned int": "u32"}


def _base_file(path: str, tree: Tree) -> str:
    folder = posixpath.dirname(path) or "."
    places = (posixpath.normpath(f"{folder}/{'../' * depth}{_BASE}") for depth in range(4))
    if found := next(filter(tree.is_file, places), None):
        return found
    raise ValueError(f"`{path}` needs {_BASE}, in a folder above it as in LeetGPU's repository")


def _starter_scalars(path: str, tree: Tree) -> dict[int, str]:
    """By position. Solutions follow the starter, which may say `int` where the challenge says `size_t`."""
    starter = posixpath.join(posixpath.dirname(path), "starter/starter.cu")
    found = re.search(r"\bsolve\s*\(([^)]*)\)", text_of(starter, tree)) if tree.is_file(starter) else None
    types = (
        " ".join(each.replace("const ", "").split()[:-1]) for each in (found[1] if found else "").split(",")
    )
    return {index: _SCALARS[name] for index, name in enumerate(types) if name in _SCALARS}


def _parameter(argument: SurveyedArgument, dtype: str, survey: Survey) -> Parameter:
    """The sizes of a buffer `x` are the values `x.0`, `x.1` and so on, which come with the inputs."""
    name, role = argument["name"], argument["role"]
    parameter = Parameter(
        name=name, role=role, dtype=dtype, fill=None, fixed=False, unordered=False, rtol=None, atol=None
    )
    if role == "scalar":
        return parameter
    parameter |= {"shape": [["name", f"{name}.{axis}"] for axis in range(argument["rank"])], "strides": None}
    return parameter | {"rtol": survey["rtol"], "atol": survey["atol"]}


def read(path: str, tree: Tree) -> Imported:
    module = python_of(path, tree)
    require_names(path, module, ("Challenge", *_METHODS), "LeetGPU")
    files = [path, _base_file(path, tree)]
    methods = {node.name: node.body for node in ast.walk(module) if isinstance(node, ast.FunctionDef)}
    performance = methods.get("generate_performance_test", [])
    spec = ProblemSpec(
        format="leetgpu", site="LeetGPU", files=files, score="", settable=assigned(performance)
    )
    bench: list[Values] = [{"test": "performance", **sizes(performance)}]
    problem = Imported(spec, "solve", _FUNCTIONS, [{"test": "functional"}], bench, fixed_tests=True)
    if isinstance(survey := tree.survey(files), str):
        return problem._replace(spec=spec | {"skip": survey})
    tests, tolerance = survey["tests"], {"rtol": survey["rtol"], "atol": survey["atol"]}
    test: list[Values] = [{"test": number + 1, **each["scalars"]} for number, each in enumerate(tests)]
    if not survey["takes_pointers"]:
        return problem._replace(test=test, tolerance=tolerance)
    scalars = _starter_scalars(path, tree)

    def signature(values: Values) -> list[Parameter]:
        """The performance test is too large to survey, so an output is zeroed in it if it is in any test."""
        if isinstance(number := values["test"], int) and 0 < number <= len(tests):
            arguments = tests[number - 1]["arguments"]
        else:
            columns = zip(*(each["arguments"] for each in tests), strict=True)
            arguments = [
                max(reversed(column), key=lambda each: each["role"] == "zeroed") for column in columns
            ]
        types = (
            scalars.get(i, a["dtype"]) if a["role"] == "scalar" else a["dtype"]
            for i, a in enumerate(arguments)
        )
        return [_parameter(argument, dtype, survey) for argument, dtype in zip(arguments, types, strict=True)]

    return problem._replace(test=test, signature=signature)
