"""The two ways to time a launch: by CUPTI's records, or between two events."""

import ctypes
import json
import time
from collections.abc import Callable
from typing import NamedTuple

from cuda.bindings import driver

from ..model import trace
from ..model.call_time import Call
from .device import Launch, Region
from .gpu import GpuDevice, checked

_LONGEST_GATE_NS = 2_000_000


class Tracer:
    """Calls into native/tracer.cpp."""

    def __init__(self, path: str) -> None:
        self._library = ctypes.CDLL(path)
        self._library.vfunc_trace_read_clock.restype = ctypes.c_char_p
        self._recording = False
        self._start("vfunc_trace_errors")

    def _start(self, name: str) -> None:
        function = self._library[name]
        function.restype = ctypes.c_char_p
        if problem := function():
            raise OSError(problem.decode())

    def record_work(self) -> None:
        if not self._recording:
            self._start("vfunc_trace_work")
            self._recording = True

    def set_subject(self, name: str) -> None:
        """Say which kernel under test the next modules and launches belong to."""
        self._library.vfunc_trace_subject(name.encode(errors="replace"))

    def start_clock(self) -> None:
        self._library.vfunc_trace_start_clock()

    def stop_clock(self) -> None:
        self._library.vfunc_trace_stop_clock()

    def read_clock(self) -> dict[str, float]:
        """The microseconds that this thread spent in each CUDA function while the clock ran."""
        return {name: ns / 1000 for name, ns in json.loads(self._library.vfunc_trace_read_clock()).items()}

    def flush(self) -> None:
        self._library.vfunc_trace_flush()

    def stop(self) -> None:
        self._library.vfunc_trace_stop()


class Subject(NamedTuple):
    """The launch to time. `before` and `after` run untimed around it, and get the sample's index."""

    launch: Launch
    before: Callable[[int], None]
    after: Callable[[int], None]
    stream: int  # the one that the kernel was told to use
    warm: list[Region] | None  # what to bring into L2; None to empty it


class Timer:
    def __init__(
        self, gpu: GpuDevice, tracer: Tracer | None, records: Callable[[], list[trace.Record]]
    ) -> None:
        self._gpu, self._tracer, self._records = gpu, tracer, records
        size = max(2 * gpu.properties["l2_bytes"], 1 << 20)
        self._zeros = gpu.alloc(size), size
        gpu.fill(self._zeros, 0)
        self._events = [checked(driver.cuEventCreate(0)) for _ in range(2)]
        self._gate_ns = 100_000
        self._launches_read = 0  # the support launches up to the end of the last batch

    def close(self) -> None:
        self._gpu.free(self._zeros[0])
        for event in self._events:
            driver.cuEventDestroy(event)

    def sample(self, subject: Subject, count: int) -> trace.Times:
        """It ends by taking the `records`, which raises any fault among them."""
        if self._tracer:
            return self._by_cupti(subject, count)
        timed = [self._by_events(subject, index) for index in range(count)]
        # The `gate` kernel hides the host's time from the events, so other launches measure the wait.
        calls = [self._call(subject, index) for index in range(count)]
        self._records()
        return trace.by_events([us for us, _ in timed], [late for _, late in timed]) | {"calls": calls}

    def unawaited_us(self, subject: Subject) -> float:
        """How long the GPU goes on working after the kernel's stream is done; 0 if that is only noise."""
        timed = [self._by_events(subject, index) for index in range(3)]
        us, late = [us for us, _ in timed], [late for _, late in timed]
        return min(late) if "problem" in trace.by_events(us, late) else 0

    def _prepare(self, subject: Subject, index: int) -> None:
        """Empty or warm L2. At least one `read` kernel runs, since it marks the start of a sample."""
        if subject.warm is None:
            driver.cuCtxResetPersistingL2Cache()
        subject.before(index)
        for region in [self._zeros] if subject.warm is None else subject.warm or [(0, 0)]:
            self._gpu.run_support("read", region[1], *region)
        # Without this a kernel on a non-blocking stream could overlap the `read` kernel.
        self._gpu.synchronize()

    def _by_cupti(self, subject: Subject, count: int) -> trace.Times:
        gpu, before = self._gpu, self._gpu.support_launches
        if before != self._launches_read:  # the records of those since would count as this batch's
            gpu.synchronize()
            self._records()
        calls = [self._call(subject, index) for index in range(count)]
        gpu.synchronize()
        records, self._launches_read = self._records(), gpu.support_launches
        return trace.by_cupti(records, count, gpu.support_launches - before) | {"calls": calls}

    def _call(self, subject: Subject, index: int) -> Call:
        """Launch on an idle GPU and wait, by the host's clock."""
        gpu, tracer = self._gpu, self._tracer
        self._prepare(subject, index)
        if tracer:
            tracer.start_clock()
        began = time.perf_counter_ns()
        subject.launch()
        returned = time.perf_counter_ns()
        if tracer:
            tracer.stop_clock()
        gpu.synchronize()
        done = time.perf_counter_ns()
        gpu.run_support("gate", 0, 0)  # an empty kernel, which also marks the sample's end in the trace
        gpu.synchronize()
        round_trip = time.perf_counter_ns() - done
        cuda_us = tracer.read_clock() if tracer else {}
        subject.after(index)
        return Call(
            us=(done - began) / 1000,
            entry_us=(returned - began) / 1000,
            round_trip_us=round_trip / 1000,
            cuda_us=cuda_us,
        )

    def _by_events(self, subject: Subject, index: int) -> tuple[float, float]:
        """The time between two events, and how long the GPU went on working after the second."""
        start, end = self._events
        self._prepare(subject, index)
        began = time.perf_counter_ns()
        self._gpu.run_support("gate", 0, self._gate_ns, stream=subject.stream)
        checked(driver.cuEventRecord(start, subject.stream))
        subject.launch()
        checked(driver.cuEventRecord(end, subject.stream))
        queued = time.perf_counter_ns()
        driver.cuEventSynchronize(end)
        ended = time.perf_counter_ns()
        self._gpu.synchronize()
        late = (time.perf_counter_ns() - ended) / 1000
        self._gate_ns = min(_LONGEST_GATE_NS, max(100_000, 2 * (queued - began)))
        subject.after(index)
        return 1000 * float(checked(driver.cuEventElapsedTime(start, end))), late
