"""The Python kernels and extensions that a runner has loaded."""

import ctypes
import linecache
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch

from ...model.dtypes import DTYPES
from ...model.layout import Resolved
from ...model.plan import Values
from ..device import Kernel
from ..messages import CaseLayout, PythonKernel, Refusal, TensorCall
from ..python_kernel import bytes_on_gpu
from ..usercode import Scope, UserCode
from ..workspace import Workspace
from . import arguments, extensions
from .allocator import GpuAllocator, HostAllocator
from .calls import Caller, DeclaredCaller, Function
from .process_state import ProcessState
from .tensor_calls import TensorCaller

if TYPE_CHECKING:
    from ..gpu import GpuDevice


class PythonKernels:
    def __init__(
        self, gpu: "GpuDevice | None", ask_parent: Callable[[object], Any], adapter_for: Callable[..., Any]
    ) -> None:
        """`adapter_for` is that of `problems`, which builds on this package."""
        self._adapter_for = adapter_for
        self._user, self._device = UserCode(), "cuda" if gpu else "cpu"
        self._allocator = GpuAllocator(gpu) if gpu else HostAllocator()
        self._state = ProcessState(lambda: self._user.tracker.log.root)
        self._builder = extensions.Builder(self._user, self._state, ask_parent)
        self._loaded: dict[str, tuple[Scope, PythonKernel]] = {}
        self._callers: dict[str, Caller] = {}

    def forget(self) -> None:
        """Before another case. torch.compile would remember the last one's shapes, and compile for any."""
        self._loaded.clear()
        self._callers.clear()
        if "torch._dynamo" in sys.modules:
            torch.compiler.reset()
        self._allocator.release()
        self._allow_tf32_in_cudnn(True)

    def _allow_tf32_in_cudnn(self, allowed: bool) -> None:
        torch.backends.cudnn.allow_tf32 = allowed
        self._state.accept_settings()

    def enter(self, name: str) -> None:
        if name in self._loaded:
            scope, kernel = self._loaded[name]
            self._user.enter(scope)
            self._builder.serve(kernel)

    def has_changed_process(self, name: str) -> bool:
        return name in self._loaded and self._state.changed

    def notes(self, name: str) -> list[str]:
        return self._callers[name].notes if name in self._callers else []

    def files_read(self) -> list[str]:
        return self._user.files_read()

    def load(
        self, name: str, kernel: PythonKernel, case: CaseLayout, workspace: Workspace, values: list[Any]
    ) -> Kernel:
        """Import the kernel and call its `setup`. `values` are the arguments that a compiled kernel gets."""
        python, parameters, call = kernel["python"], case["parameters"], case["call"]
        self._loaded[name] = self._user.reset(python["root"], python["path"]), kernel
        self.enter(name)
        linecache.clearcache()  # Triton reads a kernel's source through it
        self._allocator.poison(0xFF)
        if call or "is_reference" in python:  # as in the oracle, or the reference would fail its own test
            self._allow_tf32_in_cudnn(False)
        pairs = zip(parameters, values, strict=True)
        buffers = {each["name"]: self._argument(each, value, kernel["values"]) for each, value in pairs}
        known = {"device": self._device} | kernel["values"]
        entry = self._function(kernel, str(python["entry"]), known, call)
        setup = self._function(kernel, python["setup"], known, None) if python["setup"] else None
        if call:
            tensor_caller = self._callers[name] = TensorCaller(self._user, self._allocator, buffers, kernel)
            return tensor_caller.bind(entry, setup, call, parameters)
        caller = self._callers[name] = DeclaredCaller(self._user, self._allocator, buffers, kernel)
        if "is_reference" in python:
            return caller.bind_reference(entry.title, known, parameters, workspace)
        return caller.bind(entry, setup, parameters, workspace, case["site"])

    def _callable(
        self, kernel: PythonKernel, title: str, known: dict[str, Any], call: TensorCall | None
    ) -> Any:
        python, seed, adapter = kernel["python"], call["seed"] if call else 0, None
        if call and "problem" in call:
            values = kernel["params"] | kernel["values"]
            adapter = self._adapter_for(call["problem"], self._user, values, self._device, seed)
        if "is_extension" in python:
            self._state.has_operators = True
            function = extensions.entry_of(kernel["library"], str(python["entry"]), python["file"])
            return adapter.adapted(function) if adapter else function
        if adapter:
            return adapter.reference() if "is_reference" in python else adapter.entry(title)
        return arguments.load_callable(self._user, title, known | kernel["params"], seed)

    def _function(
        self, kernel: PythonKernel, name: str, known: dict[str, Any], call: TensorCall | None
    ) -> Function:
        title = f"{kernel['python']['file']}:{name}"
        try:
            return Function(title, self._callable(kernel, title, known, call))
        except extensions.NotBuilt as failure:
            raise failure.refusal from None
        except Refusal as refusal:
            if refusal.details.get("skip"):
                raise
            raise Refusal(str(refusal), mismatch=True, read=refusal.details.get("read", [])) from None

    def _argument(self, parameter: Resolved, value: Any, scalars: Values) -> Any:
        if parameter["role"] == "stream":
            return None if self._device == "cpu" else torch.cuda.ExternalStream(value.value)
        kind = DTYPES[parameter["dtype"]]
        if parameter["role"] == "scalar":
            return (float if kind.is_float else int)(scalars[parameter["name"]])
        dtype, size = getattr(torch, kind.numpy), parameter["bytes"]
        if not size:
            return torch.empty(parameter["shape"], dtype=dtype, device=self._device)
        if self._device == "cpu":
            raw = torch.frombuffer((ctypes.c_char * size).from_address(value.value), dtype=torch.uint8)
        else:
            raw = bytes_on_gpu(value.value, size)
        return raw.view(dtype).as_strided(parameter["shape"], parameter["strides"])
