"""Lets Python code that is written for a GPU run without one: torch on the CPU, Triton in its interpreter."""

from importlib.util import find_spec


def redirect_to_cpu(claimed: str) -> None:
    """torch must be importable, and TRITON_INTERPRET set.

    Users' code is told that its tensors are on the `claimed` device. A kernel's wrapper must hear of a GPU,
    or its check of the device would fail, or its fallback would run in place of the kernel.
    """
    from . import torch_cuda

    torch_cuda.install(claimed)
    if not find_spec("triton"):
        return
    try:
        from . import accesses, autotuning, libdevice, narrow_floats, triton_limits
    except ImportError:
        return  # a kernel that needs Triton reports this when it imports it
    narrow_floats.install()
    libdevice.install()
    triton_limits.install(claimed)
    accesses.install()
    autotuning.install()
