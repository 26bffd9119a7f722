"""bf16 and fp8 in Triton's interpreter, which treats their bits as integers and rounds them wrongly."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import triton.language as tl
from triton.runtime.interpreter import InterpreterBuilder, ReduceOps, ScanOps, TensorHandle

_NARROW = {"bf16": torch.bfloat16, "fp8e4nv": torch.float8_e4m3fn, "fp8e5": torch.float8_e5m2}
_FLOATS = _NARROW | {"fp16": torch.float16, "fp32": torch.float32, "fp64": torch.float64}


def _name(dtype: Any) -> str:
    return str(dtype.scalar.name)


def widened(value: Any) -> Any:
    """A narrow value as float32, and any other as it is."""
    if not isinstance(value, TensorHandle) or _name(value.dtype) not in _NARROW:
        return value
    bits = torch.from_numpy(np.array(value.data).view(f"i{value.data.itemsize}"))
    return TensorHandle(bits.view(_NARROW[_name(value.dtype)]).float().numpy(), tl.float32)


def _rounded(data: Any, dtype: Any, towards_zero: bool = False) -> Any:
    """As a GPU converts: to the nearest, ties to even; fp8 saturates."""
    kind, exact = _FLOATS[_name(dtype)], torch.from_numpy(np.array(data, dtype=np.float64))
    if kind.itemsize == 1:
        exact = exact.clamp(-torch.finfo(kind).max, torch.finfo(kind).max)
    nearest = exact.to(kind)
    bits = nearest.view(getattr(torch, f"int{8 * kind.itemsize}")).numpy()
    if towards_zero:
        bits = bits - (nearest.double().abs() > exact.abs()).numpy().astype(bits.dtype)
    return TensorHandle(bits.view(f"{'u' if _name(dtype) in _NARROW else 'f'}{kind.itemsize}"), dtype.scalar)


def _in_float32(operation: Callable[..., Any]) -> Callable[..., Any]:
    """For an operation whose result has the type of its first operand, unless it is a comparison."""

    def compute(builder: Any, first: Any, *rest: Any) -> Any:
        if _name(first.dtype) not in _NARROW:
            return operation(builder, first, *rest)
        result = operation(builder, widened(first), *map(widened, rest))
        return _rounded(result.data, first.dtype) if result.data.dtype.kind == "f" else result

    return compute


def _along_an_axis_in_float32(operation: Callable[..., Any]) -> Callable[..., Any]:
    """For a reduction or a scan, which may return indices beside its values."""

    def compute(self: Any, value: Any, *args: Any, **kwargs: Any) -> Any:
        if _name(value.dtype) not in _NARROW:
            return operation(self, value, *args, **kwargs)

        def narrowed(part: Any) -> Any:
            if _name(part.dtype) != "fp32":
                return part
            data = _rounded(part.handle.data, value.dtype).data
            return self.to_tensor(data if part.type.is_block() else data[0], value.dtype)

        result = operation(self, self.to_tensor(widened(value.handle).data, tl.float32), *args, **kwargs)
        return [*map(narrowed, result)] if isinstance(result, tuple | list) else narrowed(result)

    return compute


def install() -> None:
    builder = InterpreterBuilder
    cast, convert, dot = builder.cast_impl, builder.create_fp_to_fp, builder.create_dot

    def cast_impl(self: Any, value: Any, dtype: Any) -> Any:
        if _name(dtype) in _NARROW:
            return _rounded(widened(value).data, dtype)
        return cast(self, widened(value), dtype)

    def create_fp_to_fp(self: Any, value: Any, dtype: Any, rounding: Any) -> Any:
        if _name(value.dtype) not in _FLOATS or _name(dtype) not in _FLOATS:
            return convert(self, value, dtype, rounding)
        return _rounded(widened(value).data, dtype, towards_zero=str(rounding).endswith("RTZ"))

    builder.cast_impl, builder.create_fp_to_fp = cast_impl, create_fp_to_fp
    for owner, name in (
        (ReduceOps, "sum"),
        (ReduceOps, "min_max"),
        (ScanOps, "cumsum"),
        (ScanOps, "cumprod"),
    ):
        setattr(owner, name, _along_an_axis_in_float32(getattr(owner, name)))
    builder.create_dot = lambda self, a, b, *rest: dot(self, widened(a), widened(b), *rest)
    builder.get_bf16 = lambda self, value: _rounded([value], tl.bfloat16)
    for name in ("binary_op", "unary_op", "create_fma", "create_clampf"):
        setattr(builder, name, _in_float32(getattr(builder, name)))
    # A GPU's minimum and maximum drop a NaN. Those of older interpreters do not.
    builder.create_minnumf = lambda self, a, b: self.binary_op(a, b, np.fmin)
    builder.create_maxnumf = lambda self, a, b: self.binary_op(a, b, np.fmax)
