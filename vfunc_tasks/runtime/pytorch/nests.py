"""Names the tensors and numbers in nested arguments and results, and chooses the buffer that holds each."""

import dataclasses
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch

from ...model.dtypes import DTYPES
from ...model.layout import Resolved
from ...model.plan import Role
from ..messages import Leaf, Refusal

RESULT = "result"
MAX_DEPTH, MAX_LEAVES = 32, 4096
_NAMES = {getattr(torch, dtype.numpy): name for name, dtype in DTYPES.items()}
_UNSIGNED = {1: torch.uint8, 2: torch.uint16, 4: torch.uint32, 8: torch.uint64}
_SIGNED = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_NUMBERS = {"bool": torch.bool, "int": torch.int64, "float": torch.float64, "complex": torch.complex128}


def weights(module: Any) -> dict[str, Any]:
    """A module's parameters and buffers, under the names that they had before `torch.compile`."""
    named = (*module.named_parameters(), *module.named_buffers())
    return {name.replace("_orig_mod.", ""): tensor for name, tensor in named}


def _parts(value: Any, name: str) -> dict[Any, tuple[str, Any]] | None:
    """By key or index: the name and the value of each part of a nest. None for anything else."""
    if dataclasses.is_dataclass(value) and not isinstance(value, Mapping | type):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if not isinstance(value, Mapping | tuple | list):
        return None
    items = value.items() if isinstance(value, Mapping) else enumerate(value)
    return {k: (f"{name}.{k}" if isinstance(k, str) else f"{name}[{k!r}]", item) for k, item in items}


def with_names(value: Any, name: str) -> Any:
    """A nest of plain tuples, lists and dicts that has the names which `walk` gives in place of values."""
    if (parts := _parts(value, name)) is None:
        return None if value is None else name
    named = {key: with_names(item, inner) for key, (inner, item) in parts.items()}
    return (
        named
        if not isinstance(value, tuple | list)
        else (list if isinstance(value, list) else tuple)(named.values())
    )


def filled(nest: Any, values: dict[str, Any]) -> Any:
    """The inverse of `with_names`."""
    if isinstance(nest, dict):
        return {key: filled(item, values) for key, item in nest.items()}
    return (
        type(nest)(filled(item, values) for item in nest)
        if isinstance(nest, tuple | list)
        else values.get(nest)
    )


def walk(value: Any, name: str, depth: int = 0) -> Iterator[tuple[str, Any]]:
    """What is inside tuples, lists, dicts and dataclasses, each with the path to it. None is left out."""
    if depth > MAX_DEPTH:
        raise Refusal(f"`{name[:40]}...` is nested more than {MAX_DEPTH} deep, the limit")
    if (parts := _parts(value, name)) is not None:
        for inner, item in parts.values():
            yield from walk(item, inner, depth + 1)
    elif value is not None:
        yield name, value.item() if isinstance(value, np.generic) else value


def is_dense(value: Any) -> bool:
    """A subclass does not count, since it could put off its work until it is read."""
    if type(value) not in (torch.Tensor, torch.nn.Parameter):
        return False
    return value.layout == torch.strided and not (value.is_nested or value.is_meta or value.is_quantized)


def leaf_of(value: Any) -> Leaf | None:
    """None if it is neither a dense tensor nor a number."""
    if is_dense(value):
        return {"type": str(value.dtype), "shape": list(value.shape)}
    if type(value) is int and not -(1 << 63) <= value < 1 << 63:
        return None
    return {"type": type(value).__name__, "shape": []} if type(value).__name__ in _NUMBERS else None


def describe(value: Any) -> str:
    if not isinstance(value, torch.Tensor):
        return f"of type {type(value).__name__}"
    return "a tensor that is not dense" if type(value) is torch.Tensor else f"a {type(value).__name__}"


def torch_type(leaf: Leaf) -> Any:
    return _NUMBERS.get(leaf["type"]) or getattr(torch, leaf["type"].removeprefix("torch."))


def plain(tensor: Any) -> Any:
    return tensor.detach().resolve_conj().resolve_neg()


def storable(tensor: Any) -> Any:
    """The same bits, in a type that a signature could name."""
    return plain(tensor) if tensor.dtype in _NAMES else plain(tensor).view(_UNSIGNED[tensor.itemsize])


def _is_widened(dtype: Any) -> bool:
    """Whether a type that no signature could name is compared by value. Packed types match bit for bit."""
    return dtype not in _NAMES and (dtype.is_complex or str(dtype).startswith("torch.float8"))


def comparable(value: Any, leaf: Leaf) -> Any:
    """A result as the tensor that its buffer holds."""
    if not isinstance(value, torch.Tensor):
        return torch.tensor(value, dtype=torch_type(leaf), device="cpu")
    if _is_widened(value.dtype):
        return plain(value).to(torch.complex64 if value.is_complex() else torch.float32)
    return storable(value)


def from_buffer(tensor: Any, leaf: Leaf) -> Any:
    """The inverse of `comparable`, for a buffer whose complex numbers are in parts."""
    dtype = torch_type(leaf)
    tensor = torch.view_as_complex(tensor) if dtype.is_complex else tensor
    tensor = tensor.to(dtype) if _is_widened(dtype) else tensor.view(dtype)
    return tensor.item() if leaf["type"] in _NUMBERS else tensor


def default_rtol(leaf: Leaf) -> float | None:
    """None if that of its buffer's type is right. A Python float has usually been computed in f32."""
    if leaf["type"] in ("float", "complex"):
        return DTYPES["f32"].rtol
    dtype = torch_type(leaf)
    return (2 if dtype.is_complex else 1.04) * torch.finfo(dtype).eps if _is_widened(dtype) else None


def bits(tensor: Any) -> Any:
    """A view as integers. A copy of it keeps poison as it is, where a copy of bools might not."""
    tensor = plain(tensor)
    real = torch.view_as_real(tensor) if tensor.is_complex() else tensor
    return real.view(_SIGNED[real.itemsize])


def buffer_for(name: str, role: Role, tensor: Any) -> Resolved:
    """An input keeps its strides and its alignment. An output is contiguous."""
    shape = list(tensor.shape)
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    strides = strides if role == "out" else list(tensor.stride())
    span = 1 + sum((n - 1) * stride for n, stride in zip(shape, strides, strict=True)) if all(shape) else 0
    buffer = Resolved(name=name, role=role, dtype=_NAMES[tensor.dtype], shape=shape, strides=strides)
    buffer |= {
        "bytes": span * tensor.itemsize,
        "fixed": False,
        "unordered": False,
        "rtol": None,
        "atol": None,
    }
    if role == "out":
        return buffer | {"returned": True}
    misalignment: int = tensor.storage_offset() * tensor.itemsize % 16
    return buffer | {"fill": ["normal", 0, 1], "misalignment": misalignment}
