"""What runs inside a Call: the engine with the local backend, on the client's plan and a copy of its files.

It needs only the standard library and what the bundle brings.
"""

import atexit
import contextlib
import importlib.util
import json
import os
import re
import shutil
import tarfile
import threading
from collections.abc import Iterable, Iterator
from functools import cache

from ..cache.disk import write_atomic
from ..cache.files import Files
from ..cache.observations import Question
from ..engine import pipeline, schedule
from ..engine.actions import CaseRun, KernelCase
from ..engine.backend import Execution
from ..engine.local_backend import LocalBackend
from ..engine.lookup import blobs_of
from ..engine.project.context import BuildContext
from ..engine.project.deps import LOCK
from ..engine.project.machine import LocalMachine
from ..engine.project.state import ProjectState
from ..engine.run.runner_pool import RunnerPool
from ..errors import VfuncError, file_errors_explained
from ..model.commands import BUILD, SENT_COMMANDS
from ..model.environment import BUILD as BUILD_VARIABLES
from ..model.environment import KEEP_WARM, pick
from ..model.events import Emit, Event, StepFinished, TerminalWanted
from ..model.gpu import NoGpu
from ..model.request import Request, RunOptions, Selection
from ..system.process import Processes, default_jobs
from ..system.scratch import Scratch
from . import streams
from .job import (
    BLOBS,
    HANDOFF_VARIABLE,
    Identity,
    Job,
    JobOutcome,
    Tree,
    encode_event,
    execution_name,
    planned_for,
)

_PACKED = re.compile(r"blobs/\w\w/\w+|actions/\w\w/\w+/\w+")


class _CopiedFiles(Files):
    """Their timestamps are as new as the Call, but nobody is editing them."""

    def unchanged_since(self, path: str, started_ns: int, known: frozenset[str]) -> bool:
        copied = (path := self.absolute(path)).startswith(f"{_workspace()}/")
        return super().unchanged_since(path, started_ns, frozenset([path]) if copied else known)


class _CopiedProject(ProjectState):
    files_class = _CopiedFiles

    def __init__(self, job: Job, root: str, scratch: Scratch, emit: Emit, fresh: bool) -> None:
        self._work = work = job["work"]
        request = Request(BUILD, f"{_workspace()}/{root}", fresh=fresh)
        if work:
            options, selection = RunOptions(**work["run"]), Selection(cases=work["cases"])
            request = request._replace(
                command=SENT_COMMANDS[work["command"]], run=options, selection=selection
            )
        super().__init__(request, scratch, emit, request.directory)
        self.memory = {}
        if work:
            self.jit_name, self.cwd = work["project"], os.path.normpath(f"{self.root}/{work['folder']}")
        os.makedirs(self.cwd, exist_ok=True)

    @property
    def has_manifest(self) -> bool:
        return bool(self._work and self._work["has_manifest"])


