"""The process in which kernels run. After a fault or a hang it is replaced, and only one result is lost."""

import contextlib
import importlib
import os
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from ..model import trace
from ..model.gpu import Gpu
from ..model.plan import Values
from . import python_kernel
from .arena import Arena, GpuArena, HostArena
from .cpu import EmulatedDevice, HostDevice
from .device import Device, Fault, Kernel, Library, pointers
from .messages import CaseLayout, Checksums, PythonKernel, Refusal, RunnerReply
from .serve import Service, serve
from .workspace import Watch, Workspace

if TYPE_CHECKING:
    from .gpu import GpuDevice
    from .pytorch.kernels import PythonKernels
    from .timers import Subject, Timer, Tracer

_UNAWAITED = (
    "it leaves about {us:,.0f} µs of work on a side stream when it returns. vfunc waits for that and counts "
    "it; a site that times with events, as KernelBench and most of GPU MODE do, would miss it"
)


class Runner(Service):
    """`name` is that of the kernel which a request is about."""

    def __init__(self) -> None:
        super().__init__()
        self._case: CaseLayout | None = None
        self._arena: Arena | None = None
        self._gpu: GpuDevice | None = None
        self._tracer: Tracer | None = None
        self._timer: Timer | None = None
        self._workspace: Workspace | None = None
        self._python: PythonKernels | None = None
        self._kernels: dict[str, Kernel] = {}
        self._unjudged: set[str] = set()  # kernels' names with checksums that `sample` has seen
        self._trace = open(os.environ["VFUNC_TRACE"], "a+", errors="replace")  # noqa: SIM115
        self._notes: list[str] = []  # from the trace, for the next reply to `launch`
        self._traces_launches = trace.TRACE_WORK in os.environ
        self._traced: list[trace.Record] = []  # by the last work that `_checking_trace` covered

    def import_driver(self) -> None:
        try:
            from . import timers  # noqa: F401
        except ImportError as error:
            raise Refusal(f"{error}; install it with `pip install cuda-bindings`") from None

    def open_gpu(self, properties: Gpu) -> None:
        from .gpu import GpuDevice

        self._gpu = GpuDevice(properties)

    def load_support(self, path: str, tracer: str | None) -> str:
        """Load the support kernels, and the tracer if there is one. Returns the tracer's error, if any."""
        from .timers import Tracer

        assert self._gpu
        self._gpu.load_support(path)
        try:
            self._tracer = Tracer(tracer) if tracer else None
            if self._tracer and self._traces_launches:
                self._tracer.record_work()
        except OSError as error:
            self._traces_launches = False
            return str(error)
        self._traces_launches &= bool(self._tracer)
        return ""

    def choose_timer(self, events: bool) -> str:
        """Time with CUPTI, unless `events` is set or CUPTI fails. Returns CUPTI's error, if any."""
        from .timers import Timer

        assert self._gpu
        tracer, problem = None if events else self._tracer, ""
        try:
            if tracer:
                tracer.record_work()
        except OSError as error:
            tracer, problem = None, str(error)
        self._timer = Timer(self._gpu, tracer, self._records)
        return problem

    def open_case(self, case: CaseLayout | None) -> None:
        """Bring a case's inputs to the GPU, unless they are there. None only lets go of the last case."""
        if case == self._case:
            return
        self._close_workspace()
        old, self._arena, self._case = self._arena, None, None
        if old:
            old.close()
        if case and self._gpu and case["handle"]:
            self._arena = GpuArena(self._gpu, case["parameters"], case["handle"])
        elif case and self._gpu:
            self._arena = HostArena(self._gpu, case["parameters"], case["size"], case["copies"])
        self._case = case

    def set_case(self, case: CaseLayout, watch: Watch) -> None:
        """Give the next kernels new buffers, and forget the loaded ones."""
        os.environ["VFUNC_SANITIZE"] = "1" if watch == "checksums" else ""  # for Triton's interpreter
        self._notes = []
        self.open_case(case)
        self._parameters, self._scalars, self._watch = case["parameters"], case["scalars"], watch
        self._kernels.clear()
        if self._python:
            self._python.forget()
        self._unjudged.clear()
        if self._gpu:
            self._gpu.unload_kernels()
            self._use(self._gpu)

    def _close_workspace(self) -> None:
        old, self._workspace = self._workspace, None
        if old:
            old.close()

    def _use(self, device: Device) -> None:
        assert self._case
        self._close_workspace()
        arena = self._arena or HostArena(device, self._parameters, self._case["size"], copies=False)
        self._device, self._workspace = device, Workspace(device, arena, self._parameters, self._watch)

    def _arguments(self, own_scalars: Values) -> list[Any]:
        """The arguments for a kernel that is being loaded. Its `setup` always sees the first input set."""
        assert self._workspace
        values = self._workspace.arguments(self._scalars, own_scalars)
        self._workspace.reset(0xFF, 0)
        self._device.synchronize()
        return values

    def _activate(self, name: str) -> None:
        """Switch the tracer and Python's modules to this kernel now, so that no timed call pays for it."""
        if self._tracer:
            self._tracer.set_subject(name)
        if self._python:
            self._python.enter(name)

    def load(
        self, name: str, path: str, symbol: str | None, geometry: list[int], scalars: Values, no_threads: bool
    ) -> RunnerReply:
        """Load a bare kernel by its `symbol`, or else a wrapper's library.

        An empty case may leave a launch with `no_threads`. CUDA would refuse it, so it is skipped.
        """
        self._activate(name)
        library = None if symbol else Library(path)
        if library and not self._gpu:
            self._use(EmulatedDevice(library))
        arguments = pointers(self._arguments(scalars))
        reply: RunnerReply = {}
        if library:
            launch = library.bind("vfunc_launch", arguments, geometry)
            with self._checking_trace():
                library.bind("vfunc_setup", arguments, geometry)()
        else:
            assert self._gpu and symbol
            launch, reply["used"] = self._gpu.bind(path, symbol, arguments, geometry)
        self._kernels[name] = Kernel((lambda: None) if no_threads else launch)
        return reply

    def preload(self, modules: list[str]) -> None:
        """Import slow modules before the GPU is locked. A failure is reported by the kernel's own import."""
        with contextlib.suppress(Exception):
            self.import_torch("")
            for module in modules:
                importlib.import_module(module)

    def import_torch(self, name: str) -> None:
        if not self._python:
            python_kernel.import_torch(emulated=not self._gpu)
            from .problems import adapter_for
            from .pytorch.kernels import PythonKernels

            self._python = PythonKernels(self._gpu, self.ask_parent, adapter_for)

    def load_python(self, name: str, kernel: PythonKernel) -> RunnerReply:
        self._activate(name)
        if not self._gpu:
            self._use(HostDevice())
        assert self._python and self._case and self._workspace
        values = self._arguments({})
        with self._checking_trace():
            self._kernels[name] = self._python.load(name, kernel, self._case, self._workspace, values)
        return self._claim(name)

    def _claim(self, name: str) -> RunnerReply:
        return {"claims_process": bool(self._python and self._python.has_changed_process(name))}

    def files_read(self, name: str) -> RunnerReply:
        assert self._python
        self._activate(name)
        return {"read": self._python.files_read()}

    def _reset(self, name: str, poison: int, input_set: int) -> None:
        assert self._workspace
        self._workspace.reset(poison, input_set)
        self._kernels[name].prepare(poison, input_set)

    def launch(self, name: str, poison: int, input_set: int, order: str) -> RunnerReply:
        os.environ["VFUNC_THREAD_ORDER"] = order
        self._activate(name)
        workspace = self._workspace
        assert workspace
        by_setup = workspace.violations()  # check now, since loading an input set would erase them
        with self._checking_trace():
            self._reset(name, poison, input_set)
            self._device.synchronize()
            self._kernels[name].launch()
        self._kernels[name].collect()
        sums, violations = workspace.inspect()
        notes, self._notes = [*self._notes, *(self._python.notes(name) if self._python else ())], []
        reply = RunnerReply(violations=by_setup or violations, checksums=sums, notes=notes)
        if self._traces_launches:
            reply["launched"] = trace.launched(self._traced)
        return self._claim(name) | reply

    def launch_for_tool(self, name: str, profiled: bool) -> None:
        """A GPU's profiler gets the second launch, since the first may compile or tune."""
        assert self._workspace
        self._activate(name)
        for captured in (False, True) if profiled and self._gpu else (profiled,):
            self._reset(name, 0, 0)
            self._device.synchronize()
            if captured:
                self._device.profile(True)
            with self._checking_trace():
                self._kernels[name].launch()
        if profiled:
            self._device.profile(False)

    def sample(
        self,
        name: str,
        count: int,
        first: int,
        poison: int,
        warm: bool,
        accepted: list[list[Checksums]],
        judge_from: int,
        judge_repeats: bool,
    ) -> RunnerReply:
        """Time `count` launches, alternating the input sets from the `first`, and checksum every output.

        `accepted` holds the checksums that passed, by input set. At most one output with other checksums is
        fetched for the oracle: the first from sample `judge_from` on or, with `judge_repeats`, an earlier one
        that has been seen before.
        """
        workspace = self._workspace
        assert workspace
        reply: RunnerReply = {}

        def before(index: int) -> None:
            self._reset(name, poison, (first + index) % len(accepted))

        def after(index: int) -> list[str]:
            self._kernels[name].collect()
            sums, violations = workspace.inspect()
            input_set = (first + index) % len(accepted)
            if reply or sums in accepted[input_set]:
                return violations
            repeated = f"{name} {sums}" in self._unjudged or any(sums in others for others in accepted)
            self._unjudged.add(f"{name} {sums}")
            if index >= judge_from or (repeated and judge_repeats):
                workspace.fetch()
                reply.update({"checksums": sums, "input_set": input_set})
            return violations

        timed = self._time(name, before, after, count, warm)
        return timed | reply

    def sample_unseen(self, name: str, poison: int, warm: bool, count: int) -> RunnerReply:
        """Time launches on inputs that the kernel has never had. Empty if no such inputs can be made."""
        workspace = self._workspace
        assert workspace
        if not (rotations := workspace.random_rotations()):
            return {}

        def before(index: int) -> None:
            self._reset(name, poison, 0)
            workspace.rotate(rotations)

        return self._time(name, before, lambda index: workspace.violations(), count, warm)

    def sample_as_a_site(self, name: str, poison: int, warm: bool) -> RunnerReply:
        """For a site's problem: a note if events, which most sites time with, would miss some of the work."""
        assert self._timer
        subject = self._subject(name, lambda index: self._reset(name, poison, 0), lambda index: None, warm)
        with self._checking_trace():
            us = self._timer.unawaited_us(subject)
        return {"notes": [_UNAWAITED.format(us=us)] if us else []}

    def _subject(
        self, name: str, before: Callable[[int], None], after: Callable[[int], None], warm: bool
    ) -> "Subject":
        from .timers import Subject

        assert self._workspace
        self._activate(name)
        stream = self._device.stream if any(p["role"] == "stream" for p in self._parameters) else 0
        regions = self._workspace.regions if warm else None
        return Subject(self._kernels[name].launch, before, after, stream, regions)

    def _time(
        self,
        name: str,
        before: Callable[[int], None],
        after: Callable[[int], list[str]],
        count: int,
        warm: bool,
    ) -> RunnerReply:
        """`after` returns the launch's violations."""
        reply, began = RunnerReply(violations=[]), list[float]()
        assert self._timer

        def before_each(index: int) -> None:
            began.append(time.perf_counter())
            before(index)

        def after_each(index: int) -> None:
            violations = after(index)
            reply["violations"] = reply["violations"] or violations
            reply["launching_seconds"] = time.perf_counter() - began[0]

        subject = self._subject(name, before_each, after_each, warm)
        with self._preferring_traced_fault():
            reply["times"] = self._timer.sample(subject, count)
        return reply

    def fetch(self, name: str) -> None:
        """Copy the outputs into the arena."""
        assert self._workspace
        self._workspace.fetch()

    def _records(self) -> list[trace.Record]:
        """What was traced since the last call. Raises if it holds a fault."""
        if self._tracer:
            self._tracer.flush()
        records = trace.take(self._trace)
        if problem := trace.tracing_fault(records):
            raise Refusal(f"{problem}; use --timer events")
        if fault := trace.first_fault(records):
            raise Fault(trace.describe(fault), findings=trace.findings(records), error=fault)
        if reasons := trace.messages(records, "needs_gpu"):
            raise Refusal(reasons[0], skip=True)
        self._notes += trace.messages(records, "note")
        return records

    @contextlib.contextmanager
    def _checking_trace(self) -> Iterator[None]:
        """Raise the fault in the trace, if any. A launcher cannot swallow that."""
        with self._preferring_traced_fault():
            yield
            self._device.synchronize()
        self._traced = self._records()

    @contextlib.contextmanager
    def _preferring_traced_fault(self) -> Iterator[None]:
        """It has more detail than the error that was raised."""
        try:
            yield
        except Refusal as refusal:
            if not refusal.details.get("excess"):
                self._records()
            raise


if __name__ == "__main__":
    serve(Runner())
