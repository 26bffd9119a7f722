"""A process that calls a Python kernel on empty host memory. Triton compiles it, and launches nothing.

The runner then finds the code in Triton's cache. Nothing else comes of it: where a rehearsal fails, or
compiles for other values than the real call has, the runner compiles as it would have without.
"""

import contextlib
import os
import signal
import sys
import tempfile
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any, NoReturn

from ..model import environment
from ..model.gpu import Gpu
from ..system.installed import is_standard
from . import provenance
from .arena import EmptyArena
from .cpu import HostDevice
from .messages import CaseLayout, PythonKernel
from .serve import Service, serve
from .workspace import Workspace

# Audit events of these modules may reach beyond the process, apart from those that only look.
_ACTING = ("os.", "subprocess.", "socket.", "sqlite3.", "fcntl.", "ctypes.dl")
_LOOKING = {"os.listdir", "os.scandir", "os.walk", "os.chdir", "os.putenv", "os.unsetenv"}
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC


def _give_up(*arguments: object, **named: object) -> NoReturn:
    os._exit(0)


class _Restraint:
    """The project's code computes on garbage here, and runs again in the runner. So it must leave no trace.

    What it prints is dropped. The process ends before it writes a file, starts a process, opens a socket or
    loads unknown native code, and once it has used up its `seconds`. Triton's compiler is exempt.
    """

    def __init__(self, seconds: float) -> None:
        import torch

        # These open files for writing in native code. The first is behind `torch.save`.
        torch._C.PyTorchFileWriter = torch.from_file = torch.UntypedStorage.from_file = _give_up
        sys.dont_write_bytecode = True
        tempfile.gettempdir()  # the first call writes a file
        self._caches = tuple(environment.pick(environment.JIT_CACHES).values())
        self._log, self._nowhere = os.dup(1), os.open(os.devnull, os.O_WRONLY)
        self._seconds = seconds
        self._restrain(True)
        sys.addaudithook(self._audit)

    def _restrain(self, on: bool) -> None:
        self._is_on = on
        for stream in (sys.stdout, sys.stderr):
            stream.flush()
        for descriptor in (1, 2):
            os.dup2(self._nowhere if on else self._log, descriptor)
        left = signal.setitimer(signal.ITIMER_REAL, self._seconds if on else 0)[0]  # its signal is fatal
        self._seconds = left or self._seconds

    @contextlib.contextmanager
    def lifted(self) -> Iterator[None]:
        self._restrain(False)
        try:
            yield
        finally:
            self._restrain(True)

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if self._is_on and self._may_leave_a_trace(event, arguments):
            _give_up()

    def _may_leave_a_trace(self, event: str, arguments: tuple[Any, ...]) -> bool:
        if event == "open":
            return bool(arguments[2] & _WRITING) and arguments[0] != os.devnull
        if event == "import":  # it has a file only for an extension module
            module, file = arguments[:2]
            is_known = module.partition(".")[0] in provenance.KNOWN_PACKAGES
            return bool(file) and not (is_known or is_standard(file))
        if event == "os.mkdir":  # torch makes its cache's folder when it is imported
            return arguments[0] not in self._caches
        return event.startswith(_ACTING) and event not in _LOOKING


def _pretend_to_have(gpu: Gpu) -> None:
    import torch
    from triton.backends.compiler import GPUTarget
    from triton.runtime import driver

    from .without_gpu import torch_cuda

    device = torch_cuda.DEVICE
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


def _compile_in_place_of_launching(restraint: _Restraint) -> None:
    from triton.runtime import JITFunction

    run = JITFunction.run

    def compile_only(kernel: Any, *arguments: Any, **named: Any) -> Any:
        kernel.pre_run_hooks = []  # they are the project's code
        with restraint.lifted():
            return run(kernel, *arguments, **named | {"warmup": True})

    JITFunction.run = compile_only


class Rehearsal(Service):
    def rehearse(self, gpu: Gpu, case: CaseLayout, kernel: PythonKernel, seconds: float) -> None:
        """`seconds` is for all but the compiles: torch's own operators really run here, on the CPU."""
        os.environ["CUDA_VISIBLE_DEVICES"] = ""  # another process may be timing
        _pretend_to_have(gpu)
        from .problems import adapter_for
        from .pytorch.kernels import PythonKernels

        workspace = Workspace(HostDevice(), EmptyArena(), case["parameters"], "nothing")
        kernels = PythonKernels(None, _give_up, adapter_for)
        _compile_in_place_of_launching(_Restraint(seconds))
        loaded = kernels.load("", kernel, case, workspace, workspace.arguments(case["scalars"], {}))
        loaded.prepare(0, 0)
        loaded.launch()


if __name__ == "__main__":
    serve(Rehearsal())