class _Stage:
    """One of the Call's stages. `before` is the outcome of the compile stage, if this follows it."""

    def __init__(self, job: Job, runners: RunnerPool, before: JobOutcome | None, has_gpu: bool) -> None:
        self._job, self._runners, self._before, self._has_gpu = job, runners, before, has_gpu
        self._lock = threading.Lock()
        work = job["work"]
        root, fresh = (work["root"], work["fresh"]) if work else ("now", False)
        self.project = _CopiedProject(job, root, runners.scratch, self._emit, fresh)
        self.project.memory = dict(before["memory"] if before else job["memory"])
        events = before["events"] if before else []
        self.outcome = JobOutcome(
            ran=False,
            events=events,
            executions={},
            memory=self.project.memory,
            failures={},
            has_uncacheable=False,
        )

    def _machine(self, project: ProjectState) -> LocalMachine:
        """A stage that holds no GPU compiles for the one that was planned for."""
        if self._has_gpu:
            return LocalMachine(project)
        planned = self._job["identity"]
        return LocalMachine(
            project, planned["gpu"] if planned else NoGpu(missing="the pool has no GPU", lasting=True)
        )

    def _emit(self, event: Event) -> None:
        if isinstance(event, TerminalWanted):
            event.released.set()
        # The compile stage has reported the steps that this one finds in the cache.
        repeated = (
            self._before and isinstance(event, StepFinished) and event.step["status"] in ("cached", "skipped")
        )
        if not repeated and (encoded := encode_event(event)):
            with self._lock:
                streams.log_record(self._job["token"], [len(self.outcome["events"]), encoded])
                self.outcome["events"].append(encoded)

    def _deliver(self, run: CaseRun, finished: list[tuple[KernelCase, Execution]], last: bool) -> None:
        for kernel, execution in finished:
            looked_at = list(_near_project(execution.looked_at, self.project.root))
            fields = execution._replace(reads=None, looked_at=looked_at)
            self.outcome["executions"][execution_name(run, kernel)] = list(fields)
            for digest in blobs_of(execution.outcome):
                if (data := self.project.store.get(digest)) is not None:
                    write_atomic(_output(f"files/{BLOBS}/{digest}"), data)

    def _revision(self, tree: Tree, emit: Emit) -> BuildContext:
        old = _CopiedProject(self._job, tree["root"], self._runners.scratch, emit, fresh=False)
        old.store.used = self.project.store.used  # so that its entries are packed too
        return BuildContext(old, self._machine(old), tree["plan"])

    def run(self, compile_only: bool) -> None:
        """A kernel's failure is an execution's outcome. Only an error that stops the work is the `error`."""
        try:
            with file_errors_explained():
                machine, planned = self._machine(self.project), self._job["identity"]
                identity = self.outcome["identity"] = _identity(machine)
                if planned and planned_for(identity) == planned_for(planned):
                    self.outcome["ran"] = True
                    self._carry_out(machine, compile_only)
        except VfuncError as error:
            self.outcome["error"] = error.message, error.help, error.exit_code
        self.project.save()

    def _carry_out(self, machine: LocalMachine, compile_only: bool) -> None:
        work, before = self._job["work"], self._before
        assert work
        context = BuildContext(self.project, machine, work["plan"])
        backend = LocalBackend(context, self._runners, lambda emit: self._revision(work["revision"], emit))
        builds = backend.builds
        if before:
            builds.rebuild, builds.has_uncacheable = False, before["has_uncacheable"]
            builds.failures = before["failures"]
        try:
            if compile_only:
                runs = pipeline.plan_runs(self.project, backend)[1]
                schedule.run(backend.build_tasks(runs), backend.jobs)
            else:
                pipeline.carry_out(self.project, backend, deliver=self._deliver)
        finally:
            self.outcome["failures"], self.outcome["has_uncacheable"] = (
                builds.failures,
                builds.has_uncacheable,
            )


def _near_project(looked_at: Iterable[Question], root: str) -> Iterator[Question]:
    """What a run looked at in and around the copy of the project, relative to `root`."""
    scratch = os.path.dirname(_workspace())
    for kind, subject in looked_at:
        path = os.path.relpath(subject, root) if subject.startswith(f"{scratch}/") else subject
        if kind != "variable" and not os.path.isabs(path):
            yield kind, path
            # A folder without `__init__.py` is imported only if no module of its name is installed.
            if kind == "module" and not _is_installed(os.path.basename(path)):
                yield "type", path


