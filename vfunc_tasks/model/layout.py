"""Turns a declared harness and one case's values into sizes, strides and offsets in the arena."""

import math
from typing import Any, TypedDict

from .dtypes import DTYPES, fits
from .expressions import ExpressionError, Tree, count, evaluate
from .plan import Harness, LaunchSpec, Parameter, Role, Tolerance, Values
from .results import Work

INPUT_ROLES, OUTPUT_ROLES = ("in", "inout"), ("out", "zeroed", "inout")
MAX_BUFFER_BYTES = 1 << 38
_PAGE = 4096
_DEFAULT_ARGUMENTS = {"normal": [0, 1], "uniform": [0, 1], "zeros": []}


class Resolved(TypedDict, total=False):
    """A `Parameter` with its expressions evaluated. A scalar or stream has only the first three fields."""

    name: str
    role: Role
    dtype: str
    param: bool  # a scalar that a variant may supply
    shape: list[int]
    strides: list[int]
    bytes: int  # including any gaps that the strides leave
    fill: list[Any]  # an input's distribution: its name, then its arguments
    fixed: bool
    unordered: bool
    rtol: float | None
    atol: float | None
    input_offsets: list[int]  # in the arena, one for each input set
    output_offset: int
    misalignment: int  # of its address, in bytes
    returned: bool  # the kernel allocates it, and the harness copies it here
    in_parts: bool  # its last axis holds the real and the imaginary part of a complex number


def _distribution(parameter: Parameter, values: Values) -> list[Any]:
    dtype = parameter["dtype"]
    if not parameter["fill"]:
        bounds = [0, 2] if dtype == "bool" else [-100 if dtype[0] == "i" else 0, 100]
        return ["normal", 0, 1] if DTYPES[dtype].is_float else ["integers", *bounds]
    kind, *trees = parameter["fill"]
    arguments = [evaluate(tree, values) for tree in trees]
    if not all(isinstance(argument, int | float) for argument in arguments):
        raise ExpressionError(f"`{kind}` takes numbers")
    if kind != "integers":
        return [kind, *arguments, *_DEFAULT_ARGUMENTS[kind][len(arguments) :]]
    low, high = [0, *arguments][-2:]
    if not (low < high and fits(low, dtype) and fits(high - 1, dtype)) or low % 1 or high % 1:
        raise ExpressionError(f"integers({low}, {high}) is empty or does not fit {dtype}")
    return [kind, int(low), int(high)]


def resolve(parameter: Parameter, values: Values) -> Resolved:
    name, role, dtype = parameter["name"], parameter["role"], parameter["dtype"]
    resolved: Resolved = {"name": name, "role": role, "dtype": dtype}
    if parameter.get("param"):
        return resolved | {"param": True}
    if role == "scalar" and not fits(value := evaluate(["name", name], values), dtype):
        raise ExpressionError(f"`{name}` is {value!r}, which is not a value of {dtype}")
    if role in ("scalar", "stream"):
        return resolved
    shape = [count(evaluate(tree, values)) for tree in parameter["shape"]]
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    if parameter["strides"]:
        strides = [count(evaluate(tree, values)) for tree in parameter["strides"]]
    span = 1 + sum((n - 1) * stride for n, stride in zip(shape, strides, strict=True)) if all(shape) else 0
    size = DTYPES[dtype].size
    if max(span, math.prod(shape)) * size > MAX_BUFFER_BYTES:
        raise ExpressionError(f"`{name}` of shape {shape} exceeds {MAX_BUFFER_BYTES >> 30} GiB, the limit")
    if role != "in" and span < math.prod(shape):
        raise ExpressionError(f"the strides {strides} make elements of the output `{name}` overlap")
    if role in INPUT_ROLES:
        resolved["fill"] = _distribution(parameter, values)
    resolved["unordered"] = parameter["unordered"] and span == math.prod(shape) and span * size >= _PAGE
    resolved |= {"shape": shape, "strides": strides, "bytes": span * size}
    return resolved | {"fixed": parameter["fixed"], "rtol": parameter["rtol"], "atol": parameter["atol"]}


def in_parts(buffer: Resolved) -> Resolved:
    """A complex buffer as one of real numbers, with one more axis. Any other is returned as it is."""
    if not (part := DTYPES[buffer["dtype"]].part):
        return buffer
    shape, strides = [*buffer["shape"], 2], [*(2 * stride for stride in buffer["strides"]), 1]
    return buffer | {"dtype": part, "shape": shape, "strides": strides, "in_parts": True}


def with_tolerance(output: Resolved, tolerance: Tolerance) -> Resolved:
    """The output with whichever of `rtol` and `atol` the tolerance gives it."""
    changed = output.copy()
    for key in ("rtol", "atol"):
        given = tolerance[key]
        if (value := given.get(output["name"]) if isinstance(given, dict) else given) is not None:
            changed[key] = value
    return changed


def arrange(parameters: list[Resolved], size: int) -> int:
    """Give the inputs and outputs offsets after the end of an arena of `size` bytes. Returns its new size."""
    for parameter in parameters:
        padded = parameter.get("bytes", 0) // _PAGE * _PAGE + _PAGE
        if parameter["role"] in INPUT_ROLES:
            parameter["input_offsets"] = [size, size if parameter["fixed"] else size + padded]
            size = parameter["input_offsets"][1] + padded
        if parameter["role"] in OUTPUT_ROLES:
            parameter["output_offset"] = size
            size += padded
    return size


def geometry(launch: LaunchSpec | None, values: Values) -> list[int]:
    """Grid, block and dynamic shared bytes as seven numbers. Three more follow if there are clusters."""
    if not launch:
        return [0] * 7
    sizes: list[int] = []
    cluster = [(launch["cluster"], 3)] if "cluster" in launch else []
    for trees, length in ((launch["grid"], 3), (launch["block"], 3), (launch["shared_bytes"], 1), *cluster):
        sizes += [*(count(evaluate(tree, values)) for tree in trees), 1, 1, 1][:length]
    if max(sizes) >= 1 << 32:
        raise ExpressionError(f"{max(sizes)} is too large for a launch")
    if cluster and any(not size or blocks % size for blocks, size in zip(sizes[:3], sizes[7:], strict=True)):
        raise ExpressionError(f"the grid {sizes[:3]} is not a multiple of the cluster {sizes[7:]}")
    return sizes


def _amount(key: str, tree: Tree | None, values: Values) -> float | None:
    amount: float | None = evaluate(tree, values) if tree else None
    if amount is not None and not (isinstance(amount, int | float) and amount >= 0):
        raise ExpressionError(f"`{key}` is {amount!r}, which is not an amount")
    return amount


def work(harness: Harness, parameters: list[Resolved], values: Values) -> Work:
    """By default a call moves each input and output once. The largest input's type chooses the peak."""
    flops, moved = _amount("flops", harness["flops"], values), _amount("bytes", harness["bytes"], values)
    inputs = [p for p in parameters if p["role"] in INPUT_ROLES]
    outputs = [p for p in parameters if p["role"] in OUTPUT_ROLES]
    if moved is None:
        moved = sum(p["bytes"] for p in inputs + outputs)
    buffers = inputs or outputs
    floats = [p for p in buffers if DTYPES[p["dtype"]].is_float]
    largest = max(floats or buffers, key=lambda p: p["bytes"] // DTYPES[p["dtype"]].size, default=None)
    return {"flops": flops, "bytes": moved, "dtype": largest["dtype"] if largest else None}
