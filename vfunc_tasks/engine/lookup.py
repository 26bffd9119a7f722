"""The cache of outcomes, for every backend: a kernel's key, why it must run, and what is stored."""

import os
from collections.abc import Callable
from typing import TypedDict, cast

from ..cache.reads import ReadSet, looked_at
from ..cache.store import key_of
from ..model.commands import TEST
from ..model.events import StepFinished, StepPlanned, StepStatus, step_record
from ..model.plan import Plan, function_files
from ..model.results import TOO_LARGE, Outcome
from . import reasons
from .actions import CaseRun, KernelCase
from .backend import Backend, Execution
from .project.state import ProjectState
from .reasons import Facts

# Takes the kernels of a case run as they finish, and whether they are its last.
Deliver = Callable[[CaseRun, list[tuple[KernelCase, Execution]], bool], None]

# A comparison with the previous version depends on what was timed before, so it is not cached.
_NOT_STORED = ("vs_previous", "uncompared", "streams")


class _Entry(TypedDict):
    outcome: Outcome
    reads: ReadSet
    outside: str


def blobs_of(outcome: Outcome) -> list[str]:
    """The digests of the files that belong to an outcome."""
    program = [outcome["program"]] if "program" in outcome else []
    return [*program, *outcome.get("kept", {}).values(), *outcome.get("listings", {}).values()]


def _is_too_large(run: CaseRun, kernel: KernelCase, outcome: Outcome) -> bool:
    """Whether the GPU refused a launch that no Python of the project's had a say in."""
    harness = run.case["harness"]
    declared = bool(kernel.built["kind"] in ("module", "library") and harness and not harness["generator"])
    return declared and outcome["status"] == "skipped" and outcome["message"].startswith(TOO_LARGE)


