"""Checks, times or inspects kernels under a declared harness."""

import contextlib
import threading
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import CancelledError, Future
from functools import partial

from ...cache.store import key_of
from ...measure import interleave, rehearsals
from ...measure.cases import CaseError, CaseOrder, PreparedCase
from ...measure.declared import CONTEXT_BYTES, Checker, layout_for
from ...measure.declared_timing import TimedLaunches
from ...measure.executor import Executor
from ...measure.measurement import Candidate, Measurement
from ...model.plan import ExtensionOrder, function_files
from ...runtime.messages import BuiltExtension
from ..actions import CaseRun, KernelCase
from ..backend import Pending
from ..builds import outputs
from ..builds.steps import Builds
from . import candidates, timing_support, tools
from .candidates import Staged
from .dependencies import Recorder
from .extensions import Extensions
from .runner_pool import RunnerPool


def slow_imports(run: CaseRun, due: Collection[str]) -> list[str]:
    """Of the Python kernels that will run: those that are due, the baseline and the reference."""
    kernels = [*(kernel for kernel in run.kernels if kernel.name in due), run.baseline, run.reference]
    artifacts = (kernel.artifact for kernel in kernels if kernel and kernel.artifact)
    found: set[str] = set()
    for artifact in artifacts:
        found |= {"torch"} if artifact["kind"] in ("python", "extension") else set()
        found |= set(artifact["slow"]) if artifact["kind"] == "python" else set()
    return sorted(found)


def _triton_kernels(run: CaseRun, due: Collection[str]) -> list[KernelCase]:
    artifacts = ((kernel, kernel.artifact) for kernel in run.kernels if kernel.name in due)
    return [
        kernel for kernel, each in artifacts if each and each["kind"] == "python" and "triton" in each["slow"]
    ]


def _declared_files(run: CaseRun) -> list[str]:
    assert run.case["harness"]
    return [*function_files(run.case["harness"]), *run.target["data"]]


