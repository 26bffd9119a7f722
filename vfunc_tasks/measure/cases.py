"""Has the oracle prepare cases and judge outputs, and keeps its work for the kernels that follow."""

import os
import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from ..model import layout
from ..model.expressions import ExpressionError
from ..model.gpu import Gpu
from ..model.plan import Harness, Tolerance, Values
from ..model.results import Status, Work
from ..runtime.messages import CaseLayout, OracleReport, Refusal
from ..system.process import available_memory, has_gpu_open
from .channel import HARNESS_TIMEOUT, Channel, ChildLost

KEPT_CASE_BYTES = 2 << 30


class CaseError(Exception):
    """The case cannot be prepared or judged, whatever the kernel."""

    def __init__(self, message: str, read: Sequence[str] = (), skip: bool = False) -> None:
        super().__init__(message)
        self.status: Status = "skipped" if skip else "error"
        self.read = list(read)


class CaseOrder(NamedTuple):
    """All that a prepared case depends on, besides the files that its functions turn out to read."""

    root: str
    files: str  # a digest of those that the manifest names for it
    harness: Harness
    values: Values
    seed: int
    share_gpu_memory: bool  # the runner can open the oracle's, which it cannot in a sandbox or under a tool

    @property
    def origin(self) -> object:
        """Cases of one origin share the project's modules in the oracle."""
        harness = self.harness
        return self.root, self.files, harness["reference"], harness["check"], harness["generator"]

    @property
    def uses_tensors(self) -> bool:
        return self.harness["reference_on"] == "gpu"


class PreparedCase(NamedTuple):
    layout: CaseLayout
    values: Values
    work: Work
    notes: list[str]
    # The input set, poison and checksums of each output that has passed, whichever kernel gave it.
    passed: set[tuple[int, ...]]


