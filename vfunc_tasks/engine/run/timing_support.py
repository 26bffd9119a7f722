"""vfunc's own compiled parts that running on a GPU needs: the harness's kernels, and the tracer."""

import contextlib
from collections.abc import Iterator

from ...errors import VfuncError
from ...measure.executor import TimingSupport
from ...model import archs
from ...model.commands import BENCH
from ...model.events import ignore
from ...model.gpu import Gpu
from ...model.request import Request
from ...system import gpu_lock
from ...system.process import Processes, default_jobs
from ...system.scratch import Scratch
from ...toolchain.support_steps import TRACER, harness_kernels
from ..builds.steps import Builds
from ..project.context import BuildContext
from ..project.machine import LocalMachine
from ..project.state import ProjectState


def _kernels_step(builds: Builds) -> str:
    gpu, cuda = builds.context.gpu, builds.context.tools.require_nvcc()
    assert gpu
    return builds.add(harness_kernels(archs.native(gpu["capability"], cuda["archs"])))


def support_steps(builds: Builds, declared: bool) -> list[str]:
    """Their names. Only a `declared` harness has kernels of its own."""
    if not builds.context.gpu:
        return []
    kernels = [_kernels_step(builds)] if declared else []
    return [*kernels, builds.add(TRACER)] if builds.context.tools.cupti() else kernels


def is_built(builds: Builds) -> bool:
    """Whether `stage` can be called already."""
    return all(name in builds.outcomes for name in support_steps(builds, declared=True))


def stage_tracer(builds: Builds, folder: str) -> str | None:
    outcome = builds.outcomes.get(TRACER.name)
    return builds.stage(TRACER.name, folder) if outcome and outcome.entry else None


def stage(builds: Builds, folder: str) -> TimingSupport:
    name = _kernels_step(builds)
    if builds.outcomes[name].status != "passed":
        raise VfuncError(builds.outcomes[name].message)
    events = builds.context.request.run.timer == "events"
    return TimingSupport(builds.stage(name, folder), stage_tracer(builds, folder), events)


@contextlib.contextmanager
def borrowed(gpu: Gpu) -> Iterator[tuple[TimingSupport, dict[str, str]]]:
    """For timing in this process: holds the GPU's lock, and yields the parts and the tracer's variables."""
    with contextlib.closing(Scratch()) as scratch, contextlib.closing(Processes(default_jobs())) as processes:
        folder = scratch.new()
        project = ProjectState(Request(BENCH, folder), scratch, ignore, root=folder)
        builds = Builds(BuildContext(project, LocalMachine(project, gpu)), processes)
        for name in support_steps(builds, declared=True):
            builds.run(builds.step(name))
        cupti = builds.context.tools.cupti()
        variables = {"VFUNC_TRACE": f"{folder}/trace", "VFUNC_CUPTI": cupti[1] if cupti else ""}
        with gpu_lock.hold(gpu["uuid"], True, processes, lambda text: None):
            yield stage(builds, folder), variables