class CaseLookup:
    """Takes one case run from the cache or through the backend, and delivers its kernels in order."""

    def __init__(
        self, project: ProjectState, plan: Plan, backend: Backend, run: CaseRun, deliver: Deliver
    ) -> None:
        self._project, self._plan, self._backend, self._deliver = project, plan, backend, deliver
        self.run = run
        self.due: dict[str, str] = {}  # the kernels that must run, with the reasons
        self._done: dict[str, Execution] = {}
        self._delivered = 0
        # A file that is run alone starts in the user's folder, where it may read anything.
        self._cacheable = run.command.cached and not plan["alone"]

    @property
    def is_answered(self) -> bool:
        return len(self._done) == len(self.run.kernels)

    def look_up(self) -> None:
        """Answer the kernels that need not run, and list the others in `due`, as far as they are built."""
        for kernel in self.run.kernels:
            known = kernel.name in self._done or kernel.name in self.due
            if known or not self._backend.is_ready(self.run, kernel):
                continue
            if outcome := self._settled(kernel):
                self._done[kernel.name] = Execution(outcome)
            else:
                self._look_up(kernel)

    def _settled(self, kernel: KernelCase) -> Outcome | None:
        if not kernel.artifact:
            return Outcome(status="skipped", message=kernel.job["skip"])
        outcome, reference = self._backend.settled(self.run, kernel), self.run.reference
        if outcome or not reference or reference.name == kernel.name:
            return outcome
        if problem := self._settled(reference):
            message = f"the reference kernel `{reference.name}` is unusable: {problem['message']}"
            return Outcome(status="skipped" if problem["status"] == "skipped" else "error", message=message)
        return None

    def _facts(self, kernel: KernelCase) -> Facts:
        """All that decides the outcome. The same facts make the key and explain a miss."""
        run, options, files = self.run, self._project.request.run, self._project.files
        facts: Facts = {"code": self._backend.code(kernel), "launch": kernel.launch_in(run)}
        facts |= self._backend.facts(run, kernel) | {"vfunc": self._project.vfunc_digest}
        if not run.command.tool:
            return facts
        facts["timer"] = run.timing and [options.timer, options.warm]
        facts["timeout"] = None if run.command.rough else run.timeout  # a search adapts it as it goes
        if options.method:
            facts["method"] = True
        if submission := self._plan.get("submission"):
            facts["round"] = [submission["round"], submission["confined"]]
        if run.baseline and run.baseline.name != kernel.name:  # the outcome holds a comparison with it
            facts["baseline"] = not self._settled(run.baseline) and self._code_and_launch(run.baseline)
        if run.command.tool == "profile":
            facts["profiles"] = run.profiles
        if harness := run.case["harness"]:
            read = [*function_files(harness), *run.target["data"]]
            facts["reference"] = run.reference and self._code_and_launch(run.reference)
            facts |= {"case": run.case["values"], "harness": harness, "seed": options.seed}
            facts["tolerance"] = kernel.variant.get("tolerance")
        else:
            read = list(kernel.job["program"]["data"].values())
            facts["program"] = [kernel.job["program"], list(options.args), dict(options.env or {})]
            if kernel.built["kind"] == "script":  # it is given the case's values
                facts["case"] = run.case["values"]
        facts |= {f"executable:{path}": True for path in read if os.access(files.absolute(path), os.X_OK)}
        return facts | {f"file:{path}": files.digest(path) for path in read}

    def _code_and_launch(self, kernel: KernelCase) -> list[object]:
        return [self._backend.code(kernel), kernel.launch]

    def _key(self, kernel: KernelCase, facts: Facts) -> str:
        # `run` stores nothing. It shares the key of `test`, so that its failure cancels the test's pass.
        command = TEST if self.run.command.interactive else self.run.command
        # The name is in the key so that two kernels with the same code are each measured.
        return key_of([command.name, "" if command.rough else kernel.name, facts])

    def _memory_name(self, what: str, kernel: KernelCase) -> str:
        return f"{self._backend.scope}{what} {self.run.label(kernel)}"

    def _look_up(self, kernel: KernelCase) -> None:
        request, facts = self._project.request, self._facts(kernel)
        changes, harmless = self._changes(kernel, facts)
        forced = ""
        if request.fresh:
            forced = "--fresh"
        elif self.run.timing and request.run.against is not None:
            forced = "--against"
        elif not self._cacheable:
            forced = "asked for"
        if not (forced or self._backend.has_previous_version(self.run, kernel)):
            for entry in self._project.store.entries(self._key(kernel, facts)):
                if self._holds(entry):
                    unchanged = f"{reasons.brief(harmless)}, but not the code" if harmless else "unchanged"
                    return self._take_hit(kernel, facts, entry, reasons.brief(changes) or unchanged)
        if not self.run.command.cached:
            changes = ["asked for"]
        elif uncacheable := self._project.memory.get(self._memory_name("uncacheable", kernel)):
            changes = [uncacheable, *(change for change in changes if change != "first run")]
        self.due[kernel.name] = reasons.brief(changes) or forced or "not in the cache"

    def _holds(self, entry: _Entry) -> bool:
        store = self._project.store
        return self._project.reads.hold(entry["reads"]) and all(
            store.get(digest) is not None for digest in blobs_of(entry["outcome"])
        )

    def _changes(self, kernel: KernelCase, facts: Facts) -> tuple[list[str], list[str]]:
        """What changed since the kernel last passed, and which edits left its code the same."""
        last = self._project.memory.get(self._memory_name(self.run.command.name, kernel))
        if not last:
            return ["first run" if self.run.command.tool else "first build"], []
        old_facts, old_reads, old_sources = last
        sources = self._backend.sources(kernel)
        edited = [f"{path} changed" for path, now in sources.items() if old_sources.get(path, now) != now]
        found = [*reasons.differences(old_facts, facts), *self._project.reads.changes(old_reads)]
        if old_facts["code"] == facts["code"]:
            return found, edited
        return [*edited, *(each for each in found if not edited or each != reasons.CODE_CHANGED)], []

    def _take_hit(self, kernel: KernelCase, facts: Facts, entry: _Entry, reason: str) -> None:
        passed = entry["outcome"]["status"] == "passed"
        status: StepStatus | None = "cached" if passed else None
        hit = Execution(entry["outcome"], status, reason, reads=entry["reads"], outside=entry["outside"])
        self._done[kernel.name] = hit._replace(looked_at=looked_at(entry["reads"]))
        if not self._project.request.explain:
            self._remember(kernel, facts, hit)

    def _remember(self, kernel: KernelCase, facts: Facts, execution: Execution) -> None:
        """Note what the next miss is explained by."""
        memory, uncacheable = self._project.memory, self._memory_name("uncacheable", kernel)
        if self._cacheable and (execution.uncacheable_reason or uncacheable in memory):
            memory[uncacheable] = execution.uncacheable_reason
        if self.run.command.cached and execution.outcome["status"] == "passed":
            reads, sources = execution.reads or self._project.reads.record(()), self._backend.sources(kernel)
            memory[self._memory_name(self.run.command.name, kernel)] = facts, reads, dict(sources)

    def _store(self, kernel: KernelCase, execution: Execution) -> None:
        project, facts, outcome = self._project, self._facts(kernel), execution.outcome
        if _is_too_large(self.run, kernel, outcome):
            execution = execution._replace(reads=project.reads.record(()))
        if not execution.reads:  # a failure outweighs an earlier pass with the same key
            project.store.forget(self._key(kernel, facts))
        elif self._cacheable:
            lasting = cast(Outcome, {key: value for key, value in outcome.items() if key not in _NOT_STORED})
            entry = _Entry(outcome=lasting, reads=execution.reads, outside=execution.outside)
            project.store.record(self._key(kernel, facts), entry)
        project.reads.untracked |= self._cacheable and bool(execution.uncacheable_reason)
        self._remember(kernel, facts, execution)

    def execute_built(self) -> None:
        """Run those of the kernels that are due and have been built so far."""
        self.look_up()
        if self.due:
            self._deliver_ready()
            twins = self._twins()
            due = {name: reason for name, reason in self.due.items() if name not in twins}
            for kernel, execution in self._backend.execute(self.run, due):
                self._store(kernel, execution)
                self._done[kernel.name] = execution
                same = execution._replace(
                    status="cached", reason=f"the same code as {kernel.name}", seconds=0
                )
                self._done |= {twin: same for twin, first in twins.items() if first == kernel.name}
                self._deliver_ready()
            self.due = {}

    def _twins(self) -> dict[str, str]:
        """The due kernels that have the key of an earlier one, each with the name of that one."""
        firsts: dict[str, str] = {}
        due = (kernel for kernel in self.run.kernels if kernel.name in self.due and self.run.command.rough)
        found = {k.name: firsts.setdefault(self._key(k, self._facts(k)), k.name) for k in due}
        return {name: first for name, first in found.items() if name != first}

    def execute(self) -> None:
        """Run what is due, once the builds have finished, and deliver all of the kernels."""
        self.execute_built()
        # A kernel is missing only if an error stopped the backend.
        rest = self.run.kernels[self._delivered :]
        self._send([kernel for kernel in rest if kernel.name in self._done], last=True)

    def _deliver_ready(self) -> None:
        """Results keep the manifest's order. Timings wait for each other, since they are ranked."""
        kernels, start = self.run.kernels, self._delivered
        while not self.run.timing and self._delivered < len(kernels):
            if kernels[self._delivered].name not in self._done:
                break
            self._delivered += 1
        self._send(kernels[start : self._delivered], last=False)

    def _send(self, kernels: list[KernelCase], last: bool) -> None:
        finished = []
        for kernel in kernels:
            execution = self._done[kernel.name]
            outcome = self._backend.complete(self.run, kernel, execution)
            finished.append((kernel, execution._replace(outcome=outcome)))
        self._deliver(self.run, finished, last)

    def explain(self) -> None:
        emit = self._project.emit
        for kernel in self.run.kernels:
            step, done = (
                self.run.step(kernel, self._project.request.command.name),
                self._done.get(kernel.name),
            )
            if done and done.status:
                emit(StepFinished(step_record(step, done.status, done.reason)))
            elif kernel.name in self.due:
                emit(StepPlanned(step, [self.due[kernel.name]]))
            elif not done and self.run.command.tool:
                emit(StepPlanned(step, ["if its code changes"]))
