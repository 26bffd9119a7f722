"""Runs the kernels of a case run on this machine, and turns each measurement into an execution."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from typing import cast

from ...cache.observations import Observation
from ...cache.store import key_of
from ...errors import Cancelled, VfuncError
from ...measure.cases import CaseError
from ...measure.executor import RunnerConfig
from ...measure.measurement import Candidate, Measurement
from ...model.events import StepMeasured, StepStarted, StepStatus
from ...model.plan import Artifact
from ...model.results import Outcome
from ...toolchain.modules import NoSuchKernel
from ..actions import CaseRun, KernelCase
from ..backend import Execution, Pending
from ..builds import outputs
from ..builds.steps import Builds
from . import candidates, programs, progress, versions
from .candidates import Staged
from .declared import DeclaredCases
from .dependencies import Dependencies, Recorder, files_in
from .revision import Revision
from .runner_pool import RunnerPool

_UNREPORTED = Observation("untracked", "it ended without reporting what it read").encode()


def _runner_config(builds: Builds) -> RunnerConfig:
    context, project = builds.context, builds.context.project
    cupti = context.tools.cupti() if context.gpu else None
    pythons = context.harness_python, context.python
    cache = project.store.root if project.store.lasting else project.scratch.new()
    return RunnerConfig(
        gpu=context.gpu,
        cupti=cupti[1] if cupti else None,
        harness_python=pythons[0].path,
        script_python=pythons[1].path,
        packages=key_of([python.identity for python in pythons]),
        jit_caches=f"{cache}/jit/{project.jit_name}",
        submissions=bool(builds.sandbox),
        traces_launches=project.request.run.method,
    )


class CaseExecutor:
    def __init__(
        self, builds: Builds, pool: RunnerPool, revision: Revision | None, artifacts: list[Artifact]
    ) -> None:
        """`artifacts` are all that may run, which a submission's sandbox must know ahead."""
        self._builds, self._pool, self._revision = builds, pool, revision
        self._project, self._executor = builds.context.project, pool.executor(_runner_config(builds))
        project, executor = self._project, self._executor
        executor.begin_request(project.emit, pool.kept)
        if builds.sandbox:
            executor.use_sandbox(
                builds.sandbox.runners(pool.processes, artifacts, pool.folder, executor.arena_path)
            )
        if not all(map(project.reads.hold, pool.module_reads)):
            executor.restart()
            pool.module_reads = []
        if not (pool.case_reads and project.reads.hold(pool.case_reads)):
            executor.cases.forget()
        self._recorder = Recorder(builds, pool)
        self._declared = DeclaredCases(builds, executor, pool, self._recorder)

    def warm_up(self, pending: list[Pending]) -> None:
        """Start the runner and prepare the first cases while the compilers are still running."""
        if pending[0].run.command.tool == "debug":
            from .debugging import require_one

            require_one([each.run for each in pending])
        declared = [each for each in pending if each.run.case["harness"]]
        works = self._declared.work_ahead(declared) if declared else []
        if pending[0].run.timing:
            works.append(lambda: self._executor.conditions.device)
        for work in works:
            self._pool.threads.append(threading.Thread(target=_quietly, args=(work,), daemon=True))
            self._pool.threads[-1].start()

    def execute(self, run: CaseRun, due: Mapping[str, str]) -> Iterator[tuple[KernelCase, Execution]]:
        kernels = {kernel.name: kernel for kernel in run.kernels}
        for kernel in (kernel for kernel in run.kernels if kernel.name in due):
            self._project.emit(StepStarted(run.step(kernel, run.command.name), due[kernel.name]))
        began = time.monotonic()
        with progress.shown(self._executor.progress_path, self._project.emit, run.command.interactive):
            for name, measurement, dependencies in self._measure(
                run, [name for name in kernels if name in due]
            ):
                seconds, reason = (
                    time.monotonic() - began,
                    due.get(name, "the baseline is timed beside the rest"),
                )
                began += seconds
                self._project.emit(StepMeasured(run.step(kernels[name], run.command.name)))
                yield kernels[name], self._execution(run, measurement, dependencies, reason, seconds)

    def _execution(
        self, run: CaseRun, measurement: Measurement, dependencies: Dependencies, reason: str, seconds: float
    ) -> Execution:
        made, passed = measurement.pop("made", {}), measurement["status"] == "passed"
        outcome = cast(Outcome, measurement)
        if not self._builds.context.gpu:
            _make_paths_relative(outcome, f"{self._project.root}/")
        outcome["observed_at"] = round(time.time(), 3)
        outcome["kept"] = {name: self._project.store.put(data) for name, data in made.items()}
        uncacheable = ""
        if dependencies.untracked and run.command.cached and not self._builds.context.plan["alone"]:
            uncacheable = f"not cached: {dependencies.untracked}"
            if passed:
                outcome["notes"] = [*outcome.get("notes", ()), uncacheable]
        status: StepStatus = "ran" if passed else "skipped" if outcome["status"] == "skipped" else "failed"
        reads = dependencies.reads if passed else None
        outside, looked_at = dependencies.outside, dependencies.looked_at
        return Execution(outcome, status, reason, seconds, reads, uncacheable, outside, looked_at)

    def _measure(self, run: CaseRun, due: list[str]) -> Iterator[tuple[str, Measurement, Dependencies]]:
        self._declared.stop_preparing_ahead(run)
        with self._project.scratch.folder(inside=self._pool.folder) as folder:
            staged, failures, uncompared = self._stage(run, due, folder)
            for name, message in failures.items():
                yield name, Measurement(status="build_failed", message=message), Dependencies(None)
            waiting, snapshots = dict.fromkeys(staged.due), self._recorder.snapshots(run, staged.kernels)
            if run.case["harness"]:
                measured = self._declared.measure(run, staged)
            else:
                measured = programs.measure(
                    self._builds, self._executor, self._pool.folder, self._recorder, run, staged
                )
            try:
                for name, measurement, read in measured:
                    waiting.pop(name, None)
                    if failure := self._executor.limit_failure():
                        measurement |= failure
                    own, baselines = measurement.pop("read", []), measurement.pop("baseline_read", [])
                    if own_files := self._recorder.in_project(files_in(own or [])):
                        measurement["own_files"] = own_files
                    if "median_us" in measurement:
                        if version := candidates.keep(
                            self._project, staged.candidates[name], files_in(own or [])
                        ):
                            measurement["version"] = version
                        if name in uncompared:
                            measurement["uncompared"] = uncompared[name]
                    read = [*read, *(own or ()), *(baselines or ())]
                    if None in (own, baselines) and measurement["status"] == "passed":
                        read.append(_UNREPORTED)
                    yield name, measurement, self._recorder.record(read, snapshots[name].after_run())
            except CaseError as problem:
                unmet = Dependencies(None, looked_at=self._recorder.record(problem.read).looked_at)
                for name in waiting:
                    yield name, Measurement(status=problem.status, message=str(problem)), unmet

    def _stage(
        self, run: CaseRun, due: list[str], folder: str
    ) -> tuple[Staged, dict[str, str], dict[str, str]]:
        """Also returns why due kernels could not be staged, and why others have no previous version."""
        baseline = run.baseline
        if baseline and (not baseline.artifact or outputs.failure(self._builds, baseline.artifact)):
            baseline = None
        wanted = [*(kernel for kernel in run.kernels if kernel.name in due), baseline, run.reference]
        kernels = {kernel.name: kernel for kernel in wanted if kernel}
        ready, failures, uncompared = dict[str, Candidate](), {}, {}
        for index, (name, kernel) in enumerate(kernels.items()):
            self._recorder.hash_ahead([str(file)] if (file := kernel.built.get("file")) else [])
            try:
                ready[name] = candidates.stage(self._builds, kernel, f"{folder}/{index}")
            except NoSuchKernel as problem:
                if name in due:
                    failures[name] = str(problem)
                continue
            before = self._previous(run, kernel, f"{folder}/{index}-previous") if name in due else None
            if isinstance(before, str):
                uncompared[name] = before
            elif before:
                ready[name] = ready[name]._replace(previous=before._replace(name=f"{name} (previous)"))
        names = [name for name in due if name in ready]
        return (
            Staged(kernels, ready, names, ready.get(baseline.name) if baseline else None),
            failures,
            uncompared,
        )

    def _previous(self, run: CaseRun, kernel: KernelCase, folder: str) -> Candidate | str | None:
        """The other version to time beside this one, or why it cannot be had. None if there is no other."""
        if not self._revision:
            version = versions.previous(self._builds, run, kernel)
            if not version:
                return None
            return candidates.restore(self._project, version, folder) or "the cache has dropped it"
        old = self._revision.counterpart(run, kernel)
        if not isinstance(old, KernelCase):
            return old
        if failure := outputs.failure(self._revision.builds, old.built):
            return failure.message
        try:
            return candidates.stage(self._revision.builds, old, folder)
        except NoSuchKernel as problem:
            return str(problem)


def _make_paths_relative(outcome: Outcome, root: str) -> None:
    """Triton's interpreter names files by their whole paths."""
    if "message" in outcome:
        outcome["message"] = outcome["message"].replace(root, "")
    if "notes" in outcome:
        outcome["notes"] = [note.replace(root, "") for note in outcome["notes"]]
    for finding in outcome.get("findings", ()):
        finding["file"] = finding.get("file", "").removeprefix(root)


def _quietly(work: Callable[[], object]) -> None:
    """Whatever fails while warming up fails again when it is needed, and is reported then."""
    with contextlib.suppress(Cancelled, CaseError, VfuncError, OSError):
        work()