class DeclaredCases:
    def __init__(self, builds: Builds, executor: Executor, pool: RunnerPool, recorder: Recorder) -> None:
        self._builds, self._executor, self._pool, self._recorder = builds, executor, pool, recorder
        self._context, self._project = builds.context, builds.context.project
        self._preparing, self._ahead = threading.Lock(), True
        self._rehearsed: dict[str, Future[dict[str, str]]] = {}  # by run: what each kernel's compile printed

    def work_ahead(self, pending: list[Pending]) -> list[Callable[[], object]]:
        """What can be done while the compilers run. Each function needs a thread of its own."""
        runs, imports = [each.run for each in pending], slow_imports(*pending[0])
        cases = [Future[PreparedCase]() for _ in pending]
        works: list[Callable[[], object]] = [partial(self._executor.start_runner, imports)]
        works.append(partial(self._prepare_ahead, runs, cases, imports))
        early, compiles = [], 0  # the first runs, as long as each of their Triton kernels has a core
        for each, case in zip(pending, cases, strict=True):
            kernels = _triton_kernels(*each)
            if compiles + len(kernels) > self._executor.processes.jobs:
                break
            if kernels:
                early.append((each.run, case, kernels))
                compiles += len(kernels)
        if rehearsals.are_worthwhile(self._executor, compiles):
            for run, case, kernels in early:
                self._rehearsed[run.name] = Future()
                works.append(partial(self._rehearse_ahead, run, case, kernels))
        return works

    def _prepare_ahead(
        self, runs: list[CaseRun], cases: list[Future[PreparedCase]], imports: list[str]
    ) -> None:
        """Prepare as many of the first target's cases as there is room for, and upload the first."""
        executor = self._executor
        try:
            for run, case in zip(runs, cases, strict=True):
                with self._preparing:
                    fits = run is runs[0] or (run.target is runs[0].target and not executor.cases.full)
                    if not (self._ahead and fits):
                        break
                    case.set_result(self._prepare(run))
        finally:
            for case in cases:
                case.cancel()
        with self._preparing:
            if self._ahead and executor.gpu and runs[0].timing:
                runner = executor.start_runner(imports)
                with executor.hold_gpu(alone=False):
                    executor.open_case(runner, layout_for(cases[0].result(), executor.gpu, "time"))
                    self._wake_libraries(runs[0], cases[0].result())

    def _rehearse_ahead(self, run: CaseRun, case: Future[PreparedCase], kernels: list[KernelCase]) -> None:
        printed = {}
        try:
            with contextlib.suppress(CancelledError):
                staged = [candidates.stage(self._builds, kernel, "") for kernel in kernels]
                timeout = tools.timeout(self._context, run)
                printed = rehearsals.rehearse(self._executor, case.result(), staged, timeout)
        finally:
            self._rehearsed[run.name].set_result(printed)

    def _rehearse(self, run: CaseRun, staged: Staged, case: PreparedCase) -> dict[str, str]:
        """Those that were not rehearsed ahead. Returns what the compiler printed for each kernel."""
        printed = self._rehearsed[run.name].result() if run.name in self._rehearsed else {}
        left = [staged.candidates[k.name] for k in _triton_kernels(run, staged.due) if k.name not in printed]
        if not rehearsals.are_worthwhile(self._executor, len(left)):
            return printed
        return printed | rehearsals.rehearse(self._executor, case, left, tools.timeout(self._context, run))

    def _wake_libraries(self, run: CaseRun, case: PreparedCase) -> None:
        """Start the tracer, and call a baseline that has `libs`: cuBLAS's first call takes as long as nvcc.

        The verdict is dropped, since the baseline is checked again beside the other kernels.
        """
        builds, executor, baseline = self._builds, self._executor, run.baseline
        if executor.loads or builds.sandbox or not timing_support.is_built(builds):
            return
        executor.runner(support := timing_support.stage(builds, self._pool.folder), timing=True)
        artifact = baseline and baseline.artifact
        if not (baseline and artifact and artifact["kind"] == "library" and artifact["libs"] and self._ahead):
            return
        if run.reference or not outputs.is_finished(builds, artifact) or outputs.failure(builds, artifact):
            return
        snapshot = self._recorder.snapshots(run, {baseline.name: baseline})[baseline.name]
        self._recorder.record([], snapshot.after_run())  # so that the pool learns of the project's libraries
        build = Extensions(builds, run, self._pool.folder).build
        checker = Checker(executor, support, case, tools.timeout(self._context, run), "time", build)
        self._pool.case_reads = None
        with self._project.scratch.folder(inside=self._pool.folder) as folder:
            checker.check(candidates.stage(builds, baseline, folder))
        self._pool.case_reads = self._recorder.record(executor.cases.read).reads

    def stop_preparing_ahead(self, run: CaseRun) -> None:
        """That goes on until the run's Triton kernels are compiled, as it does for other compilers."""
        if run.name in self._rehearsed:
            self._rehearsed[run.name].result()
        self._ahead = False

    def _prepare(self, run: CaseRun) -> PreparedCase:
        project, harness, files = self._project, run.case["harness"], _declared_files(run)
        assert harness
        self._recorder.hash_ahead(files)
        inputs = key_of({path: project.files.digest(path) for path in files})
        self._pool.case_reads = None
        share = run.command.tool in ("check", "time") and not self._builds.sandbox
        share &= harness["reference_on"] == "gpu"
        order = CaseOrder(project.root, inputs, harness, run.case["values"], project.request.run.seed, share)
        title = f"{run.target_name} {run.case['label']}".strip()
        try:
            prepared = self._executor.prepare(order, tools.timeout(self._context, run), title)
        except CaseError as problem:
            self._recorder.record(problem.read)
            raise
        self._pool.case_reads = self._recorder.record(self._executor.cases.read).reads
        return prepared

    def measure(self, run: CaseRun, staged: Staged) -> Iterator[tuple[str, Measurement, list[str]]]:
        """Yields each kernel's name and measurement, and what the harness's Python read."""
        executor, gpu, reference = self._executor, self._context.gpu, run.reference
        if reference and reference.name not in staged.candidates:
            raise CaseError(f"the reference kernel `{reference.name}` is not in its file")
        with self._preparing:
            case = self._prepare(run)
        executor.expect_kernels(slow_imports(run, staged.due))
        timeout = tools.timeout(self._context, run)
        printed = self._rehearse(run, staged, case)
        support = timing_support.stage(self._builds, self._pool.folder) if gpu else None
        assert run.command.tool
        extensions, held = Extensions(self._builds, run, self._pool.folder), contextlib.ExitStack()
        hold_gpu = partial(executor.hold_gpu, alone=run.command.gpu == "exclusive")

        def build(candidate: Candidate, order: ExtensionOrder) -> BuiltExtension:
            """Others may have the GPU meanwhile. Nothing is being timed, since all are checked first."""
            held.close()
            built = extensions.build(candidate, order)
            held.enter_context(hold_gpu())
            return built

        checker = Checker(executor, support, case, timeout, run.command.tool, build)
        measured = self._timed(staged, checker) if run.timing else self._checked(run, staged, checker, case)
        # A `check` may read more files. Until those are recorded, the next request cannot trust the cases.
        self._pool.case_reads = None
        with held, contextlib.closing(checker):
            held.enter_context(hold_gpu())
            truth = self._run_reference(run, staged, checker)
            if reference and truth["status"] != "passed":
                why = f"the reference kernel `{reference.name}` failed: {truth['message']}"
                blocked = Measurement(status="error", message=why)
                measured = ((name, truth if name == reference.name else blocked) for name in staged.due)
            for name, measurement in measured:
                notes = [*measurement.get("notes", ()), *case.notes, *self._timer_notes(measurement)]
                read = [*executor.cases.read, *(truth.get("read") or ())]
                read += map(self._project.files.absolute, _declared_files(run))
                measurement = extensions.with_reads(name, measurement)
                measurement = rehearsals.with_output(measurement, printed.get(name, ""))
                yield name, measurement | {"work": case.work, "notes": notes}, read
        self._pool.case_reads = self._recorder.record(executor.cases.read).reads

    def _run_reference(self, run: CaseRun, staged: Staged, checker: Checker) -> Measurement:
        """If a kernel is the reference, its outputs become the right answers."""
        if not run.reference:
            return Measurement(status="passed")
        candidate = staged.candidates[run.reference.name]
        truth = checker.check(candidate, adopt=True)
        runs_again = candidate.name in staged.due or candidate is staged.baseline
        if self._builds.sandbox and not runs_again:  # a submission must not be able to call it
            checker.erase(candidate)
        return truth

    def _timed(self, staged: Staged, checker: Checker) -> Iterator[tuple[str, Measurement]]:
        load = partial(TimedLaunches, checker, self._project.request.run.warm)
        due, conditions = [staged.candidates[name] for name in staged.due], self._executor.conditions
        best_us = self._project.request.run.best_us
        return interleave.run(
            load, due, staged.baseline, conditions, checker.capacity, checker.unload, best_us
        )

    def _checked(
        self, run: CaseRun, staged: Staged, checker: Checker, case: PreparedCase
    ) -> Iterator[tuple[str, Measurement]]:
        gpu = self._context.gpu
        # The sanitizer's four tools run side by side if the case fits the GPU twice for each.
        together = bool(gpu and 8 * (case.layout["size"] + CONTEXT_BYTES) < gpu["memory_bytes"])
        for name in staged.due:
            checker.make_room()
            check = partial(checker.check, staged.candidates[name])
            under_tool = partial(checker.under_tool, staged.candidates[name])
            yield name, tools.inspect(self._builds, run, staged.kernels[name], check, under_tool, together)

    def _timer_notes(self, measurement: Measurement) -> list[str]:
        if measurement.get("timer") != "events":
            return []
        why = "as asked"
        if not self._project.request.run.timer:
            why = f"for want of CUPTI ({self._executor.untraced or 'not found'})"
        return [f"timed with events {why}: they add about 3 µs, and count the gaps between launches"]
