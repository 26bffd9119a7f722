"""SOL-ExecBench: `definition.json` has the reference, and `workload.jsonl` the cases.

A solution is a JSON file that holds its sources, or one of those sources by itself.
"""

import json
import posixpath
import shlex
from typing import Any, TypeVar

from pydantic import BaseModel, Field, ValidationError

from ...manifest.model import Kernel
from ...model.digests import digest_of
from ...model.plan import ProblemSpec, Values
from .. import flags
from ..context import Tree
from ..sources import COMPILED, FoundKernel
from .imported import Imported, text_of

_Record = TypeVar("_Record", bound=BaseModel)


class _Axis(BaseModel):
    type: str


class _Tensor(BaseModel):
    dtype: str
    shape: list[str | int] | None


class _Definition(BaseModel):
    axes: dict[str, _Axis]
    inputs: dict[str, _Tensor]
    outputs: dict[str, _Tensor]
    reference: str


class _Workload(BaseModel):
    axes: dict[str, int]
    inputs: dict[str, dict[str, Any]]


class _Source(BaseModel):
    path: str = Field(pattern=r"^(\w[\w.-]*/)*\w[\w.-]*$")
    content: str


class _Spec(BaseModel):
    entry_point: str = Field(pattern=r"^[^:]+::[\w.]+$")
    compile_options: dict[str, list[str]] | None = None


class _Solution(BaseModel):
    spec: _Spec
    sources: list[_Source]


def _parsed(record: type[_Record], text: str, where: str) -> _Record:
    try:
        return record.model_validate_json(text)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        key = ".".join(map(str, error["loc"]))
        problem = (
            f" lacks `{key}`" if error["type"] == "missing" else f": {f'`{key}`: ' * bool(key)}{error['msg']}"
        )
        raise ValueError(f"{where}{problem}") from None


def read(path: str, tree: Tree) -> Imported:
    definition = _parsed(_Definition, text_of(path, tree), f"`{path}`")
    workloads, cases = posixpath.join(posixpath.dirname(path), "workload.jsonl"), list[Values]()
    for number, line in enumerate(text_of(workloads, tree).split("\n"), 1):
        if line.strip():
            workload = _parsed(_Workload, line, f"line {number} of `{workloads}`")
            needed = (name for name, axis in definition.axes.items() if axis.type == "var")
            if missing := next((name for name in needed if name not in workload.axes), None):
                raise ValueError(f"line {number} of `{workloads}` lacks the axis `{missing}`")
            cases.append({"workload": number, **workload.axes})
    if not cases:
        raise ValueError(f"`{workloads}` has no workload")
    spec = ProblemSpec(format="sol", site="SOL-ExecBench", files=[path, workloads], score="")
    spec["settable"] = [name for name, axis in definition.axes.items() if axis.type != "expr"]
    functions = {"inputs": "inputs", "reference": "run", "check": "tolerance"}
    return Imported(spec, "run", functions, cases, cases, timeout=600)


def unpacked(found: FoundKernel, tree: Tree) -> FoundKernel:
    """A solution's JSON file as a kernel, whose sources are written below build/."""
    path = found.files[0]
    solution = _parsed(_Solution, text_of(path, tree), f"`{path}`")
    digest = digest_of(json.dumps([[each.path, each.content] for each in solution.sources]).encode())
    texts = {f"build/.gen/{digest[:16]}/{each.path}": each.content for each in solution.sources}
    tree.assume(texts)
    file, _, entry = solution.spec.entry_point.partition("::")
    if (main := f"build/.gen/{digest[:16]}/{file}") not in texts:
        raise ValueError(f"`{path}` has no source `{file}`, which is its entry point")
    others = (
        [] if main.endswith(".py") else [each for each in texts if each.endswith(COMPILED) and each != main]
    )
    options = solution.spec.compile_options or {}
    given = flags.settings(
        shlex.split(" ".join([*options.get("cuda_cflags", ()), *options.get("ld_flags", ())]))
    )
    given.pop("std", None)  # torch's headers decide that
    keys = found.table.model_dump(exclude_unset=True) | dict(given) | {"source": [main], "entry": entry}
    try:
        return FoundKernel(Kernel.model_validate(keys), found.place, [main, *others], texts)
    except ValidationError as invalid:
        raise ValueError(f"`{path}`: {invalid.errors()[0]['msg'].removeprefix('Value error, ')}") from None
