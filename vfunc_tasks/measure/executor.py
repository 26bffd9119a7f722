"""Owns the runner, the oracle and their template, and keeps them for the next use."""

import contextlib
import os
import threading
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, NamedTuple

from ..errors import VfuncError
from ..model import environment
from ..model.events import Activity, Emit, Notice, ignore
from ..model.gpu import Gpu
from ..model.trace import TRACE_WORK
from ..runtime.messages import CaseLayout, Refusal
from ..system import gpu_lock
from ..system.process import Processes
from ..system.scratch import Scratch, remove_tree
from .cases import CaseError, CaseOrder, Cases, PreparedCase
from .channel import HARNESS_TIMEOUT, Channel, ChildLost
from .conditions import Conditions
from .measurement import Measurement
from .scripts import Scripts
from .template import Template

if TYPE_CHECKING:
    from ..system.limited import Limited

LOADS_PER_RUNNER = 64  # libraries and Python cannot be unloaded, and `setup` frees nothing


class RunnerConfig(NamedTuple):
    """All that an executor's processes depend on. The executor is replaced when any of this changes."""

    gpu: Gpu | None  # None for emulation
    cupti: str | None
    harness_python: str
    script_python: str
    packages: str  # a digest
    jit_caches: str  # a folder
    submissions: bool = False  # the kernels are students' work, and run in sandboxes
    traces_launches: bool = False


class TimingSupport(NamedTuple):
    """Built files that the runner needs on a GPU."""

    kernels: str  # runtime/native/support.cu
    tracer: str | None
    events: bool  # time with events even though there is a tracer


def _shared_memory(scratch: Scratch, named: bool) -> tuple[int, str]:
    """A descriptor and a path. A sandbox cannot see our descriptors in /proc, so it needs a `named` file."""
    if hasattr(os, "memfd_create") and not named:
        return (fd := os.memfd_create("vfunc-arena")), f"/proc/{os.getpid()}/fd/{fd}"
    return os.open(path := f"{scratch.new()}/arena", os.O_RDWR | os.O_CREAT, 0o600), path


