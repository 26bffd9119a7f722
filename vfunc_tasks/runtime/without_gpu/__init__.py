"""Lets Python code that is written for a GPU run without one: torch on the CPU, Triton in its interpreter."""

from importlib.util import find_spec


def redirect_to_cpu() -> None:
    """torch must be importable, and TRITON_INTERPRET set."""
    from . import torch_cuda

    torch_cuda.install()
    if not find_spec("triton"):
        return
    try:
        from . import accesses, autotuning, libdevice, narrow_floats, triton_limits
    except ImportError:
        return  # a kernel that needs Triton reports this when it imports it
    for module in (narrow_floats, libdevice, triton_limits, accesses, autotuning):
        module.install()