def _is_installed(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is not None
    except (ImportError, ValueError):
        return True


def _identity(machine: LocalMachine) -> Identity:
    tools, cuda = machine.tools, machine.tools.cuda
    return Identity(
        gpu=machine.probe,
        cuda=cuda
        and {
            "title": cuda["title"],
            "version": cuda["version"],
            "archs": cuda["archs"],
            "identity": cuda["identity"],
        },
        tools=machine.summary,
        others=[
            *(tools.host["identity"], machine.python.identity, bool(tools.cupti()), pick(BUILD_VARIABLES)),
            tools.nvrtc and tools.nvrtc["identity"],
        ],
    )


def _workspace() -> str:
    return f"{os.path.realpath(os.environ['GFAAS_SCRATCH_ROOT'])}/vfunc"


def _unpack() -> Job:
    """Copy the tree to scratch, where it can be written, and fill the cache from earlier Calls' packs."""
    inputs, scratch = os.environ["GFAAS_ARTIFACT_ROOT"], os.environ["GFAAS_SCRATCH_ROOT"]
    paths = [f"{inputs}/{name}" for name in os.listdir(inputs)]
    [tree] = [path for path in paths if os.path.isfile(f"{path}/job.json")]
    # Remove an earlier Call's files. Its folders stay, since a process that was kept warm may be in one.
    for folder, _, names in os.walk(_workspace()):
        for name in names:
            os.unlink(f"{folder}/{name}")
    for folder, _, names in os.walk(tree):
        os.makedirs(copy := _workspace() + folder.removeprefix(tree), exist_ok=True)
        for name in names:
            shutil.rmtree(f"{copy}/{name}", ignore_errors=True)  # it may have been a folder
            shutil.copyfile(f"{folder}/{name}", f"{copy}/{name}")
            os.chmod(f"{copy}/{name}", 0o755 if os.stat(f"{folder}/{name}").st_mode & 0o100 else 0o644)
    with open(f"{tree}/job.json") as file:
        job: Job = json.load(file)
    if not (job["persistent"] and os.environ.get("VFUNC_CACHE_DIR")):
        os.environ["VFUNC_CACHE_DIR"] = f"{scratch}/cache"
    os.makedirs(os.environ.setdefault("TMPDIR", f"{scratch}/tmp"), exist_ok=True)
    for pack in filter(os.path.isfile, (each for path in paths for each in (path, f"{path}/pack"))):
        with tarfile.open(pack) as archive:
            for member in archive:
                if _PACKED.fullmatch(member.name) and (content := archive.extractfile(member)):
                    write_atomic(f"{os.environ['VFUNC_CACHE_DIR']}/{member.name}", content.read())
    return job


def _pack(project: ProjectState, path: str) -> None:
    """Archive what this Call took from the cache or put there, for a later worker that starts with none."""
    with tarfile.open(path, "w:gz", compresslevel=1) as archive:
        for name in sorted(filter(_PACKED.fullmatch, project.store.used)):
            if os.path.isfile(file := f"{project.store.root}/{name}"):
                archive.add(file, name)


def _output(name: str) -> str:
    os.makedirs(os.path.dirname(path := f"{os.environ['GFAAS_OUTPUT_ROOT']}/{name}"), exist_ok=True)
    return path


@cache
def _warm_runners(jobs: int | None) -> RunnerPool:
    """For a process that the coordinator keeps from one Call of `--watch` to the next."""
    atexit.register((stack := contextlib.ExitStack()).close)
    return stack.enter_context(_runners(jobs, warm=True))


@contextlib.contextmanager
def _runners(jobs: int | None, warm: bool = False) -> Iterator[RunnerPool]:
    if KEEP_WARM in os.environ and not warm:
        yield _warm_runners(jobs)
        return
    with (
        contextlib.closing(Scratch()) as scratch,
        contextlib.closing(Processes(jobs or default_jobs())) as processes,
        contextlib.closing(RunnerPool(processes, scratch, warm)) as runners,
    ):
        try:
            yield runners
        finally:
            processes.cancelled.set()  # ends the threads that are still warming up


def _run_stage(job: Job, before: JobOutcome | None, compile_only: bool) -> _Stage:
    with _runners(job["work"]["jobs"] if job["work"] else None) as runners:
        stage = _Stage(job, runners, before, has_gpu=job["on_gpu"] and not compile_only)
        stage.run(compile_only)
    return stage


def _hand_over(job: Job, stage: _Stage, folder: str) -> None:
    with open(_output(f"{folder}outcome.json"), "w") as file:
        json.dump(stage.outcome, file)
    if not job["persistent"]:
        _pack(stage.project, _output(f"{folder}pack"))


def prepare() -> None:
    """The stage that compiles, and holds no GPU."""
    job = _unpack()
    _hand_over(job, _run_stage(job, None, compile_only=True), "handoff/")


def execute() -> None:
    """The last stage. It compiles too if there was no other."""
    job, before = _unpack(), None
    if handoff := os.environ.get(HANDOFF_VARIABLE):
        with open(f"{os.environ['GFAAS_ARTIFACT_ROOT']}/{handoff}/outcome.json") as file:
            before = json.load(file)
    work = job["work"]
    attached = work and work["run"]["attached"]
    with streams.relayed(_output(f"files/{streams.FOLDER}")) if attached else contextlib.nullcontext():
        stage = _run_stage(job, before, compile_only=False)
    for path in [os.path.normpath(f"{work['folder']}/{each}") for each in work["collect"]] if work else ():
        if os.path.isdir(source := stage.project.files.absolute(path)):
            shutil.copytree(source, _output(f"files/{path}"), dirs_exist_ok=True)
        elif os.path.isfile(source):
            shutil.copy(source, _output(f"files/{path}"))
    if os.path.isfile(lock := stage.project.files.absolute(LOCK)):
        with open(lock) as file:
            stage.outcome["lock"] = file.read()
    _hand_over(job, stage, "")