class Executor:
    """One thread may use the oracle while another uses the runner."""

    def __init__(self, processes: Processes, scratch: Scratch, config: RunnerConfig) -> None:
        self.processes, self.scratch, self.config = processes, scratch, config
        self.gpu = config.gpu
        self.scripts = Scripts(processes, config.script_python)
        self._emit: Emit = ignore
        self.progress_path = "" if self.gpu else f"{scratch.new()}/progress"  # of a long emulated launch
        self.untraced = ""  # why CUPTI failed, if it did
        self.arena, self.arena_path = _shared_memory(scratch, named=config.submissions)
        self._sandbox: Limited | None = None
        self._sandbox_jit = ""
        self._template = Template(partial(self.start_child, "template"), bool(self.gpu))
        self.cases = Cases(
            lambda torch: self.start_child("oracle", ["torch"] if torch else []), self.arena, self.gpu
        )
        self._runner: Channel | None = None
        self._spare: Channel | None = None  # the next runner, started ahead; it has no context
        self._set_aside: list[Channel] = []  # runners that each serve one kernel
        self._runner_lock = threading.Lock()
        self._runner_is_open = False  # it has been asked for, and has a context if there is a GPU
        self._open_case: CaseLayout | None = None  # the last one that the runner was given
        self._support: TimingSupport | None = None
        self._timing = False
        self._has_torch = False  # the runner was forked with it, or was asked to import it
        self._imports: Sequence[str] = ()  # the current kernels' slow imports, for any new runner
        self.loads = 0  # into the present runner, apart from bare kernels, which go with their case

    @cached_property
    def conditions(self) -> Conditions:
        assert self.gpu
        return Conditions(self.gpu, self._count_contexts)

    @property
    def has_open_runner(self) -> bool:
        return self._runner_is_open and bool(self._runner and self._runner.alive)

    def _count_contexts(self) -> int:
        return sum(each.alive for each in (self._runner, *self._set_aside) if each) + self.cases.has_context

    def begin_request(self, emit: Emit, kept: bool) -> None:
        """If the processes were `kept` while the user worked, they may have died or become outdated."""
        self._emit = emit
        self._end_spare()
        if kept:
            self.cases.begin_request()
            for channel in filter(None, (self._runner, self._template.channel)):
                channel.recheck()

    @contextlib.contextmanager
    def activity(self, what: str) -> Iterator[None]:
        """Name work that is no step, for the user to see if it takes long."""
        self._emit(Activity(what, done=False))
        try:
            yield
        finally:
            self._emit(Activity(what, done=True))

    @property
    def kernel_processes(self) -> Processes:
        return self._sandbox or self.processes

    def use_sandbox(self, sandbox: "Limited | None") -> None:
        """Start afresh, so that a submission gets no runner, arena or JIT cache that another could change."""
        if self._runner:
            self._runner.close()
        if self._sandbox_jit:
            remove_tree(self._sandbox_jit)
        self._runner, self._runner_is_open, self._sandbox = None, False, sandbox
        self._sandbox_jit = self.scratch.new() if sandbox else ""
        self.scripts = Scripts(self.kernel_processes, self.config.script_python)
        os.fchmod(self.arena, 0o600)
        self.cases.forget()

    def limit_failure(self) -> Measurement | None:
        """The failure of a submission that was stopped at a limit since the last call to this."""
        if not (self._sandbox and (excess := self._sandbox.excess)):
            return None
        self._sandbox.excess = ""
        return {"status": "crashed", "message": f"it {excess}, the limit"}

    def hold_gpu(self, alone: bool) -> contextlib.AbstractContextManager[None]:
        uuid = self.gpu["uuid"] if self.gpu else None
        return gpu_lock.hold(uuid, alone, self.processes, lambda text: self._emit(Notice("note", text)))

    def environment(self, folder: str) -> dict[str, str]:
        jit = self._sandbox_jit or self.config.jit_caches
        caches = {name: f"{jit}/{name.lower()}" for name in environment.JIT_CACHES}
        variables = environment.for_run() | caches if self._sandbox else caches | environment.for_run()
        tracing = {"VFUNC_TRACE": f"{folder}/trace", "VFUNC_CUPTI": self.config.cupti or ""}
        tracing |= {"VFUNC_PROGRESS": self.progress_path} if self.progress_path else {}
        tracing |= {TRACE_WORK: "1"} if self.config.traces_launches else {}
        return variables | tracing | {"CUTE_DSL_LINEINFO": "1", environment.HOLDS_GPU: "1"}

    def prepare(self, order: CaseOrder, timeout: float, title: str) -> PreparedCase:
        """Make a case's inputs and expected outputs, unless it is prepared already."""
        if case := self.cases.find(order):
            return case
        on_gpu = bool(self.gpu and order.uses_tensors)
        if self._open_case and (on_gpu or self._open_case["handle"]):
            self._close_case()  # the oracle needs the room, and may free the memory that the runner has open
        with self.activity(f"the inputs and right answers for {title}"):
            self.cases.start_oracle(order, timeout)
            with self.hold_gpu(alone=False) if on_gpu else contextlib.nullcontext():
                case = self.cases.make(order, timeout)
        if self._sandbox:
            self._sandbox.spare_bytes = 3 * self.cases.host_bytes  # the arena, and the emulator's buffers
        return case

    def _close_case(self) -> None:
        with self._runner_lock:
            self._open_case = None
            if self._runner and self._runner.alive:
                try:
                    self._runner.call("open_case", HARNESS_TIMEOUT, case=None)
                except (Refusal, ChildLost):
                    self._runner.stop()

    def open_case(self, runner: Channel, case: CaseLayout, watch: str | None = None) -> None:
        """Bring the inputs to the runner, and with `watch` set up the buffers. The caller holds the GPU."""
        self._open_case = case
        try:
            if watch:
                runner.call("set_case", HARNESS_TIMEOUT, case=case, watch=watch)
            else:
                runner.call("open_case", HARNESS_TIMEOUT, case=case)
        except (Refusal, ChildLost) as problem:
            runner.stop()
            raise CaseError(f"the case could not be set up: {problem}") from None

    def set_runner_aside(self, most: int) -> None:
        """Give no other kernel the present runner. Of those set aside, only the latest `most` are kept."""
        with self._runner_lock:
            assert self._runner
            self._set_aside.append(self._runner)
            self._runner, self._open_case = None, None
        self.end_runners_set_aside(most)

    def end_runners_set_aside(self, kept: int = 0) -> None:
        self._set_aside.sort(key=lambda runner: runner.alive)
        while len(self._set_aside) > kept:
            self._set_aside.pop(0).close()

    def restart(self) -> None:
        """End all processes, with every module that they hold. They start again when needed."""
        with self._runner_lock:
            self._end_processes()

    def rest(self) -> None:
        """Leave the GPU until the next request, and keep no process in which a kernel has run."""
        with self._runner_lock:
            used = self._runner if self._runner_is_open else None
            if used:
                used.interrupt()
            self.cases.rest()
            if self.gpu:
                self.conditions.close()
            if used:
                used.stop()
            if self._runner_is_open:
                self._new_runner(self._imports)

    def _new_runner(self, imports: Sequence[str]) -> Channel:
        """It has no context yet."""
        old, self._runner, self._open_case = self._runner, None, None
        if old:
            old.close()
        self._support, self._timing, self.loads = None, False, 0
        if imports:
            self._end_spare()
        spare, self._spare = self._spare, None
        self._runner, self._runner_is_open = spare or self._start_without_context(imports), False
        self._has_torch = self._runner.forked
        return self._runner

    def _start_without_context(self, imports: Sequence[str]) -> Channel:
        runner = self.start_child("runner", imports)
        if self.gpu:
            runner.post("import_driver")
        return runner

    def _end_spare(self) -> None:
        spare, self._spare = self._spare, None
        if spare:
            spare.close()

    def start_runner(self, imports: Sequence[str] = (), lock: bool = True) -> Channel:
        """Start the runner and its context. `lock` is False for a caller that already holds the GPU."""
        with self._runner_lock:
            runner = self._runner
            # A new one is quicker, and torch must not bind to the tracer's CUPTI, which may be too old.
            if not (runner and runner.is_usable()) or (imports and not self._has_torch):
                runner = self._new_runner(imports)
            if self.gpu and not self._runner_is_open:
                self._set_up(runner, "import_driver")
                with self.hold_gpu(alone=False) if lock else contextlib.nullcontext():
                    self._set_up(runner, "open_gpu", properties=self.gpu)
            self._runner_is_open = True
            if imports:
                with self.activity(f"importing {', '.join(imports)}"):
                    self._set_up(runner, "preload", modules=imports)
                self._has_torch = True
            return runner

    def expect_kernels(self, imports: Sequence[str]) -> None:
        """Get a runner ready for the next kernels. If any is in Python, `imports` are their slow imports."""
        self._imports = imports
        self.start_runner(imports)

    def runner(self, support: TimingSupport | None, timing: bool) -> Channel:
        """A runner that is ready for a case. The caller holds the GPU."""
        if self._runner and (self.loads > LOADS_PER_RUNNER or self._support not in (None, support)):
            self._runner.stop()
        alive = self._runner and self._runner.alive
        was_lost = self._runner and not alive
        runner = self.start_runner(() if alive else self._imports, lock=False)
        if was_lost and not (self._spare or self._imports or self.config.submissions):
            self._spare = self._start_without_context(())  # where one kernel has crashed, others may
        if support and not self._support:
            self.untraced = self._set_up(runner, "load_support", path=support.kernels, tracer=support.tracer)
            self._support = support
        if support and timing and not self._timing:
            self.untraced = self._set_up(runner, "choose_timer", events=support.events) or self.untraced
            self._timing = True
        return runner

    def _set_up(self, runner: Channel, method: str, **arguments: object) -> str:
        try:
            return runner.call(method, HARNESS_TIMEOUT, **arguments) or ""
        except (Refusal, ChildLost) as problem:
            runner.stop()
            raise VfuncError(f"the GPU could not be set up: {problem}\n{runner.output()}".strip()) from None

    def start_child(self, module: str, imports: Sequence[str] = ()) -> Channel:
        folder = self.scratch.new()
        processes, env, fork = self.kernel_processes, self.environment(folder), None
        if module == "oracle":  # it is trusted, so it must not load code from a submission's JIT cache
            processes = self.processes
            env = {name: value.replace(self._sandbox_jit or folder, folder) for name, value in env.items()}
        if module == "template" and not self.gpu:
            env["TRITON_INTERPRET"] = "1"  # Triton reads it when it is imported
        if not self.gpu:  # glibc's cache of small blocks would hand them out without their poison
            env["GLIBC_TUNABLES"] = "glibc.malloc.tcache_count=0"
        if "torch" in imports and not self.config.submissions:
            with self.activity("importing torch"):
                fork = self._template.fork if self._template.preload(imports) else None
        return Channel(processes, self.config.harness_python, module, self.arena, folder, env, fork)

    def _end_processes(self) -> None:
        for each in filter(None, (self._runner, self._template.channel)):
            each.interrupt()  # all at once, since each takes a while to end
        self.cases.interrupt()
        if self._runner:
            self._runner.close()
        self._runner, self._runner_is_open = None, False
        self._end_spare()
        self.end_runners_set_aside()
        self.cases.close()
        self._template.close()
        self.scripts.close()

    def close(self) -> None:
        self._end_processes()
        os.close(self.arena)