class Cases:
    def __init__(self, start: Callable[[bool], Channel], arena: int, gpu: Gpu | None) -> None:
        """`start` starts an oracle, and is told whether it will need torch."""
        self._start, self._arena, self._gpu = start, arena, gpu
        self._oracle: Channel | None = None
        self._lock = threading.Lock()
        self._origin: object = None
        self._prepared: dict[str, PreparedCase] = {}
        self._count = self._gpu_bytes = self.host_bytes = 0
        self._uses_tensors = False  # of the present oracle
        self._last_origin: object = None  # whose functions the present oracle has run
        self._from_earlier_request = False
        self.read: list[str] = []  # all that the functions behind the prepared cases have read so far

    @property
    def has_context(self) -> bool:
        return bool(self._gpu and self._uses_tensors and self._oracle and self._oracle.alive)

    @property
    def full(self) -> bool:
        """Whether another case would evict the prepared ones."""
        on_gpu = bool(self._gpu and self._gpu_bytes > self._gpu["memory_bytes"] // 32)
        return on_gpu or self.host_bytes > min(KEPT_CASE_BYTES, available_memory() // 8)

    def begin_request(self) -> None:
        self._from_earlier_request = bool(self._oracle)
        if self._oracle:
            self._oracle.recheck()

    def find(self, order: CaseOrder) -> PreparedCase | None:
        with self._lock:
            usable = self._oracle and self._oracle.is_usable() and order.origin == self._origin
            return self._prepared.get(repr(order)) if usable else None

    def start_oracle(self, order: CaseOrder, timeout: float) -> None:
        """Get an oracle with room for the case. This does not use the GPU yet."""
        with self._lock:
            # Another reference, or an earlier version, may have changed a package's settings.
            tainted = self._from_earlier_request and order.origin != self._origin
            tainted |= order.uses_tensors and order.origin != self._last_origin
            if tainted or order.uses_tensors != self._uses_tensors:
                self.close()
            self._last_origin = order.origin
            if not (self._oracle and self._oracle.is_usable()):
                self.close()
                torch = order.uses_tensors or order.harness["arrays"] == "torch"
                self._oracle, self._origin, self._from_earlier_request = self._start(torch), None, False
                self._uses_tensors = False
                if order.uses_tensors:
                    self._ask("use_torch", timeout, on_gpu=bool(self._gpu))
                    self._uses_tensors = True

    def make(self, order: CaseOrder, timeout: float) -> PreparedCase:
        """Make a case's inputs and expected outputs, after `start_oracle`."""
        with self._lock:
            if order.origin != self._origin or self.full:
                self._ask("reset", timeout, root=order.root)
                self._drop_cases()
                self._origin = order.origin
            case = self._prepared[repr(order)] = self._make(order, timeout)
            return case

    def _make(self, order: CaseOrder, timeout: float) -> PreparedCase:
        self._count += 1
        harness, ask = order.harness, partial(self._ask, "on_case", timeout, case=self._count)
        self._ask(
            "add_case", timeout, case=self._count, tensors="tensors" in harness, problem="problem" in harness
        )
        values = order.values | ask(action="begin", harness=harness, values=order.values, seed=order.seed)
        parameters, call = ask(action="discover") if "tensors" in harness else ([], None)
        try:
            parameters += [layout.resolve(parameter, values) for parameter in harness["parameters"]]
            work = layout.work(harness, parameters, values)
        except ExpressionError as error:
            raise CaseError(f"with what {harness['generator']} returned: {error}") from None
        size, handle = layout.arrange(parameters, 0), ""
        if self.has_context:
            self._gpu_bytes += size
            handle = ask(action="allocate_on_gpu", size=size) if order.share_gpu_memory else ""
        if not handle:
            size = self._grow_arena(parameters)
        scalars = ask(action="fill", parameters=parameters, values=values, host_size=0 if handle else size)
        report: OracleReport = ask(action="expect")
        self.read = report["read"]
        where = CaseLayout(
            number=self._count,
            parameters=parameters,
            scalars=scalars,
            size=size,
            handle=handle,
            copies=False,
            call=call,
            site=harness["problem"]["site"] if "problem" in harness else "",
        )
        return PreparedCase(where, values, work, report["notes"], set())

    def _grow_arena(self, parameters: list[layout.Resolved]) -> int:
        size = layout.arrange(parameters, self.host_bytes)
        # The oracle keeps a copy of the inputs and the expected outputs beside the arena.
        if (needed := 2 * (size - self.host_bytes)) > (free := available_memory()):
            raise CaseError(
                f"the case needs {needed >> 20:,} MiB of host memory, and {free >> 20:,} are free"
            )
        os.ftruncate(self._arena, size)
        self.host_bytes = size
        return size

    def judge(
        self,
        case: PreparedCase,
        adopt: bool,
        poison: int,
        input_set: int,
        tolerance: Tolerance | None,
        timeout: float,
    ) -> OracleReport:
        """Have the oracle judge the outputs now in the arena, or `adopt` them."""
        request: dict[str, object] = {"poison": poison, "input_set": input_set}
        request |= {"action": "adopt"} if adopt else {"action": "judge", "tolerance": tolerance}
        with self._lock:
            report: OracleReport = self._ask("on_case", timeout, case=case.layout["number"], **request)
        self.read, case.notes[:] = report["read"], report["notes"]
        return report

    def restore_inputs(self, case: PreparedCase) -> None:
        """An arena on the GPU is within reach of a kernel's stray writes."""
        if case.layout["handle"]:
            with self._lock:
                self._ask("on_case", HARNESS_TIMEOUT, case=case.layout["number"], action="restore_inputs")

    def _ask(self, method: str, timeout: float, /, **arguments: object) -> Any:
        assert self._oracle
        try:
            return self._oracle.call(method, max(timeout, HARNESS_TIMEOUT), **arguments)
        except Refusal as refusal:
            # What led to the error may be unrecorded, and a failed case still holds memory. So start afresh.
            self.read, self._origin = refusal.details.get("read", self.read), None
            details = refusal.details
            raise CaseError(str(refusal), details.get("read", ()), details.get("skip", False)) from None
        except ChildLost as lost:
            raise CaseError(f"the reference's process {lost}\n{self._oracle.output()}".strip()) from None

    def forget(self) -> None:
        with self._lock:
            self._origin = None

    def _drop_cases(self) -> None:
        os.ftruncate(self._arena, 0)
        self._prepared, self.read, self._origin, self.host_bytes, self._gpu_bytes = {}, [], None, 0, 0

    def rest(self) -> None:
        """Keep the oracle only if it is off the GPU, and its cases leave most of the host's memory free."""
        with self._lock:
            oracle = self._oracle
            if oracle and (has_gpu_open(oracle.pid) or 4 * self.host_bytes > available_memory()):
                self.close()
                self._drop_cases()

    def interrupt(self) -> None:
        if self._oracle:
            self._oracle.interrupt()

    def close(self) -> None:
        if self._oracle:
            self._oracle.close()
        self._oracle = None
