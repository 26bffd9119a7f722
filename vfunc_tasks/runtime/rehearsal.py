"""A process that calls a Python kernel on empty host memory. Triton compiles it, and launches nothing.

The runner then finds the code in Triton's cache. Nothing else comes of it: where a rehearsal fails, or
compiles for other values than the real call has, the runner compiles as it would have without.
"""

import os
import signal
from types import SimpleNamespace
from typing import Any

from ..model.gpu import Gpu
from .arena import EmptyArena
from .cpu import HostDevice
from .messages import CaseLayout, PythonKernel
from .serve import Service, serve
from .workspace import Workspace

_OTHER_WORK_SECONDS = 2  # of the CPU between two compiles: torch's own operators really run here


def _limit_other_work(seconds: float) -> None:
    """The signal ends the process."""
    signal.setitimer(signal.ITIMER_PROF, seconds)


def _compile_in_place_of_launching(gpu: Gpu) -> None:
    import torch
    from triton.backends.compiler import GPUTarget
    from triton.runtime import JITFunction, driver

    from .without_gpu import torch_cuda

    device, run = torch_cuda.DEVICE, JITFunction.run
    device.name, device.multi_processor_count = gpu["name"], gpu["multiprocessors"]
    device.major, device.minor = divmod(gpu["capability"], 10)
    torch_cuda.install("cuda:0")
    stand_in = SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", gpu["capability"], 32),
        get_active_torch_device=lambda: torch.device("cuda:0"),
    )
    driver.set_active(stand_in)

    def compile_only(kernel: Any, *arguments: Any, **named: Any) -> Any:
        _limit_other_work(0)
        compiled = run(kernel, *arguments, **named | {"warmup": True})
        _limit_other_work(_OTHER_WORK_SECONDS)
        return compiled

    JITFunction.run = compile_only


class Rehearsal(Service):
    def rehearse(self, gpu: Gpu, case: CaseLayout, kernel: PythonKernel) -> None:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""  # another process may be timing
        _compile_in_place_of_launching(gpu)
        from .problems import adapter_for
        from .pytorch.kernels import PythonKernels

        workspace = Workspace(HostDevice(), EmptyArena(), case["parameters"], "nothing")
        kernels = PythonKernels(None, lambda question: os._exit(0), adapter_for)
        _limit_other_work(_OTHER_WORK_SECONDS)
        loaded = kernels.load("", kernel, case, workspace, workspace.arguments(case["scalars"], {}))
        loaded.prepare(0, 0)
        loaded.launch()


if __name__ == "__main__":
    serve(Rehearsal())
