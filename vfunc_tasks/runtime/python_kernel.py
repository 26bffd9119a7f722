"""Imports torch for Python kernels and references, and lets them run without a GPU."""

import os
from types import SimpleNamespace
from typing import Any

from .messages import Refusal


def import_torch(emulated: bool, for_harness: bool = False) -> None:
    if emulated:
        os.environ["TRITON_INTERPRET"] = "1"
    try:
        import torch
    except (ImportError, OSError) as error:
        if isinstance(error, ModuleNotFoundError) and error.name == "torch":
            who = "the harness needs" if for_harness else "Python kernels need"
            raise Refusal(f"{who} torch: pip install torch triton", skip=True) from None
        raise Refusal(f"torch is installed, but cannot be imported: {error}") from None
    if emulated:
        from .without_gpu import redirect_to_cpu

        redirect_to_cpu("cpu" if for_harness else "cuda:0")
    elif not torch.cuda.is_available():
        raise Refusal("the installed torch cannot use this GPU", skip=True)


def bytes_on_gpu(address: int, size: int, owner: object = None) -> Any:
    """A tensor over memory that torch did not allocate. It keeps `owner` alive."""
    import torch

    interface = {"shape": (size,), "typestr": "|u1", "data": (address, False), "version": 2}
    return torch.as_tensor(SimpleNamespace(__cuda_array_interface__=interface, owner=owner), device="cuda")
