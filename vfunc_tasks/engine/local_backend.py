"""The backend that compiles and runs on this machine, on its GPU or under emulation."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, partial
from typing import TYPE_CHECKING, cast

from ..cache.store import key_of
from ..errors import VfuncError
from ..model import environment
from ..model.events import DeviceChosen, Emit
from ..model.plan import Artifact, Plan, artifacts_of
from ..model.request import CPU
from ..model.results import TOO_LARGE, Diagnostic, Launch, Outcome, Resources
from ..model.step import Step
from ..system import supported
from ..toolchain.discovery import NoCompiler
from .actions import CaseRun, KernelCase
from .backend import Execution, Pending
from .builds import outputs
from .builds.steps import Builds
from .project.context import BuildContext
from .project.machine import WAYS_TO_A_GPU, LocalMachine
from .reasons import Facts
from .run import launch_limits, versions
from .run.runner_pool import RunnerPool
from .schedule import Task

if TYPE_CHECKING:
    from .run.execution import CaseExecutor
    from .run.revision import Revision


class LocalBackend:
    scope = ""

    def __init__(
        self,
        context: BuildContext,
        runners: RunnerPool,
        open_revision: Callable[[Emit], BuildContext] | None = None,
    ) -> None:
        """`open_revision` gives the project at the revision of `--against`, if git is not to be asked."""
        self._context, self._project, self._request = context, context.project, context.request
        self._runners, self._open_revision = runners, open_revision
        self.builds, self.jobs = Builds(context, runners.processes), runners.processes.jobs
        self._runs: list[CaseRun] = []
        self._misses: list[Step] = []
        self._programs: dict[str, Artifact] = {}  # by the step that links each
        self._needs: dict[str, list[str]] = {}  # the tasks that each case run needs besides its own builds
        self._executor: CaseExecutor | None = None

    def machine(self) -> LocalMachine:
        machine = self._context.machine
        if not (supported.IS_LINUX or self._request.explain or self._has_only_scripts()):
            supported.require_linux()
        machine.require_gpu_if_asked()
        return machine

    def _has_only_scripts(self) -> bool:
        """Python programs need neither a compiler nor the emulator, so they run on any Unix."""
        try:
            return all(artifact["kind"] == "script" for artifact in artifacts_of(self.plan()))
        except NoCompiler:
            return False

    def no_gpu_error(self, done: str) -> VfuncError:
        if why := self._context.machine.why_no_gpu:
            return VfuncError(f"nothing was {done}: there is no GPU here ({why})", WAYS_TO_A_GPU)
        what = "time" if done == "timed" else "Nsight report"
        return VfuncError(f"nothing was {done}: an emulated {what} would mislead", "leave out --on cpu")

    def plan(self) -> Plan:
        return self._context.plan

    def prepare(self, runs: list[CaseRun]) -> None:
        context, builds, self._runs = self._context, self.builds, runs
        if context.mode != "build":
            why = "" if self._request.on == CPU else context.machine.why_no_gpu
            self._project.emit(DeviceChosen(context.gpu["name"] if context.gpu else "cpu", why))
        _ = self._revision  # a bad revision is refused before anything is built
        artifacts = list({id(each): each for run in runs for each in run.artifacts()}.values())
        self._require_nvcc({artifact["kind"] for artifact in artifacts})
        for artifact in () if self._request.explain else artifacts:
            outputs.place_texts(self._project, artifact)
        steps = builds.closure(
            name for artifact in artifacts for name in outputs.step_names(builds, artifact)
        )
        self._misses = [step for step in steps if not builds.resolve(step)]
        builds.start_compilers(for_next_edit=self._runners.kept)
        if self._request.explain:
            for step in self._misses:
                builds.explain(step)
        elif self._places_files:
            self._update_build_folder(artifacts)

    @property
    def _places_files(self) -> bool:
        """Kernels that are given as strings, and a search's variants, are not placed in build/."""
        selection = self._request.selection
        return not (selection.sources or selection.trial or self._request.command.searches)

    def _require_nvcc(self, kinds: set[str]) -> None:
        """Timing a Python kernel needs nvcc too, for the harness's own kernels. Emulation can do without."""
        mode, tools = self._context.mode, self._context.tools
        if mode == "build" and kinds - {"script", "python"}:
            tools.require_nvcc()
        elif mode == "gpu" and kinds - {"script"}:
            tools.require_nvcc()
            tools.require_runnable()

    def _update_build_folder(self, artifacts: list[Artifact]) -> None:
        for artifact in artifacts:
            if "path" in artifact:
                outputs.place_program(self.builds, artifact)
                self._programs |= dict.fromkeys(artifact["steps"][:1], artifact)
        outputs.withdraw_outdated(self.builds, artifacts)
        # With files or values from the command line, the plan is not the whole manifest's.
        if self._context.mode != "cpu" and not (self._request.files.paths or self._request.run.params):
            outputs.withdraw_orphans(self._context)

    @cached_property
    def _revision(self) -> "Revision | None":
        if self._request.run.against is None or not any(run.timing for run in self._runs):
            return None
        from .run.revision import Revision

        return Revision(self.builds, self._open_revision)

    def is_ready(self, run: CaseRun, kernel: KernelCase) -> bool:
        return all(outputs.is_finished(self.builds, each.built) for each in run.with_companions(kernel))

    def settled(self, run: CaseRun, kernel: KernelCase) -> Outcome | None:
        if failure := outputs.failure(self.builds, kernel.built):
            # A step that failed is tried again by the next run.
            self._project.repeatable &= outputs.obstacle(self.builds, kernel.built) is not None
            outcome = Outcome(status=failure.status, message=failure.message)
            if failure.status == "build_failed":
                outcome["diagnostics"] = self._diagnostics(kernel.built) or list(failure.diagnostics)
            return outcome
        if excess := self._excess(run, kernel):
            return Outcome(status="skipped", message=f"{TOO_LARGE}: {excess}")
        return None if run.command.tool else Outcome(status="passed")

    def _diagnostics(self, artifact: Artifact) -> list[Diagnostic]:
        """The errors in all of its sources. The emulator's compiles would say the same in other words."""
        from ..toolchain.messages import distinct

        steps = self.builds.closure(outputs.step_names(self.builds, artifact))
        outcomes = (self.builds.outcomes.get(step.name) for step in steps if step.archs not in ([], ["cpu"]))
        failed = (each for each in outcomes if each and each.status == "build_failed")
        return distinct(error for each in failed for error in each.diagnostics)

    def _excess(self, run: CaseRun, kernel: KernelCase) -> str:
        """What a variant would ask too much of, by the compiler's figures. A failed launch costs a runner."""
        gpu, variant = self._context.gpu, kernel.variant
        if not (gpu and variant["swept"] and kernel.built["kind"] == "module"):
            return ""
        used, sizes = list(outputs.resources(self.builds, kernel.built).values()), kernel.geometry(run.case)
        return launch_limits.excess(gpu, sizes, used[0]) if sizes and len(used) == 1 else ""

    def code(self, kernel: KernelCase) -> str:
        return versions.code_of(self.builds, kernel)

    def identity(self, run: CaseRun, kernel: KernelCase) -> str:
        """Equal for two kernels with the same code that are called in the same way."""
        return key_of([self.code(kernel), kernel.launch_in(run)])[:16]

    def sources(self, kernel: KernelCase) -> Mapping[str, str | None]:
        steps = kernel.built["steps"]
        return self.builds.sources_read(steps[0]) if steps else {}

    def facts(self, run: CaseRun, kernel: KernelCase) -> Facts:
        context, gpu, artifact = self._context, self._context.gpu, kernel.built
        facts: Facts = {f"env:{name}": value for name, value in environment.pick(environment.RUN).items()}
        facts["tool:the device"] = f"{gpu['name']} {gpu['uuid']}/{gpu['driver']}" if gpu else "cpu emulation"
        facts["tool:CUPTI"] = bool(gpu and context.tools.cupti())
        if "file" in artifact:  # no build step has these in its key
            facts["places"] = list(map(context.dep_folder, artifact["deps"]))
        if run.case["harness"]:
            facts["python"] = context.harness_python.identity
        elif artifact["kind"] == "script":
            facts["python"] = context.python.identity
        if gpu and run.command.tool in ("sanitize", "profile"):
            # These tools name source lines, so their reports depend on the line tables too.
            facts["lines"] = [self.builds.entry(name)["output"] for name in artifact["steps"]]
            profilers = [profile["tool"] for profile in run.profiles or ()]
            for name in profilers if run.command.tool == "profile" else ["compute-sanitizer"]:
                path, nvcc = context.tools.require(name), context.tools.require_nvcc()["identity"]
                facts[f"tool:{name}"] = key_of([path, self._project.files.digest(path), nvcc])
        return facts

    def has_previous_version(self, run: CaseRun, kernel: KernelCase) -> bool:
        return versions.previous(self.builds, run, kernel) is not None

    def start(self, pending: list[Pending]) -> list[Task]:
        to_run = [each for each in pending if each.run.command.tool]
        if not to_run and self._runners.warm:  # prepare the cases for the next edit all the same
            to_run = [Pending(run, {}) for run in self._runs if run.command.tool]
        if to_run:
            from .run.execution import CaseExecutor

            artifacts = [artifact for run in self._runs for artifact in run.artifacts()]
            self._executor = CaseExecutor(self.builds, self._runners, self._revision, artifacts)
            self._executor.warm_up(to_run)
        return self.build_tasks([each.run for each in to_run])

    def build_tasks(self, runs: list[CaseRun]) -> list[Task]:
        """The compiles and links that missed the cache, with those that only running these cases needs."""
        builds, steps, old_tasks = self.builds, list[Step](), list[Task]()
        for run in runs:
            from .run.timing_support import support_steps

            support = support_steps(builds, declared=bool(run.case["harness"]))
            steps += [step for step in builds.closure(support) if not builds.resolve(step)]
            old = self._revision.tasks(run) if self._revision else []
            old_tasks += old
            self._needs[run.name] = [*support, *(task.name for task in old)]
        tasks = [
            Task(step.name, list(step.inputs.values()), partial(self._build, step))
            for step in (*steps, *self._misses)
        ]
        return list({task.name: task for task in (*tasks, *old_tasks)}.values())

    def _build(self, step: Step) -> None:
        self._runners.processes.check()
        self.builds.run(step)
        if step.name in self._programs:
            outputs.place_program(self.builds, self._programs[step.name])

    def needs(self, run: CaseRun) -> list[str]:
        if run.name not in self._needs:
            return []
        artifacts = [*run.artifacts(), *filter(None, [run.baseline and run.baseline.artifact])]
        own = (name for artifact in artifacts for name in outputs.step_names(self.builds, artifact))
        return list(dict.fromkeys([*self._needs[run.name], *own]))

    def execute(self, run: CaseRun, due: Mapping[str, str]) -> Iterator[tuple[KernelCase, Execution]]:
        assert self._executor
        return self._executor.execute(run, due)

    def complete(self, run: CaseRun, kernel: KernelCase, execution: Execution) -> Outcome:
        outcome = execution.outcome.copy()
        if not run.command.tool:
            return self._built(kernel.built) if outcome["status"] == "passed" else outcome
        if version := outcome.pop("version", None):
            versions.remember(self.builds, run, kernel, version)
        if outcome["status"] == "skipped" and outcome["message"].startswith(TOO_LARGE):
            outcome.pop("observed_at", None)  # so that it is shown once, and not for each case
        if "observed_at" in outcome:
            _add_resources(outcome, outputs.resources(self.builds, kernel.built))
            outcome["code"] = self.identity(run, kernel)
            if "path" in kernel.built and not self._request.selection.trial:
                outcome["path"] = kernel.built["path"]
        if "counters" in outcome:
            from .run.counters import add_source_and_occupancy

            add_source_and_occupancy(self.builds, kernel, outcome)
        if self._request.run.method and kernel.artifact:
            from .run.method import method_of

            outcome["method"] = method_of(self.builds, kernel, outcome.get("method", {}))
        return outcome

    def _built(self, artifact: Artifact) -> Outcome:
        resources = outputs.largest(list(outputs.resources(self.builds, artifact).values()))
        outcome = cast(Outcome, resources) | {
            "status": "passed",
            "listings": outputs.listings(self.builds, artifact),
        }
        if "path" in artifact and not self._request.selection.sources:
            outcome |= {
                "path": artifact["path"],
                "program": self.builds.entry(artifact["steps"][0])["output"],
            }
        return outcome

    def finish(self) -> None:
        """Errors are raised where they happen."""
        self.builds.end_spare_compilers()


def _add_resources(outcome: Outcome, by_symbol: dict[str, Resources]) -> None:
    """Add the kernel's use of registers and memory to the outcome.

    A timed outcome gets the figures of its longest launch. Any other gets the largest of all its symbols.
    """
    from_driver = outcome.pop("used", Resources())
    found = from_driver | outputs.largest(list(by_symbol.values()))
    if "launches" in outcome:
        launches = outcome["launches"] = [launch.copy() for launch in outcome["launches"]]
        for launch in launches:  # CUPTI rounds registers up, and ptxas is exact
            launch.update(cast(Launch, by_symbol.get(launch.pop("symbol", ""), {})))
        if longest := next((launch for launch in launches if "registers" in launch), None):
            figures = {key: value for key, value in longest.items() if key in Resources.__annotations__}
            found = cast(Resources, figures) | from_driver
    outcome.update(cast(Outcome, found))
