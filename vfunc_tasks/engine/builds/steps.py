"""Compile and link steps: their keys, their cache hits, and what is stored after a miss."""

import os
import re
import threading
import time
import weakref
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, TypedDict

from ...cache.disk import write_atomic
from ...cache.reads import ReadSet
from ...cache.store import key_of
from ...errors import VfuncError
from ...model import PACKAGE, environment
from ...model.events import StepFinished, StepName, StepPlanned, StepStarted, StepStatus, step_record
from ...model.plan import Artifact
from ...model.results import TOO_LARGE, Diagnostic, Resources, Status
from ...model.step import NVRTC, Step, library_folders, placeholders, render
from ...system.process import Processes
from ...toolchain.support_steps import COUNTING_RUNTIME, EMULATOR_RUNTIME
from .. import reasons
from ..project.context import BuildContext
from ..reasons import Facts
from . import command_lines, emulated, read_sets

if TYPE_CHECKING:
    from ...toolchain.builder import Built
    from ...toolchain.nvrtc_pool import NvrtcPool
    from .submission_sandbox import SubmissionSandbox

# The paths that these placeholders stand for are left out of a key, so that it survives a move.
_UNKEYED = ("nvcc", "nvrtc", "cxx", "python", "vfunc", "in", "out")
# Shared by all sessions of the process, so that those that grade a class compile a common step once.
_BUILDING: "weakref.WeakValueDictionary[str, threading.Lock]" = weakref.WeakValueDictionary()
_FINDING_LOCK = threading.Lock()
_PTXAS_EXCESS = re.compile(r"uses too much \w+ (?:\w+ )?data.*")


class BuildEntry(TypedDict):
    output: str  # a blob's digest
    reads: ReadSet
    log: str
    resources: dict[str, dict[str, Resources]]  # by arch and mangled kernel name
    code: dict[str, str]  # by arch, a digest that ignores line tables
    entry: str | None  # the mangled name of the kernel that vfunc launches


class BuildOutcome(NamedTuple):
    status: Status  # if the step did not pass, every result that needs it gets this status
    message: str = ""
    entry: BuildEntry | None = None
    reason: str = ""  # empty if nothing changed
    diagnostics: Sequence[Diagnostic] = ()


