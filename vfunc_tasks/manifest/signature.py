"""Reads one parameter of a declared harness's signature."""

import re

from ..errors import suggest
from ..model.plan import Parameter, Role
from .expressions import expression

ROLES: tuple[Role, ...] = ("in", "out", "zeroed", "inout", "scratch")
MAX_RANK = 16

_PARAMETER = re.compile(
    r"\s*(?P<name>[A-Za-z_]\w*)\s*:\s*(?:(?P<role>\w+)\s+(?=\w))?(?P<type>\w+)"
    r"\s*(?:\[(?P<shape>.*?)\]\s*(?:strides\s*\((?P<strides>.*)\))?)?\s*",
    re.A | re.S,
)
_STRUCT = re.compile(r"\s*([A-Za-z_]\w*)\s*:\s*\{(.*)\}\s*", re.A | re.S)
_BEFORE_FIELD = re.compile(r",(?=\s*[A-Za-z_]\w*\s*:)", re.A)


def parse(text: str) -> list[Parameter]:
    """A parameter, or the fields of a struct. `dtype` stays as written, since it may name a case value."""
    if not (struct := _STRUCT.fullmatch(text)):
        return [_parameter(text)]
    if "{" in struct[2]:
        raise ValueError(f"list the fields of an inner struct directly in `{struct[1]}`")
    fields = _BEFORE_FIELD.split(struct[2].strip().removesuffix(","))
    return [_parameter(field) | {"struct": struct[1]} for field in fields]


def _parameter(text: str) -> Parameter:
    """The planner sets `fill` and what follows."""
    match = _PARAMETER.fullmatch(text)
    if not match:
        raise ValueError("write a parameter like `a: in f32[m, k]`, `n: i32` or `s: stream`")
    name, role, dtype, shape = match.group("name", "role", "type", "shape")
    parameter = Parameter(
        name=name, role="scalar", dtype=dtype, fill=None, fixed=False, unordered=False, rtol=None, atol=None
    )
    if role is None and shape is None:
        return parameter | {"role": "stream"} if dtype == "stream" else parameter
    if role is None:
        raise ValueError(f"the buffer `{name}` needs a role before its type: {', '.join(ROLES)}")
    if role not in ROLES:
        raise ValueError(f"unknown role `{role}`; {suggest(role, ROLES)}")
    if shape is None:
        raise ValueError(f"the buffer `{name}` needs a shape, such as `[n]`, or `[]` for one element")
    sizes = expression(f"[{shape}]")[1:]
    strides = None if match["strides"] is None else expression(f"[{match['strides']}]")[1:]
    if len(sizes) > MAX_RANK:
        raise ValueError(f"`{name}` has more than {MAX_RANK} dimensions, the limit")
    if strides is not None and len(strides) != len(sizes):
        raise ValueError(f"`{name}` has {len(sizes)} dimensions but {len(strides)} strides")
    return parameter | {"role": role, "shape": sizes, "strides": strides}
