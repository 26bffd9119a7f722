"""Checks kernels under a declared harness for one case."""

import json
import os
from collections.abc import Callable
from functools import partial
from itertools import cycle
from typing import Any

from ..model import layout, trace
from ..model.commands import Tool
from ..model.expressions import ExpressionError
from ..model.gpu import Gpu
from ..model.plan import ExtensionOrder, Values
from ..model.results import TOO_LARGE, Status
from ..model.trace import THREAD_ORDERS
from ..runtime.messages import BuiltExtension, CaseLayout, Checksums, PythonKernel, Refusal, RunnerReply
from ..system.process import describe_exit
from .cases import CaseError, PreparedCase
from .channel import HARNESS_TIMEOUT, Channel, ChildLost, command, read_if_written
from .executor import LOADS_PER_RUNNER, Executor, TimingSupport
from .measurement import Candidate, KernelFailure, Measurement, Start

_Request = tuple[str, dict[str, Any]]  # a method of runtime/runner.py, and its arguments
BuildExtension = Callable[[Candidate, ExtensionOrder], BuiltExtension]
CONTEXT_BYTES = 1 << 30  # of the GPU's memory, for one process
_MOST_OWN_RUNNERS = 12

# Outputs are filled with a poison byte before each launch. The first gives NaN in every float type.
# An element that is right after both was really written.
POISONS = (0xFF, 0x7B)
_STATUSES: dict[str, Status] = {
    "skip": "skipped",
    "mismatch": "build_failed",
    "fault": "crashed",
    "wrong": "wrong",
}
_SAME_ANSWER = (
    "it gave its first answer again "
    "(inputs change between launches; name in the harness's `fixed` those that `setup` reads)"
)


def layout_for(case: PreparedCase, gpu: Gpu | None, tool: Tool) -> CaseLayout:
    """Timing changes the input set at each launch, so both sets stay on the GPU if it has room."""
    input_bytes = sum(p["bytes"] for p in case.layout["parameters"] if p["role"] in layout.INPUT_ROLES)
    return case.layout | {"copies": bool(gpu and tool == "time" and 8 * input_bytes < gpu["memory_bytes"])}


def _own_scalars(candidate: Candidate, case: PreparedCase) -> Values:
    """The variant's params that take the place of the case's values."""
    names = {each["name"] for each in case.layout["parameters"] if each.get("param")}
    return {name: value for name, value in candidate.values.items() if name in names}


def python_kernel(candidate: Candidate, case: PreparedCase) -> PythonKernel:
    assert candidate.python
    own = _own_scalars(candidate, case)
    return PythonKernel(
        python=candidate.python,
        library=candidate.path,
        params={name: value for name, value in candidate.values.items() if name not in own},
        values=case.values | own,
        extensions=candidate.extensions,
    )