class Builds:
    def __init__(self, context: BuildContext, processes: Processes) -> None:
        self.context, self.processes = context, processes
        self._project, self._request = context.project, context.request
        self.outcomes: dict[str, BuildOutcome] = {}
        self.obstacles: dict[int, BuildOutcome | None] = {}  # by the `id` of an artifact
        self.ordered: list[Artifact] = []  # planned while kernels ran, and held so that no `id` is used twice
        # A Call's second stage takes these three over from its first.
        self.failures: dict[str, tuple[Status, str, Sequence[Diagnostic]]] = {}
        self.rebuild = context.request.fresh
        self.has_uncacheable = False
        self._steps = {step.name: step for step in (EMULATOR_RUNTIME, COUNTING_RUNTIME)}
        self._late_contents: dict[str, list[str]] = {}
        self._missed: set[str] = set()
        self._missed_sources = Counter[str]()
        self._expects_edit = False
        self._locks: dict[str, threading.Lock] = {}
        self._keys_built = context.project.keys_built
        self._expanded: dict[tuple[str, ...], str | list[str]] = {}
        self._variables = environment.pick(environment.BUILD)

    @cached_property
    def sandbox(self) -> "SubmissionSandbox | None":
        if "submission" not in self.context.plan:
            return None
        from .submission_sandbox import SubmissionSandbox

        return SubmissionSandbox(self.context)

    def add(self, step: Step) -> str:
        self._steps[step.name] = step
        return step.name

    def name_for(self, name: str, contents: str) -> str:
        """For an artifact that is planned while kernels run: `name`, numbered if other contents have it."""
        known = self._late_contents.setdefault(name, [])
        if contents not in known:
            known.append(contents)
        return f"{name}#{number + 1}" if (number := known.index(contents)) else name

    def step(self, name: str) -> Step:
        if name not in self._steps:
            self._steps[name] = Step(*self.context.plan["steps"][name])
        return self._steps[name]

    def closure(self, names: Iterable[str]) -> list[Step]:
        """These steps and those that they need, each after its inputs."""
        ordered = (needed for name in names for needed in (*self.step(name).inputs.values(), name))
        return [self.step(name) for name in dict.fromkeys(ordered)]

    def _any_uses_nvrtc(self, names: Iterable[str]) -> bool:
        return any(self.step(name).argv[0] == NVRTC for name in names)

    def lacks_nvrtc(self, names: Iterable[str]) -> bool:
        """Whether one of these steps needs NVRTC, and it is not installed."""
        return self._any_uses_nvrtc(names) and not self.context.tools.nvrtc

    def start_compilers(self, for_next_edit: bool) -> None:
        """Decide what to keep of nvcc's work, and load NVRTC ahead of the steps that need it."""
        self._expects_edit = for_next_edit
        self._missed_sources = Counter(_compiled_file(self.step(name)) for name in self._missed)
        needed = self._any_uses_nvrtc(self._missed)
        wanted = needed or (for_next_edit and self._any_uses_nvrtc(self.outcomes))
        if wanted and not (self._request.explain or self.sandbox):
            self._nvrtc_pool().prepare(self.context.tools, warm_up=not needed)

    def end_spare_compilers(self) -> None:
        if self._any_uses_nvrtc(self._missed):
            self._nvrtc_pool().trim()

    def _nvrtc_pool(self) -> "NvrtcPool":
        from ...toolchain.kept import kept_by
        from ...toolchain.nvrtc_pool import NvrtcPool

        return kept_by(self.processes, NvrtcPool)

    def _recurs(self, step: Step) -> bool:
        """Whether the step's file will be compiled again: after an edit, or for a variant that must wait."""
        if any(self._recurs(self.step(name)) for name in step.inputs.values()):  # so its link recurs too
            return True
        variants = self._missed_sources[_compiled_file(step)]
        return bool(step.target) and (self._expects_edit or variants > max(self.processes.jobs, 2))

    def places(self, step: Step) -> dict[str, str | list[str]]:
        """What the step's placeholders stand for on this machine, apart from `in` and `out`."""
        folders = tuple(library_folders(step.argv)) if step.kind == "link" else ()
        names = [name for name in placeholders(step.argv) if name not in ("in", "out")]
        for name in names:
            if (name, *folders) not in self._expanded:
                self._expanded[name, *folders] = self._expand(name, folders)
        return {name: self._expanded[name, *folders] for name in names}

    def _expand(self, placeholder: str, library_folders: tuple[str, ...]) -> str | list[str]:
        kind, _, name = placeholder.partition(":")
        if kind == "torch":
            from ...toolchain import torch_options

            return torch_options.expand(name, self.context.harness_python)
        return (
            self.context.dep_folder(name)
            if kind == "dep"
            else self.context.tools.expand(placeholder, library_folders)
        )

    def _sources(self, step: Step) -> list[str]:
        return [path for path in render(step.sources, {"vfunc": PACKAGE}) if path not in step.generated]

    def _facts(self, step: Step) -> Facts:
        """All that is known to decide a step's output before it runs."""
        files, tools, program = self._project.files, self.context.tools, step.argv[0]
        places = {name: value for name, value in self.places(step).items() if name not in _UNKEYED}
        facts: Facts = {f"file:{path}": files.digest(path) for path in self._sources(step)}
        facts |= {f"env:{name}": value for name, value in self._variables.items()}
        facts["wrapper"] = sorted(step.generated)  # their names hold their digests
        facts["tool:the host compiler"] = tools.host["identity"]
        facts["places"] = places
        if program == "${nvcc}":
            facts["tool:nvcc"] = tools.require_nvcc()["identity"]
        elif program == NVRTC:
            facts["tool:NVRTC"] = tools.require_nvrtc()["identity"]
        elif program.startswith("${tool:"):
            facts[program[2:-1]] = files.digest(str(places.pop(program[2:-1])))
        facts["vfunc"] = self._project.vfunc_digest
        facts["inputs"] = {file: self.entry(name)["output"] for file, name in step.inputs.items()}
        if step.target and self.sandbox and (visible := self.sandbox.also_visible(step)) is not None:
            facts["confined"] = visible
        facts["command"] = step.argv
        return facts

    def entry(self, name: str) -> BuildEntry:
        entry = self.outcomes[name].entry
        assert entry
        return entry

    def _changes(self, step: Step, facts: Facts) -> list[str]:
        """How the step differs from its last success in this project."""
        if step.name not in self._project.memory:
            return ["first build"]
        old_facts, old_reads = self._project.memory[step.name]
        # Compare the commands for all archs, since building for one arch or for all is no change.
        found = reasons.differences(old_facts, facts | {"command": step.wider or step.argv})
        if old_facts["wrapper"] != facts["wrapper"] and "the command changed" in found:
            found.remove("the command changed")
        return list(dict.fromkeys([*found, *self._project.reads.changes(old_reads)]))

    def _why_it_runs(self, step: Step, facts: Facts) -> list[str]:
        return self._changes(step, facts) or ["--fresh" if self._request.fresh else "not in the cache"]

    def explain(self, step: Step) -> None:
        """Report a step that `resolve` could not settle."""
        ready = all(name in self.outcomes for name in step.inputs.values())
        why = self._why_it_runs(step, self._facts(step)) if ready else ["its objects are to be compiled"]
        self._project.emit(StepPlanned(_name_of(step), why, self._for_shell(step)))

    def resolve(self, step: Step) -> bool:
        """Settle a step from the cache or from a failed input. Returns False if it has to run or to wait."""
        if step.name in self.outcomes:
            return True
        if failure := self.failures.get(step.name):
            self.outcomes[step.name] = BuildOutcome(failure[0], failure[1], diagnostics=failure[2])
            return True
        if step.name in self._missed or not all(name in self.outcomes for name in step.inputs.values()):
            return False
        for name in step.inputs.values():
            if self.outcomes[name].status != "passed":
                self._finish(step, self.outcomes[name], "skipped", "an object is missing")
                return True
        if not (found := self._look_up(step, self._facts(step))):
            self._missed.add(step.name)
        return found

    def _look_up(self, step: Step, facts: Facts) -> bool:
        project = self._project
        for argv in filter(None, (step.argv, step.wider)):
            key = key_of(facts | {"command": argv})
            if self.rebuild and step.target and key not in self._keys_built:
                continue
            for entry in project.store.entries(key):
                if "excess" in entry:
                    if _is_variant(step) and project.reads.hold(entry["reads"]):
                        self._finish(step, BuildOutcome("skipped", entry["excess"]), "cached", "unchanged")
                        return True
                elif project.reads.hold(entry["reads"]) and project.store.get(entry["output"]) is not None:
                    self._succeed(step, facts, entry, "cached", reasons.brief(self._changes(step, facts)))
                    return True
        return False

    def run(self, step: Step) -> None:
        with self._locks.setdefault(step.name, threading.Lock()):
            if not self.resolve(step):
                self._run_once(step)

    def _objects(self, step: Step) -> dict[str, bytes]:
        return {file: self.output(name) for file, name in step.inputs.items()}

    def _run_once(self, step: Step) -> None:
        """Two targets or submissions may hold the same step. The second takes the first's output."""
        objects = self._objects(step)
        facts = self._facts(step)
        key = key_of(facts)
        with _FINDING_LOCK:
            lock = _BUILDING.setdefault(key, threading.Lock())
        with lock:
            if not ((key in self._keys_built or self._request.copy_of) and self._look_up(step, facts)):
                self._run(step, facts, key, objects)

    def _run(self, step: Step, facts: Facts, key: str, objects: dict[str, bytes]) -> None:
        project, files = self._project, self._project.files
        reason = reasons.brief(self._why_it_runs(step, facts))
        self._check_compilers(step)
        for path, text in step.generated.items():
            project.place(path, text.encode(errors="replace"))
        project.emit(StepStarted(_name_of(step), reason, self._for_shell(step)))
        # A file that is hashed before the compiler starts can be trusted even if it was saved just now.
        last = project.memory.get(step.name)
        hashed = files.hashed([*self._sources(step), *(last[1]["files"] if last else ())])
        started, began = files.clock(), time.monotonic()
        built = self._build(step, objects)
        seconds = time.monotonic() - began
        if self.context.mode == "cpu" and step.target:
            built = emulated.judge(self, step, built, lambda new: self._build(new, self._objects(new)))
        # Recorded after a failure too, so that `--watch` sees the save that mends it.
        sources, variables = self._sources(step), self._variables.values()
        reads, paths, uncacheable = read_sets.record(self.context, step, sources, variables, built)
        excess = (
            _PTXAS_EXCESS.search(built.message) if built.status == "failed" and _is_variant(step) else None
        )
        if built.status != "ran" and not excess:
            return self._fail(step, built, reason, seconds)
        for path in paths:
            if not path.startswith("build/.gen/") and not files.unchanged_since(path, started, hashed):
                uncacheable = f"{path} changed while it was being read"
                break
        if excess:  # unlike an error, this is no mistake that the user will mend, so it is remembered
            message = f"{TOO_LARGE}: it {excess[0]}"
            if not uncacheable:
                project.store.record(key, {"reads": reads, "excess": message})
            return self._finish(step, BuildOutcome("skipped", message), "skipped", reason, seconds=seconds)
        assert built.info
        entry = BuildEntry(output=project.store.put(built.output), reads=reads, log=built.log, **built.info)
        if uncacheable:
            project.repeatable, self.has_uncacheable = False, True
            project.note(f"{step.name} is not cached: {uncacheable}")
        else:
            project.store.record(key, entry)
            self._keys_built.add(key)
        self._succeed(step, facts, entry, "ran", reason, seconds)

    def _check_compilers(self, step: Step) -> None:
        project, tools = self._project, self.context.tools
        overridden = "allow-unsupported-compiler" in " ".join([*step.argv, *self._variables.values()])
        if step.kind == "compile" and step.argv[0] == "${nvcc}" and not overridden:
            tools.check_host_compiler()
        # Grading checks the toolchain, so that a broken one is not blamed on a submission. A confined
        # submission has that check run inside its sandbox.
        if (
            step.target
            and "grading" in self.context.plan
            and "chosen" in self.context.plan
            and not self.sandbox
        ):
            from ...toolchain.compiler_check import CompilerCheck, compiler_of

            if compiler := compiler_of(step):
                check = CompilerCheck(
                    project.files, project.store, project.scratch, tools, [project.vfunc_digest]
                )
                check.require(compiler, self.processes)

    def _build(self, step: Step, objects: dict[str, bytes]) -> "Built":
        from ...toolchain.builder import Builder, Built

        project = self._project
        with project.scratch.folder() as folder:
            for file, data in objects.items():
                with open(f"{folder}/{file}", "wb") as staged:
                    staged.write(data)
            argv = render(step.argv, self.places(step) | {"in": folder, "out": folder})
            limited = (
                self.sandbox.compilers(self.processes, step, argv) if step.target and self.sandbox else None
            )
            processes = limited or self.processes
            builder = Builder(project.root, self.context.tools, project.store, processes, self.rebuild)
            built = builder.build(step, argv, folder, self._recurs(step))
        return Built("failed", f"the compiler {limited.excess}") if limited and limited.excess else built

    def _fail(self, step: Step, built: "Built", reason: str, seconds: float) -> None:
        assert built.status != "ran"
        status: Status = "build_failed" if built.status == "failed" else built.status
        message, log = built.message, built.log
        # A step without a target is one of vfunc's own parts, so no kernel is to blame.
        if status == "build_failed" and not step.target:
            status, message = "error", f"{step.name} could not be built: {message}"
        outcome = BuildOutcome(status, message, None, reason, built.diagnostics)
        self._finish(step, outcome, "skipped" if status == "skipped" else "failed", reason, log, seconds)

    def _succeed(
        self, step: Step, facts: Facts, entry: BuildEntry, status: StepStatus, reason: str, seconds: float = 0
    ) -> None:
        if not self._request.explain:
            self._project.memory[step.name] = facts | {"command": step.wider or step.argv}, entry["reads"]
        outcome = BuildOutcome("passed", "", entry, reason)
        self._finish(step, outcome, status, reason or "unchanged", entry["log"], seconds)

    def _finish(
        self,
        step: Step,
        outcome: BuildOutcome,
        status: StepStatus,
        reason: str,
        log: str = "",
        seconds: float = 0,
    ) -> None:
        self.outcomes[step.name] = outcome
        if outcome.status != "passed":
            self.failures[step.name] = outcome.status, outcome.message, outcome.diagnostics
        record = step_record(_name_of(step), status, reason, seconds)
        if status in ("ran", "failed"):
            record["command"] = self._for_shell(step)
        if log:
            from ...toolchain.messages import with_given_names

            record["output"] = with_given_names(log, self._project.root)
        self._project.emit(StepFinished(record))

    def _for_shell(self, step: Step) -> str:
        return command_lines.for_shell(step, self.step, self.places(step))

    def output(self, name: str) -> bytes:
        """A finished step's output. If the cache has lost it since the look-up, the step runs again."""
        store = self._project.store
        for _ in range(3):
            entry = self.outcomes[name].entry
            if entry and (data := store.get(entry["output"])) is not None:
                return data
            self._run_once(self.step(name))
        raise VfuncError(f"the output of {name} keeps disappearing from the cache at {store.root}")

    def stage(self, name: str, folder: str) -> str:
        """A private copy of a step's output in `folder`, which nothing else can replace or evict."""
        path = f"{folder}/{self.entry(name)['output'][:32]}/{self.step(name).output}"
        if not os.path.exists(path):
            write_atomic(path, self.output(name), 0o700)
        return path

    def code(self, name: str) -> str:
        """A digest of what a step's output does on this device. It ignores line tables."""
        step, entry = self.step(name), self.entry(name)
        if step.kind == "link":
            reads = entry["reads"]
            return key_of([step.argv, reads["files"], reads["system"], *map(self.code, step.inputs.values())])
        return entry["code"].get(step.archs[0] if len(step.archs) == 1 else "", entry["output"])

    def sources_read(self, name: str) -> dict[str, str | None]:
        """The project's files behind a step's output, with their digests."""
        entries = (self.entry(step.name) for step in self.closure([name]))
        return {path: digest for entry in entries for path, digest in entry["reads"]["files"].items()}


def _is_variant(step: Step) -> bool:
    return "[" in step.kernel


def _compiled_file(step: Step) -> str:
    """The file that the command line names before `-o OUTPUT`."""
    return "".join(step.argv[-3:-2]) if step.kind == "compile" and step.argv[0] == "${nvcc}" else step.name


def _name_of(step: Step) -> StepName:
    name = StepName(kind=step.kind)
    if step.target:
        name["target"] = step.target
    if step.kernel:
        name["kernel"] = step.kernel
    if step.sources and step.kind == "compile":
        source = step.sources[0].removeprefix("${vfunc}/")
        name["source"] = source.split("/", 3)[-1] if source in step.generated else source
    if step.archs:
        name["archs"] = step.archs
    return name
