"""What Triton's interpreter cannot do skips the kernel as needing a GPU, instead of failing it."""

import re
import traceback
from types import SimpleNamespace
from typing import Any, NoReturn

import numpy as np
import torch
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.runtime.interpreter import GridExecutor, InterpretedFunction, InterpreterBuilder

from . import records
from .torch_cuda import DEVICE

_PROPERTIES = {
    "max_shared_mem": DEVICE.shared_memory_per_block_optin,
    "max_num_regs": DEVICE.regs_per_multiprocessor,
    "multiprocessor_count": DEVICE.multi_processor_count,
    "warpSize": DEVICE.warp_size,
}


class _Uncompiled:
    """Stands for the compiled kernel that a launch or `warmup` returns."""

    def __bool__(self) -> bool:
        """The interpreter's own launch returns None, for which code may test."""
        return False

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("__"):
            raise AttributeError(name)
        records.needs_gpu(f"`{name}` of a compiled Triton kernel")


def _limit(error: BaseException) -> str:
    """The interpreter's limit that caused the error; empty if the kernel may be to blame."""
    if isinstance(error, NotImplementedError):
        return f"Triton's interpreter says: {error}"
    if isinstance(error, AttributeError):
        # A loop's counter and a float argument are Python's numbers here, and tensors when compiled.
        if type(error.obj) in (int, float) and (
            error.name == "dtype" or hasattr(tl.tensor, error.name or "")
        ):
            return f"in Triton's interpreter a plain number has no `{error.name}`"
        if isinstance(error.obj, InterpreterBuilder):
            return f"Triton's interpreter lacks `{error.name}`"
    if isinstance(error, TypeError) and "only 0-dimensional arrays" in str(error):
        return "this version of Triton's interpreter cannot loop to a bound that is known only at run time"
    if re.search(r"Did you forget to add @triton\.jit|Unsupported data type", str(error)):
        return "Triton's interpreter cannot run this function"
    return ""


def _refuse_timing(*arguments: object) -> NoReturn:
    records.needs_gpu("timing with Triton")


def install(claimed: str) -> None:
    launch, run = GridExecutor.__call__, InterpretedFunction.run

    def launch_or_skip(self: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            with np.errstate(all="ignore"):  # a GPU does not warn of an overflow or a NaN
                return launch(self, *args, **kwargs)
        except Exception as error:
            cause: BaseException = error
            while cause.__cause__:
                cause = cause.__cause__
            if limit := _limit(cause):
                stack = traceback.walk_tb(cause.__traceback__)
                own = [(frame.f_code.co_filename, line) for frame, line in stack if records.is_users(frame)]
                records.needs_gpu(limit, own[-1] if own else None)
            raise

    def run_uncompiled(self: Any, *args: Any, **kwargs: Any) -> Any:
        run(self, *args, **kwargs)
        return _Uncompiled()

    GridExecutor.__call__, InterpretedFunction.run = launch_or_skip, run_uncompiled
    InterpreterBuilder.create_inline_asm = lambda *arguments: records.needs_gpu("inline assembly")
    driver = SimpleNamespace(
        get_active_torch_device=lambda: torch.device(claimed),
        get_current_device=lambda: 0,
        get_current_stream=lambda device=None: 0,
        get_current_target=lambda: GPUTarget("cuda", 10 * DEVICE.major + DEVICE.minor, DEVICE.warp_size),
        utils=SimpleNamespace(get_device_properties=lambda device: _PROPERTIES),
        get_benchmarker=_refuse_timing,
        get_device_interface=_refuse_timing,
    )
    triton.runtime.driver.set_active(driver)
