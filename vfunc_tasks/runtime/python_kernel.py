"""Imports torch for Python kernels and references, and lets them run without a GPU."""

import contextlib
import os
from types import SimpleNamespace
from typing import Any

from .messages import Refusal


def import_torch(emulated: bool, who: str = "Python kernels need") -> None:
    if emulated:
        os.environ["TRITON_INTERPRET"] = "1"
    try:
        import torch
    except (ImportError, OSError) as error:
        if isinstance(error, ModuleNotFoundError) and error.name == "torch":
            raise Refusal(f"{who} torch: pip install torch triton", skip=True) from None
        raise Refusal(f"torch is installed, but cannot be imported: {error}") from None
    if emulated:
        _redirect_to_cpu(torch)
    elif not torch.cuda.is_available():
        raise Refusal("the installed torch cannot use this GPU", skip=True)


def _redirect_to_cpu(torch: Any) -> None:
    """Make torch use the CPU wherever the GPU is asked for, and let Triton's interpreter run without one."""

    class OnCpu(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
        def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            if function == torch.Tensor.is_cuda.__get__:
                return True
            if function is torch.Tensor.cuda:
                return args[0]
            named = {key: _on_cpu(value) for key, value in (kwargs or {}).items()}
            return function(*(map(_on_cpu, args) if function is torch.Tensor.to else args), **named)

    def _on_cpu(value: Any) -> Any:
        return "cpu" if isinstance(value, str | torch.device) and str(value).startswith("cuda") else value

    OnCpu().__enter__()
    set_default_device = torch.set_default_device
    torch.set_default_device = lambda device: None if _on_cpu(device) == "cpu" else set_default_device(device)
    torch.cuda.synchronize = lambda device=None: None
    torch.cuda.current_device = lambda: 0
    torch.cuda.device = lambda device: contextlib.nullcontext()
    try:
        import triton
    except ImportError:
        return
    cpu = torch.device("cpu")
    triton.runtime.driver.set_active(SimpleNamespace(get_active_torch_device=lambda: cpu))
    # Tuning needs a GPU, so try only the first configuration. Each of them must give the right answer.
    autotune = triton.autotune
    triton.autotune = lambda configs, *args, **kwargs: autotune(list(configs)[:1], *args, **kwargs)
    _interpret_bf16()


def _interpret_bf16() -> None:
    """Compute bf16 in f32. Triton's interpreter treats its bits as an integer, which fails right kernels."""
    import numpy as np
    from triton.language import bfloat16, float32
    from triton.runtime.interpreter import InterpreterBuilder, TensorHandle

    dot, binary = InterpreterBuilder.create_dot, InterpreterBuilder.binary_op

    def wide(value: Any) -> Any:
        if value.dtype.scalar != bfloat16:
            return value
        return TensorHandle((value.data.astype(np.uint32) << 16).view(np.float32), float32)

    def binary_op(builder: Any, left: Any, right: Any, operation: Any) -> Any:
        result = binary(builder, wide(left), wide(right), operation)
        if left.dtype.scalar != bfloat16 or result.data.dtype != np.float32:
            return result
        bits = result.data.view(np.uint32)
        return TensorHandle(((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype(np.uint16), bfloat16)

    InterpreterBuilder.create_dot = lambda builder, a, b, *rest: dot(builder, wide(a), wide(b), *rest)
    InterpreterBuilder.binary_op = binary_op


def bytes_on_gpu(address: int, size: int, owner: object = None) -> Any:
    """A tensor over memory that torch did not allocate. It keeps `owner` alive."""
    import torch

    interface = {"shape": (size,), "typestr": "|u1", "data": (address, False), "version": 2}
    return torch.as_tensor(SimpleNamespace(__cuda_array_interface__=interface, owner=owner), device="cuda")
