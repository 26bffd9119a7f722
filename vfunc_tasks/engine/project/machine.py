"""The machine that a plan is made for: its GPU and its nvcc."""

import sys
from functools import cached_property
from typing import NamedTuple, Protocol

from ...errors import VfuncError
from ...model.gpu import Gpu, NoGpu
from ...model.plan import Mode
from ...model.request import CPU, LOCAL, Request
from ...model.toolkit import CudaVersion, ToolSummary
from ...toolchain import interpreter
from ...toolchain.discovery import NoCompiler, Toolchain, find_gpu
from ...toolchain.interpreter import Interpreter
from .state import ProjectState

WAYS_TO_A_GPU = (
    "run this on a machine with an NVIDIA GPU, or reach one: see `vfunc remote add` and `vfunc serve`"
)


class Machine(Protocol):
    @property
    def is_remote(self) -> bool: ...
    @property
    def gpu(self) -> Gpu | None: ...
    @property
    def cuda(self) -> CudaVersion | None: ...
    @property
    def summary(self) -> ToolSummary | None: ...


class DescribedMachine(NamedTuple):
    """A remote's worker, as it described itself. With the defaults, a plan is made without any tools."""

    is_remote: bool = False
    gpu: Gpu | None = None
    cuda: CudaVersion | None = None
    summary: ToolSummary | None = None


class LocalMachine:
    """This machine. It looks for each tool when first asked."""

    is_remote = False

    def __init__(self, project: ProjectState, probe: Gpu | NoGpu | None = None) -> None:
        """Give `probe` if the driver must not be asked."""
        self._project, self._probe = project, probe

    @property
    def probe(self) -> Gpu | NoGpu:
        if not self._probe:
            project = self._project
            self._probe = find_gpu(project.files, project.store, project.request.fresh)
            project.repeatable &= self._probe["lasting"]
        return self._probe

    @property
    def gpu(self) -> Gpu | None:
        probe = self.probe
        return None if "missing" in probe else probe

    @property
    def why_no_gpu(self) -> str:
        """Empty if there is one."""
        return str(self.probe.get("missing", ""))

    def require_gpu_if_asked(self) -> None:
        request = self._project.request
        if request.on == LOCAL and request.command.tool and self.why_no_gpu:
            raise VfuncError(f"there is no GPU here: {self.why_no_gpu}", f"use --on cpu, or {WAYS_TO_A_GPU}")

    @cached_property
    def tools(self) -> Toolchain:
        project, request = self._project, self._project.request
        nvcc, ccbin = request.build.nvcc, request.build.ccbin
        return Toolchain(project.files, project.store, nvcc, ccbin, request.fresh, self.gpu)

    @property
    def cuda(self) -> CudaVersion | None:
        try:
            return self.tools.cuda
        except NoCompiler:
            if self._project.request.explain:  # `list`, `check` and `explain` need no compiler
                return None
            raise

    @property
    def summary(self) -> ToolSummary:
        return self.tools.summary()

    @cached_property
    def python(self) -> Interpreter:
        """The one that runs vfunc."""
        return interpreter.describe(self._project.files, self._project.store, sys.executable)


def mode_of(request: Request, machine: Machine) -> Mode:
    if not request.command.tool:
        return "build"
    return "gpu" if request.on != CPU and not request.run.emulated and machine.gpu else "cpu"
