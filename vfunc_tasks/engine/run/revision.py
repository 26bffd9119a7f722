"""For `--against`: the kernels of another commit, built from that commit's own files and manifest."""

from collections.abc import Callable
from functools import partial

from ...model.events import Emit, Event, StepFinished, StepStarted
from ..actions import CaseRun, KernelCase
from ..builds import outputs
from ..builds.steps import Builds
from ..project import git
from ..project.context import BuildContext
from ..project.machine import LocalMachine
from ..schedule import Task
from .versions import signature


def _checked_out(now: BuildContext, emit: Emit) -> BuildContext:
    project = git.check_out(now.project, now.plan, emit)
    machine = LocalMachine(project)
    return BuildContext(project, machine, git.plan_revision(project, machine))


class Revision:
    def __init__(self, now: Builds, open_revision: Callable[[Emit], BuildContext] | None = None) -> None:
        name = str(now.context.request.run.against)

        def emit(event: Event) -> None:
            if isinstance(event, StepFinished) and "target" in event.step:
                event = StepFinished(event.step | {"revision": name, "reason": "--against"})
            elif isinstance(event, StepStarted) and "target" in event.step:
                event = StepStarted(event.step | {"revision": name}, "--against", event.command)
            now.context.project.emit(event)

        context = open_revision(emit) if open_revision else _checked_out(now.context, emit)
        context.python = now.context.python  # a virtual environment is not in git
        self.builds = Builds(context, now.processes)

    def counterpart(self, run: CaseRun, kernel: KernelCase) -> KernelCase | str | None:
        """The same kernel in that commit, or why it cannot run in this case. None if the kernel is new."""
        target = self.builds.context.plan["targets"].get(run.target_name)
        name = kernel.variant["name"]  # a tuned kernel's own, so that the two commits' winners are compared
        variant = target and next((each for each in target["kernels"] if each["name"] == name), None)
        if not (target and variant):
            return None
        same = [index for index, case in enumerate(target["cases"]) if case["values"] == run.case["values"]]
        builds = {repr([job.get("artifact"), job.get("values")]) for job in variant["jobs"]}
        if not same and len(builds) > 1:
            return "its build depends on the case, and this case was not declared"
        index = same[0] if same else 0
        if signature(target["cases"][index]) != signature(run.case):
            return "the signature was another"
        old = KernelCase.of(variant, index)
        return old if old.artifact else None

    def tasks(self, run: CaseRun) -> list[Task]:
        """Their names start with `@`, to tell them from the steps of the current files."""
        counterparts = (self.counterpart(run, kernel) for kernel in run.kernels)
        artifacts = (old.built for old in counterparts if isinstance(old, KernelCase))
        names = (name for artifact in artifacts for name in outputs.step_names(self.builds, artifact))
        return [
            Task(
                f"@{step.name}", [f"@{name}" for name in step.inputs.values()], partial(self.builds.run, step)
            )
            for step in self.builds.closure(names)
        ]
