"""libdevice for Triton's interpreter, which has none. Common functions are computed; others need a GPU."""

import inspect
import math
from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np
import torch
import triton.language as tl
from triton.runtime import interpreter

from . import records

_AS_IN_TORCH = """abs acos acosh asin asinh atan atan2 atanh ceil copysign cos cosh erf erfc erfinv exp exp2
expm1 floor fmod hypot isinf isnan lgamma log log10 log1p log2 pow rsqrt signbit sin sinh sqrt tan tanh
trunc"""
# They take float64 tensors, and the result is rounded once.
_FUNCTIONS: dict[str, Callable[..., Any]] = {name: getattr(torch, name) for name in _AS_IN_TORCH.split()} | {
    "exp10": lambda x: 10**x,
    "cbrt": lambda x: x.abs().pow(1 / 3).copysign(x),
    "sinpi": lambda x: torch.sin(math.pi * x),
    "cospi": lambda x: torch.cos(math.pi * x),
    "round": lambda x: torch.floor(x.abs() + 0.5).copysign(x),
    "rint": torch.round,
    "nearbyint": torch.round,
    "finitef": torch.isfinite,
    "isfinited": torch.isfinite,
    "saturatef": lambda x: x.nan_to_num(0).clamp(0, 1),
    "normcdf": torch.special.ndtr,
    "normcdfinv": torch.special.ndtri,
    "erfcx": torch.special.erfcx,
    "fma": lambda x, y, z: x * y + z,
    "fast_dividef": torch.div,
    "div_rn": torch.div,
    "add_rn": torch.add,
    "sub_rn": torch.sub,
    "mul_rn": torch.mul,
    "rcp_rn": torch.reciprocal,
}
_FAST = "sin cos tan tanh exp exp10 log log2 log10 pow"
_FUNCTIONS |= {f"fast_{name}f": _FUNCTIONS[name] for name in _FAST.split()}
_FUNCTIONS |= {f"{name}_rn": _FUNCTIONS[name] for name in ("sqrt", "rsqrt", "fma")}


def _stand_in(name: str) -> Callable[..., Any]:
    def call(*arguments: Any, **options: Any) -> Any:
        values = [interpreter.interpreter_semantic.to_tensor(each) for each in arguments]
        if name not in _FUNCTIONS or not values or values[0].dtype not in (tl.float32, tl.float64):
            records.needs_gpu(f"libdevice.{name}" + (f" of {values[0].dtype}" if values else ""))
        first, shape = values[0], max((each.shape for each in values), key=len)
        data = _FUNCTIONS[name](
            *(torch.from_numpy(each.handle.data.astype(np.float64)) for each in values)
        ).numpy()
        dtype = tl.int1 if data.dtype == bool else first.dtype
        handle = interpreter.TensorHandle(
            data if dtype == tl.int1 else data.astype(first.handle.data.dtype), dtype
        )
        return tl.tensor(handle, tl.block_type(dtype, list(data.shape)) if shape else dtype)

    return call


def install() -> None:
    for module in map(
        import_module, ("triton.language.extra.libdevice", "triton.language.extra.cuda.libdevice")
    ):
        for name, function in inspect.getmembers(module, inspect.isfunction):
            if function.__module__.endswith("libdevice"):
                setattr(module, name, _stand_in(name))