class Checker:
    """Loads kernels into the runner, launches them, and has the oracle judge their outputs."""

    def __init__(
        self,
        executor: Executor,
        support: TimingSupport | None,
        case: PreparedCase,
        timeout: float,
        tool: Tool,
        build_extension: BuildExtension,
    ) -> None:
        self._executor, self._support, self._case = executor, support, case
        self._gpu, self._timeout, self._tool = executor.gpu, timeout, tool
        self._build_extension = build_extension
        self._runner: Channel | None = None  # of the kernel that was loaded last
        self._shared: Channel | None = None
        self._loaded: dict[str, RunnerReply] = {}  # the kernels in the shared runner
        self._own_runners: dict[str, Channel] = {}  # of the kernels that would affect others in their process
        self._own_notes: dict[str, list[str]] = {}
        self.accepted: dict[str, list[list[Checksums]]] = {}  # those that passed, by kernel and input set
        self._layout = layout_for(case, executor.gpu, tool)
        self.site = case.layout["site"]  # that the problem is from, if any
        self._traced_notes: list[str] = []  # of the kernel that is being checked
        self._launched: dict[str, int] | None = None  # by that kernel, if the runner traces launches
        # Each kernel has scratch buffers of its own. `capacity` kernels fit in half of the GPU's memory,
        # together with their previous versions and the baseline.
        scratch = sum(each["bytes"] for each in case.layout["parameters"] if each["role"] == "scratch")
        memory = executor.gpu["memory_bytes"] // 2 if executor.gpu else scratch
        self.capacity = max(1, min(LOADS_PER_RUNNER, memory // max(1, scratch) - 1) // 2)
        fitting = memory // (CONTEXT_BYTES + 2 * case.layout["size"]) if tool == "time" else 1
        self._most_own_runners = max(1, min(_MOST_OWN_RUNNERS, fitting))

    def make_room(self) -> None:
        if len(self._loaded) > self.capacity:
            self.unload()

    def unload(self) -> None:
        """Set the case up again before the next kernel, which frees the scratch buffers so far."""
        self._runner = self._shared = None
        self.close()

    def close(self) -> None:
        self._executor.end_runners_set_aside()

    def erase(self, candidate: Candidate) -> None:
        """Remove a kernel's process and file, so that a submission cannot call it."""
        if self._runner:
            self._runner.stop()
        if candidate.path:
            os.unlink(candidate.path)

    def _load_requests(self, candidate: Candidate) -> list[_Request]:
        if candidate.python:
            return [("import_torch", {}), ("load_python", {"kernel": python_kernel(candidate, self._case)})]
        own = _own_scalars(candidate, self._case)
        kernel = {"path": candidate.path, "symbol": candidate.symbol, "geometry": self._geometry(candidate)}
        return [("load", {**kernel, "scalars": own, "no_threads": bool(self._why_no_threads(candidate))})]

    def _geometry(self, candidate: Candidate) -> list[int]:
        try:
            return layout.geometry(candidate.launch, self._case.values | candidate.values)
        except ExpressionError as error:
            raise KernelFailure(
                "error", f"the kernel's grid, block, cluster or shared_bytes: {error}"
            ) from None

    def _why_no_threads(self, candidate: Candidate) -> str:
        """Empty unless vfunc launches the kernel and this case leaves it no thread."""
        geometry = self._geometry(candidate)
        sizes = {"grid": geometry[:3], "block": geometry[3:6]} if candidate.launch else {}
        return next((f"its `{key}` is {size} in this case" for key, size in sizes.items() if 0 in size), "")

    def load(self, candidate: Candidate) -> Channel:
        """A runner that has the case and this kernel. If the last runner has died, this starts another."""
        if (own := self._own_runners.get(candidate.name)) and own.alive:
            self._runner = own
            return own
        if not (self._shared and self._shared.alive):
            self._shared = self._executor.runner(self._support, timing=self._tool == "time")
            self._loaded = {}
            emulator_sanitizes = self._tool == "sanitize" and not self._gpu
            self._executor.cases.restore_inputs(self._case)
            self._executor.open_case(
                self._shared, self._layout, "checksums" if emulator_sanitizes else "guards"
            )
        runner = self._runner = self._shared
        if candidate.name not in self._loaded:
            requests = self._load_requests(candidate)
            self._executor.loads += not candidate.symbol
            if not self._gpu:  # loading an emulated kernel frees the buffers of the last one
                self._loaded.clear()
            replies = [self.call(candidate, method, **arguments) for method, arguments in requests]
            self._loaded[candidate.name] = replies[-1]
            if candidate.python and any(self.accepted.get(candidate.name, ())):
                self._launch(candidate, POISONS[0], 0, THREAD_ORDERS[0])  # or a timed call would compile it
        return runner

    def call(self, candidate: Candidate, method: str, **arguments: object) -> RunnerReply:
        """Send the runner a request about this kernel. Raises `KernelFailure` if it goes wrong."""
        assert self._runner
        timeout = HARNESS_TIMEOUT if method in ("fetch", "import_torch") else self._timeout
        timeout *= 2 if method.startswith("sample") else 1  # a batch of a slow kernel is two launches
        self._runner.answer = partial(self._build_extension, candidate)
        try:
            reply: RunnerReply | None = self._runner.call(method, timeout, name=candidate.name, **arguments)
        except ChildLost as lost:
            if lost.timed_out:
                raise KernelFailure("timeout", str(lost)) from None
            # A launcher may exit at the error by which the emulator says that it cannot go on.
            records = [] if self._gpu else self._runner.last_trace()
            if (reasons := trace.messages(records, "needs_gpu")) and not trace.first_fault(records):
                raise KernelFailure("skipped", reasons[0]) from None
            raise KernelFailure("crashed", f"the kernel's process {lost}") from None
        except Refusal as refusal:
            if method not in ("load", "import_torch") or not refusal.details.get("skip"):
                self._runner.stop()  # its CUDA context may be unusable now
            raise self._failure(candidate, refusal) from None
        if reply and reply.get("violations"):
            remark = self._on_the_site(candidate, arguments) if method == "launch" else ""
            self._runner.stop()
            raise KernelFailure("wrong", "\n".join(reply["violations"]) + remark)
        if reply and reply.get("claims_process") and self._runner is self._shared:
            self._own_runners[candidate.name], self._shared = self._runner, None
            self._executor.set_runner_aside(self._most_own_runners)
        return reply or {}

    def _on_the_site(self, candidate: Candidate, launch: dict[str, Any]) -> str:
        """A remark for a launch that wrote where it must not, if a site would see only its answer."""
        if not self.site:
            return ""
        try:
            self.call(candidate, "fetch")
            cases, poison, input_set = self._executor.cases, launch["poison"], launch["input_set"]
            report = cases.judge(self._case, False, poison, input_set, candidate.tolerance, self._timeout)
        except (KernelFailure, CaseError):
            return ""
        return "" if report["complaint"] else f"; its answer is right, so {self.site} would pass it"

    def _failure(self, candidate: Candidate, refusal: Refusal) -> KernelFailure:
        details = refusal.details
        too_large = details.get("excess") or trace.exceeds_resources(details.get("error", {}), self._gpu)
        if candidate.swept and too_large:
            return KernelFailure("skipped", f"{TOO_LARGE}: {details.get('excess') or refusal}")
        kinds = [status for key, status in _STATUSES.items() if details.get(key)]
        failure = KernelFailure(kinds[0] if kinds else "error", str(refusal))
        if details.get("findings"):
            failure.measurement["findings"] = details["findings"]
        failure.measurement["read"] = details.get("read", [])
        return failure

    def judge(
        self, candidate: Candidate, sums: Checksums, input_set: int, poison: int, adopt: bool = False
    ) -> None:
        """Have the oracle judge the outputs in the arena. If they pass, their checksums are accepted."""
        cases, tolerance = self._executor.cases, candidate.tolerance
        try:
            report = cases.judge(self._case, adopt, poison, input_set, tolerance, self._timeout)
        except CaseError as error:  # a `check` may fail on one kernel's output and work on the next's
            failure = KernelFailure("error", str(error))
            failure.measurement["read"] = error.read
            raise failure from None
        if report["complaint"]:
            raise KernelFailure("wrong", report["complaint"])
        self.accepted[candidate.name][input_set].append(sums)
        if tolerance:
            self._own_notes.setdefault(candidate.name, report["own_notes"])
        else:
            self._case.passed.add((input_set, poison, *sums))

    def _accept(
        self, candidate: Candidate, sums: Checksums, input_set: int, poison: int, adopt: bool
    ) -> None:
        """The last launch's outputs need no judging if the same bytes have passed before."""
        accepted = self.accepted[candidate.name][input_set]
        if sums in accepted:
            return
        if (input_set, poison, *sums) in self._case.passed and not (adopt or candidate.tolerance):
            accepted.append(sums)
            return
        self.call(candidate, "fetch")
        self.judge(candidate, sums, input_set, poison, adopt and not accepted)

    def check(self, candidate: Candidate, adopt: bool = False) -> Measurement:
        """Launch twice, or under emulation once for each order of threads. The last launch has other inputs.

        With `adopt` the kernel is the reference: its first outputs for each input set count as right.
        """
        measurement: Measurement = {"status": "passed"}
        accepted = self.accepted[candidate.name] = [[], []]
        self._launched = None
        if adopt:
            self._case.passed.clear()
        try:
            runner = self.load(candidate)
            emulated = not self._gpu and not candidate.python
            orders = THREAD_ORDERS if emulated else THREAD_ORDERS[: len(POISONS)]
            for order, poison in zip(orders, cycle(POISONS)):
                input_set = 1 if order == orders[-1] else 0
                sums = self._launch(candidate, poison, input_set, order)
                measurement.setdefault("output", runner.output())
                try:
                    self._accept(candidate, sums, input_set, poison, adopt)
                except KernelFailure as failure:
                    if order == orders[0]:
                        raise self._first_failure(candidate, failure, adopt) from None
                    if input_set and sums in accepted[0]:
                        raise KernelFailure("wrong", _SAME_ANSWER) from None
                    raise _later_failure(failure, input_set, order if emulated else None) from None
            if notes := self._own_notes.get(candidate.name):
                measurement["notes"] = notes
            if candidate.python:
                measurement["read"] = self.call(candidate, "files_read")["read"]
            elif "used" in self._loaded[candidate.name]:
                measurement["used"] = self._loaded[candidate.name]["used"]
        except KernelFailure as failure:
            measurement |= failure.measurement
            measurement.setdefault("output", self._runner.output() if self._runner else "")
        if self._launched is not None:
            measurement["method"] = {"launched": self._launched}
        notes, self._traced_notes = [*measurement.get("notes", ()), *dict.fromkeys(self._traced_notes)], []
        return measurement | {"notes": notes} if notes else measurement

    def skip_check(self, candidate: Candidate) -> Measurement:
        """For a kernel that `has_passed`. The outputs of its timed launches are still judged."""
        self.accepted[candidate.name] = [[], []]
        try:
            self.load(candidate)
        except KernelFailure as failure:
            return failure.measurement
        return {"status": "passed"}

    def right_outputs(self, candidate: Candidate) -> list[list[Checksums]]:
        """The checksums, by input set, of the outputs that need no judging if this kernel gives them."""
        right = [list(each) for each in self.accepted[candidate.name]]
        if candidate.has_passed and not candidate.tolerance:
            for input_set, _, *sums in self._case.passed:
                right[input_set].append(sums)
        return right

    def _launch(self, candidate: Candidate, poison: int, input_set: int, order: str) -> Checksums:
        reply = self.call(candidate, "launch", poison=poison, input_set=input_set, order=order)
        self._traced_notes += reply.get("notes", ())
        if "launched" in reply:
            self._launched = trace.largest([self._launched or {}, reply["launched"]])
        return reply["checksums"]

    def _first_failure(self, candidate: Candidate, failure: KernelFailure, adopt: bool) -> KernelFailure:
        """Find the true cause of the first launch's failure."""
        if failure.status != "wrong":
            return failure
        if why := self._why_no_threads(candidate):
            return KernelFailure("wrong", f"nothing was launched, since {why}: {failure}")
        if "never written" in str(failure) and not adopt:
            # The first poison is NaN or -1, which the kernel may have written. The second shows if it did.
            try:
                sums = self._launch(candidate, POISONS[1], 0, THREAD_ORDERS[0])
                self.call(candidate, "fetch")
                self.judge(candidate, sums, 0, POISONS[1])
            except KernelFailure as second:
                return second
        return failure

    def under_tool(
        self,
        candidate: Candidate,
        prefix: list[str],
        env: dict[str, str],
        slower: int,
        start: Start | None = None,
    ) -> Measurement:
        """Launch the kernel in a new runner, which a sanitizer, a profiler or a debugger starts."""
        executor = self._executor
        requests: list[_Request] = []
        if self._support:  # there is a GPU
            requests.append(("open_gpu", {"properties": executor.gpu}))
            requests.append(("load_support", {"path": self._support.kernels, "tracer": None}))
        requests.append(("set_case", {"case": self._layout, "watch": "nothing"}))
        launch = "launch_for_tool", {"profiled": self._tool == "profile"}
        for method, arguments in [*self._load_requests(candidate), launch]:
            requests.append((method, {**arguments, "name": candidate.name}))
        timeout = self._timeout * slower + (HARNESS_TIMEOUT if candidate.python else 0)
        with executor.scratch.folder() as folder:
            with open(f"{folder}/requests", "w") as file:
                file.writelines(json.dumps(request) + "\n" for request in requests)
            files = [f"{folder}/requests", f"{folder}/replies", executor.arena_path]
            argv = [*prefix, *command(executor.config.harness_python, "runner", files)]
            env = executor.environment(folder) | env
            finished = (start or executor.kernel_processes.run)(argv, folder, env, timeout)
            replies = [json.loads(line) for line in read_if_written(f"{folder}/replies").split("\n")[:-1]]
            reasons = trace.messages(trace.left_in(f"{folder}/trace"), "needs_gpu")
        if reasons:
            return {"status": "skipped", "message": reasons[0]}
        measurement: Measurement = {"status": "crashed", "output": finished.output}
        if finished.timed_out:
            return measurement | {"status": "timeout", "message": f"did not finish in {timeout:g} s"}
        if refusals := [str(reply["refusal"]) for reply in replies if "refusal" in reply]:
            return measurement | {"message": refusals[0]}
        if finished.code or len(replies) < len(requests):
            return measurement | {"message": describe_exit(finished.code)}
        return measurement | {"status": "passed"}


def _later_failure(failure: KernelFailure, input_set: int, order: str | None) -> KernelFailure:
    """Say how the failed launch differed from the first, which passed."""
    changes = ["other inputs"] if input_set else []
    if order:
        changes.append(f"threads in {order} order")
    return KernelFailure(failure.status, f"right at first, but not with {' and '.join(changes)}: {failure}")
