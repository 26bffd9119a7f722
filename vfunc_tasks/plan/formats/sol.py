"""SOL-ExecBench: `definition.json` has the reference, and `workload.jsonl` the cases.

A solution is a JSON file that holds its sources, or one of those sources by itself.
"""

import json
import posixpath
import shlex
from collections.abc import Iterator
from typing import Annotated, Literal, TypeVar

from pydantic import BaseModel, Field, NonNegativeInt, StrictBool, StrictFloat, ValidationError

from ...manifest.model import Kernel
from ...model.digests import digest_of
from ...model.plan import ProblemSpec, Values
from .. import flags, scan
from ..context import Tree
from ..sources import COMPILED, FoundKernel
from .imported import Imported, text_of

_Record = TypeVar("_Record", bound=BaseModel)
_Size = Annotated[int, Field(strict=True, ge=0)]
# By the type of an axis or an input.
_NEEDED = {
    "const": ["value"],
    "expr": ["expression"],
    "scalar": ["value"],
    "safetensors": ["path", "tensor_key"],
}


class _Axis(BaseModel):
    type: Literal["const", "var", "expr"]
    value: _Size | None = None
    expression: str | None = None


class _Tensor(BaseModel):
    dtype: str
    shape: list[str | int] | None


class _Definition(BaseModel):
    axes: dict[str, _Axis]
    inputs: dict[str, _Tensor]
    outputs: dict[str, _Tensor] = Field(min_length=1)
    reference: str
    custom_inputs_entrypoint: str | None = None

    def lacks(self) -> Iterator[str]:
        for name, axis in self.axes.items():
            yield from _lacking(f"axes.{name}", axis)
        for tensor in (*self.inputs.values(), *self.outputs.values()):
            named = (size for size in map(str, tensor.shape or ()) if not size.isdecimal())
            yield from (f"the axis `{name}`" for name in named if name not in self.axes)


class _Input(BaseModel):
    type: Literal["random", "scalar", "safetensors", "custom"]
    value: StrictFloat | StrictBool | None = None
    path: str | None = None
    tensor_key: str | None = None


class _Tolerance(BaseModel, strict=True):
    max_atol: float | None = None
    max_rtol: float | None = None
    required_matched_ratio: float | None = None
    max_error_cap: float | None = None
    allow_negative_inf: bool | None = None


class _Workload(BaseModel):
    axes: dict[str, NonNegativeInt]
    inputs: dict[str, _Input]
    tolerance: _Tolerance | None = None

    def lacks(self, definition: _Definition) -> Iterator[str]:
        needed = (name for name, axis in definition.axes.items() if axis.type == "var")
        yield from (f"the axis `{name}`" for name in needed if name not in self.axes)
        for name, given in self.inputs.items():
            yield from _lacking(f"inputs.{name}", given)
            if given.type == "custom" and not definition.custom_inputs_entrypoint:
                yield f"a way to make `{name}`: the definition has no `custom_inputs_entrypoint`"


def _lacking(place: str, record: _Axis | _Input) -> Iterator[str]:
    return (f"`{place}.{key}`" for key in _NEEDED.get(record.type, ()) if getattr(record, key) is None)


class _Source(BaseModel):
    path: str = Field(pattern=r"^(\w[\w.-]*/)*\w[\w.-]*$")
    content: str | None = None  # without it, the source is a file beside the solution's


class _Options(BaseModel):
    """The defaults are the site's."""

    cflags: list[str] = []
    cuda_cflags: list[str] = ["-O3", "--use_fast_math"]
    ld_flags: list[str] = ["-lcuda"]


class _Spec(BaseModel):
    entry_point: str = Field(pattern=r"^[^:]+::[\w.]+$")
    destination_passing_style: bool = True
    compile_options: _Options | None = None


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
    if missing := next(definition.lacks(), None):
        raise ValueError(f"`{path}` lacks {missing}")
    workloads, cases = posixpath.join(posixpath.dirname(path), "workload.jsonl"), list[Values]()
    for number, line in enumerate(text_of(workloads, tree).split("\n"), 1):
        if line.strip():
            workload = _parsed(_Workload, line, f"line {number} of `{workloads}`")
            if missing := next(workload.lacks(definition), None):
                raise ValueError(f"line {number} of `{workloads}` lacks {missing}")
            cases.append({"workload": number, **workload.axes})
    if not cases:
        raise ValueError(f"`{workloads}` has no workload")
    settable = [name for name, axis in definition.axes.items() if axis.type != "expr"]
    spec = ProblemSpec(
        format="sol", site="SOL-ExecBench", files=[path, workloads], score="", settable=settable
    )
    functions = {"inputs": "inputs", "reference": "run", "check": "tolerance"}
    return Imported(spec, "run", functions, cases, cases, timeout=600)


def _contents(solution: _Solution, path: str, tree: Tree) -> dict[str, str]:
    contents = {}
    for source in solution.sources:
        beside = posixpath.join(posixpath.dirname(path), source.path)
        if not source.content and not tree.is_file(beside):
            raise ValueError(f"`{path}` has no content for `{source.path}`, and there is no file `{beside}`")
        contents[source.path] = source.content or text_of(beside, tree)
    return contents


def _build_settings(options: _Options, contents: dict[str, str]) -> flags.SettingKeys:
    for_cuda, for_host, for_link = (
        shlex.split(" ".join(each)) for each in (options.cuda_cflags, options.cflags, options.ld_flags)
    )
    # A machine without a GPU seldom has the driver's library, so by default it is linked only if it is named.
    if "ld_flags" not in options.model_fields_set and not any(
        map(scan.DRIVER_NAME.search, contents.values())
    ):
        for_link = []
    macros = [word for word in for_host if word.startswith("-D") and word not in ("-D", *for_cuda)]
    given = flags.settings([*for_cuda, *macros, *for_link])
    given.pop("std", None)  # torch's headers decide that
    return given


def unpacked(found: FoundKernel, tree: Tree) -> FoundKernel:
    """A solution's JSON file as a kernel, whose sources are written below build/."""
    path = found.files[0]
    solution = _parsed(_Solution, text_of(path, tree), f"`{path}`")
    contents = _contents(solution, path, tree)
    digest = digest_of(json.dumps(list(contents.items())).encode())
    texts = {f"build/.gen/{digest[:16]}/{name}": content for name, content in contents.items()}
    tree.assume(texts)
    file, _, entry = solution.spec.entry_point.partition("::")
    if (main := f"build/.gen/{digest[:16]}/{file}") not in texts:
        raise ValueError(f"`{path}` has no source `{file}`, which is its entry point")
    others = (
        [] if main.endswith(".py") else [each for each in texts if each.endswith(COMPILED) and each != main]
    )
    options = solution.spec.compile_options or _Options(cuda_cflags=[])
    given = {} if main.endswith(".py") else _build_settings(options, contents)
    keys = found.table.model_dump(exclude_unset=True) | dict(given) | {"source": [main], "entry": entry}
    style, own = solution.spec.model_dump(include={"destination_passing_style"}), found.table.params
    keys["params"] = [style | each for each in own] if isinstance(own, list) else style | own
    try:
        return FoundKernel(Kernel.model_validate(keys), found.place, [main, *others], texts)
    except ValidationError as invalid:
        raise ValueError(f"`{path}`: {invalid.errors()[0]['msg'].removeprefix('Value error, ')}") from None
