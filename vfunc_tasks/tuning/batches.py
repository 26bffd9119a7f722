"""Builds and runs some variants of one kernel. Each batch is a request of its own to the engine."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from ..engine import pipeline, schedule
from ..engine.actions import CaseRun, KernelCase
from ..engine.backend import Backend, Execution
from ..engine.builds import outputs
from ..engine.local_backend import LocalBackend
from ..engine.project.context import BuildContext
from ..engine.project.machine import LocalMachine
from ..engine.project.state import Memory, ProjectState
from ..engine.run.runner_pool import RunnerPool
from ..errors import ManifestError, VfuncError
from ..model.commands import CONTEST, SCREEN, TEST, TUNE, Command
from ..model.events import DeviceChosen, Event, Notice, StepFinished, StepMeasured, StepStarted, step_record
from ..model.request import RunOptions, Trial
from ..model.results import Outcome, Resources
from ..plan.space import Point
from ..plan.sweeps import titled
from ..plan.tuned import TunedKernel
from ..system.process import Processes

_REASONS = {SCREEN: "proposed", TEST: "it is a finalist", CONTEST: "it is a finalist"}


class Site(NamedTuple):
    """Where a search runs."""

    backend: Callable[[ProjectState], Backend]
    processes: Processes  # the session's, which tell of Ctrl-C
    machine: LocalMachine | None = None  # None for a remote, which compiles as a part of each batch
    gpus: Callable[[], int] = lambda: 1


class Compiled(NamedTuple):
    point: Point
    outcome: Outcome | None = None  # if it cannot run
    code: str = ""  # equal for variants that would do the same
    resources: Resources | None = None


class Ran(NamedTuple):
    point: Point
    run: CaseRun
    kernel: KernelCase
    execution: Execution


class Batches:
    """Several threads may use it at once."""

    def __init__(self, project: ProjectState, site: Site, tuned: TunedKernel, gpu: str) -> None:
        self._project, self._site, self._tuned, self._gpu = project, site, tuned, gpu
        self._packs: Memory = {}  # a remote's cache entries, for workers that keep none
        self._noticed: set[Notice] = set()

    def name(self, point: Point) -> str:
        return titled(self._tuned.name, self._tuned.sweep.texts(point))

    def _state(
        self,
        command: Command,
        points: Sequence[Point],
        cases: list[int],
        options: RunOptions,
        baseline: Point | None = None,
    ) -> ProjectState:
        """Its memory is dropped afterwards: no later command needs to explain why these variants run."""
        request, tuned = self._project.request, self._tuned
        choices = list(map(tuned.sweep.choices, points))
        trial = Trial(tuned.target, tuned.name, choices, None if baseline is None else self.name(baseline))
        chosen = {tuned.target: (list(map(self.name, points)), cases)}
        selection = request.selection._replace(trial=trial, chosen=chosen)
        files = request.files if request.files.problem else request.files._replace(paths=())
        request = request._replace(command=command, selection=selection, files=files, run=options)
        return self._project.for_request(request, self._relay, dict(self._packs))

    def _relay(self, event: Event) -> None:
        """Leave out what every batch would say again."""
        match event:
            case Notice():
                repeated = event in self._noticed
                self._noticed.add(event)
            case StepStarted(step) | StepMeasured(step):
                repeated = step["kind"] not in ("compile", "link")
            case StepFinished(record):
                repeated = record["status"] == "cached"
            case _:
                repeated = isinstance(event, DeviceChosen)
        if not repeated:
            self._project.emit(event)

    @contextlib.contextmanager
    def compilers(self) -> Iterator[RunnerPool]:
        """Processes of their own, so that compiles can be ended at the deadline while the runner lives on.

        They hold every core, and the runner must not wait for one between two launches.
        """
        with contextlib.closing(Processes(self._site.processes.jobs, in_background=True)) as processes:
            yield RunnerPool(processes, self._project.scratch, kept=True)

    def compile(self, compilers: RunnerPool, point: Point, case: int) -> Compiled:
        project = self._state(SCREEN, [point], [case], self._project.request.run)
        backend = LocalBackend(BuildContext(project, self._site.machine), compilers)
        try:
            [run] = pipeline.plan_runs(project, backend)[1]
        except ManifestError as error:  # an expression that fails with this variant's values
            return Compiled(point, Outcome(status="error", message=str(error)))
        schedule.run(backend.build_tasks([]), backend.jobs)
        [kernel] = run.kernels
        if outcome := backend.settled(run, kernel):
            return Compiled(point, outcome)
        resources = outputs.largest(list(outputs.resources(backend.builds, kernel.built).values()))
        return Compiled(point, None, backend.identity(run, kernel), resources)

    def screen(self, points: Sequence[Point], case: int, options: RunOptions) -> dict[Point, Outcome]:
        """An expression that fails for one variant stops the whole plan, so that variant is singled out."""
        try:
            return {each.point: each.execution.outcome for each in self.run(SCREEN, points, [case], options)}
        except ManifestError as error:
            if len(points) == 1:
                return {points[0]: Outcome(status="error", message=str(error))}
        half = len(points) // 2
        return self.screen(points[:half], case, options) | self.screen(points[half:], case, options)

    def run(
        self,
        command: Command,
        points: Sequence[Point],
        cases: list[int],
        options: RunOptions,
        baseline: Point | None = None,
    ) -> list[Ran]:
        project, ran = self._state(command, points, cases, options, baseline), list[Ran]()
        by_name = {self.name(point): point for point in points}

        def deliver(run: CaseRun, finished: list[tuple[KernelCase, Execution]], last: bool) -> None:
            for kernel, execution in finished:
                ran.append(Ran(by_name[kernel.name], run, kernel, execution))
                if execution.status:
                    step = run.step(kernel, TEST.name if command is TEST else TUNE.name)
                    record = step_record(step, execution.status, _REASONS[command], execution.seconds)
                    self._project.emit(StepFinished(record))

        gpu = pipeline.carry_out(project, self._site.backend(project), deliver=deliver).gpu
        if not gpu or gpu["name"] != self._gpu:
            message = (
                f"the pool gave another GPU than {self._gpu}, whose times cannot be compared with its own"
            )
            raise VfuncError(message, "name a pool of one model with --gpu-type")
        self._packs |= {name: value for name, value in project.memory.items() if name.endswith(" packs")}
        return ran
