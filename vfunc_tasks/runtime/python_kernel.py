"""A Python function as a kernel: it gets torch tensors over the harness's own buffers."""

import contextlib
import ctypes
import inspect
import linecache
import os
import sys
from collections.abc import Callable
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from ..model.dtypes import DTYPES
from .device import Fault, Launch
from .messages import PythonEntry, Refusal
from .usercode import Scope, UserCode

if TYPE_CHECKING:
    from ..model.layout import Resolved
    from ..model.plan import Values

_TRITON_OPTIONS = ("num_warps", "num_stages", "num_ctas", "maxnreg")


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


def _tensor(parameter: "Resolved", address: int, emulated: bool) -> Any:
    import torch

    dtype, size = getattr(torch, DTYPES[parameter["dtype"]].numpy), parameter["bytes"]
    if not size:
        return torch.empty(parameter["shape"], dtype=dtype, device="cpu" if emulated else "cuda")
    if emulated:
        raw = torch.frombuffer((ctypes.c_char * size).from_address(address), dtype=torch.uint8)
    else:
        raw = bytes_on_gpu(address, size)
    return raw.view(dtype).as_strided(parameter["shape"], parameter["strides"])


def torch_arguments(
    parameters: list["Resolved"], values: list[Any], scalars: "Values", emulated: bool
) -> list[Any]:
    """`values` are the arguments that a compiled kernel would get."""
    import torch

    arguments: list[Any] = []
    for parameter, value in zip(parameters, values, strict=True):
        if parameter["role"] == "scalar":
            number = scalars[parameter["name"]]
            arguments.append(float(number) if DTYPES[parameter["dtype"]].is_float else int(number))
        elif parameter["role"] == "stream":
            arguments.append(None if emulated else torch.cuda.ExternalStream(value.value))
        else:
            arguments.append(_tensor(parameter, value.value, emulated))
    return arguments


def with_params(
    function: Callable[..., Any], values: "Values", for_kwargs: list[str]
) -> tuple[Callable[..., Any], "Values"]:
    """What to call for one variant, and its keywords. `for_kwargs` are the names that `**kwargs` gets.

    Triton's launch options that the function does not take are set on each launch that it makes.
    """
    parameters = inspect.signature(function).parameters
    names = [*parameters, *(for_kwargs if any(p.kind == p.VAR_KEYWORD for p in parameters.values()) else ())]
    keywords = {name: value for name, value in values.items() if name in names}
    options = {name: values[name] for name in _TRITON_OPTIONS if name in values and name not in keywords}
    if not (options and (jit := sys.modules.get("triton.runtime.jit"))):
        return function, keywords

    def with_options(*arguments: Any, **named: Any) -> Any:
        run = jit.JITFunction.run
        jit.JITFunction.run = lambda kernel, *args, **kwargs: run(kernel, *args, **kwargs | options)
        try:
            return function(*arguments, **named)
        finally:
            jit.JITFunction.run = run

    return with_options, keywords


def bind(user: UserCode, python: PythonEntry, params: "Values", arguments: list[Any]) -> tuple[Launch, Scope]:
    """Load the kernel's file and call its `setup`. The caller enters the scope before each launch."""
    scope = user.reset(python["root"], python["path"])
    linecache.clearcache()  # Triton reads a kernel's source through it

    def bound(name: str | None, leading: list[Any]) -> Any:
        title = f"{python['file']}:{name}"
        try:
            function = user.load(title)
        except Refusal as refusal:
            raise Refusal(str(refusal), mismatch=True, read=refusal.details.get("read", [])) from None
        signature = inspect.signature(function)
        function, keywords = with_params(function, params, python.get("for_kwargs", []))
        try:
            signature.bind(*leading, *arguments, **keywords)
        except TypeError as error:
            raise Refusal(f"{title} cannot be called as the signature says: {error}", mismatch=True) from None

        def call() -> Any:
            try:
                with user.running(title):
                    return function(*leading, *arguments, **keywords)
            except Refusal as refusal:
                excess = str(refusal) if "OutOfResources" in str(refusal) else ""
                raise Fault(str(refusal), excess=excess, read=refusal.details["read"]) from None

        return call

    state = bound(python["setup"], [])() if python["setup"] else None
    launch: Launch = bound(python["entry"], [] if state is None else [state])
    return launch, scope
