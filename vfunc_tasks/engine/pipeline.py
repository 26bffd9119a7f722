"""One request from start to end, on any backend: plan, select, look up, execute, report."""

from collections.abc import Collection
from itertools import pairwise
from typing import NamedTuple

from ..errors import VfuncError
from ..model.commands import TEST, Tool
from ..model.gpu import Gpu
from ..model.plan import Plan
from ..model.request import Request
from . import schedule
from .actions import CaseRun, case_runs
from .backend import Backend, MachineChanged, Pending
from .lookup import CaseLookup, Deliver
from .project.machine import Machine, mode_of
from .project.selection import select
from .project.state import ProjectState
from .reporting import Reporter
from .schedule import Task

_PLANNING_ROUNDS = 5  # a pool may answer with another kind of worker each time
_KERNELS_PER_PART = 16
_DONE_BY: dict[Tool | None, str] = {"time": "timed", "profile": "profiled"}


class Planned(NamedTuple):
    """What a request was planned for, and its plan."""

    plan: Plan
    machine: Machine
    gpu: Gpu | None  # None under emulation, and for a build


def carry_out(
    project: ProjectState,
    backend: Backend,
    targets: Collection[str] | None = None,
    deliver: Deliver | None = None,
) -> Planned:
    """`targets` narrows the selection. `deliver` takes the outcomes instead of reporting them as results."""
    for _ in range(_PLANNING_ROUNDS):
        try:
            return _carry_out(project, backend, targets, deliver)
        except MachineChanged as change:
            last = change
    raise VfuncError(str(last))


def gpu_for(request: Request, backend: Backend, machine: Machine) -> Gpu | None:
    """The one that kernels will run on. Raises if there is none, and the command is of no use without."""
    mode = mode_of(request, machine)
    if mode == "cpu" and request.command.on_cpu == "refuse":
        raise backend.no_gpu_error(_DONE_BY[request.command.tool])
    return machine.gpu if mode == "gpu" else None


def plan_runs(
    project: ProjectState, backend: Backend, targets: Collection[str] | None = None
) -> tuple[Planned, list[CaseRun]]:
    """Plan for the backend's machine, select, and have the backend look up its builds."""
    request, machine = project.request, backend.machine()
    gpu, command = gpu_for(request, backend, machine), request.command
    if not gpu and request.files.profile:  # the options of gfaas ask for a profiler's report
        raise backend.no_gpu_error(_DONE_BY[command.tool])
    if not gpu and command.on_cpu == "check_only":
        command = TEST
    plan = backend.plan()
    runs = [
        run
        for selected in select(plan, request, project.root, command)
        if targets is None or selected.name in targets
        for run in case_runs(selected, command, request)
    ]
    backend.prepare(runs)
    return Planned(plan, machine, gpu), runs


def _carry_out(
    project: ProjectState, backend: Backend, targets: Collection[str] | None, deliver: Deliver | None
) -> Planned:
    planned, runs = plan_runs(project, backend, targets)
    deliver = deliver or Reporter(project, planned.plan, planned.gpu, backend.scope).deliver
    lookups = [CaseLookup(project, planned.plan, backend, run, deliver) for run in runs]
    for lookup in lookups:
        lookup.look_up()
    if project.request.explain:
        for lookup in lookups:
            lookup.explain()
        return planned
    _execute(backend, lookups)
    backend.finish()
    command = project.request.command
    if command.on_cpu == "check_only" and not planned.gpu:
        raise backend.no_gpu_error(_DONE_BY[command.tool])
    return planned


def _gpu_tasks(backend: Backend, lookup: CaseLookup) -> list[Task]:
    """A long sweep runs in parts, so that the GPU works on the first while the others compile.

    The first part is short, or it would wait for a second round of compiles.
    """
    run, tasks = lookup.run, []
    ends = range(_KERNELS_PER_PART // 2, len(run.kernels) - _KERNELS_PER_PART // 2, _KERNELS_PER_PART)
    for start, end in pairwise([0, *ends]):
        if needs := backend.needs(run._replace(kernels=run.kernels[start:end])):
            tasks.append(Task(f"{run.name} up to {end}", needs, lookup.execute_built, resource="gpu"))
    return [*tasks, Task(run.name, backend.needs(run), lookup.execute, resource="gpu")]


def _execute(backend: Backend, lookups: list[CaseLookup]) -> None:
    tasks = backend.start([Pending(each.run, each.due) for each in lookups if not each.is_answered])
    on_gpu = [each for each in lookups if each.run.command.gpu != "none"]
    # Cached results are reported before any compiler starts.
    while on_gpu and on_gpu[0].is_answered:
        on_gpu.pop(0).execute()
    tasks += [task for each in on_gpu for task in _gpu_tasks(backend, each)]
    schedule.run(tasks, backend.jobs)
    for each in lookups:
        if each.run.command.gpu == "none":
            each.execute()
