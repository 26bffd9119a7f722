"""Reads the lines that the tracer, or the emulator's runtime, appends to the file named by VFUNC_TRACE."""

import contextlib
import json
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, TextIO, TypedDict, cast

if TYPE_CHECKING:
    from .call_time import Call
    from .gpu import Gpu
    from .results import Finding

SUPPORT_PREFIX = "vfunc_harness_"  # of the kernels in runtime/native/support.cu
THREAD_ORDERS = ("forward", "reverse", "shuffled")  # of the emulator
TRACE_WORK = "VFUNC_TRACE_WORK"  # a variable that asks for a record of each launch
_MAX_LATE_US = 50


class Record(TypedDict, total=False):
    """One line. Which fields it has depends on its type; a `finding` has those of a `Finding`."""

    type: str
    title: str  # of an operation: a `kernel`, `copy`, `set` or `marker`
    start: int  # in nanoseconds
    end: int
    stream: int
    registers: int
    name: str  # a kernel's mangled name, or the name of an `error`
    api: str  # the function that returned the error
    sticky: int  # the error is a kernel's fault, which every later call repeats
    threads: int  # in a kernel's grid, or in a block of the launch that failed
    shared: int
    message: str


class Total(TypedDict):
    """The operations of one name in one sample."""

    count: int
    us: float
    symbol: str | None
    registers: int | None


Breakdown = dict[str, Total]


class Times(TypedDict, total=False):
    """A batch of samples, or the `problem` that kept it from being timed."""

    us: list[float]
    breakdowns: list[Breakdown]  # empty without CUPTI
    calls: list["Call"]
    problem: str


def take(file: TextIO) -> list[Record]:
    """Read the file and empty it."""
    file.seek(0)
    lines, records = file.read().splitlines(), []
    file.truncate(0)
    with contextlib.suppress(ValueError):  # one call takes half as long
        return list(json.loads(f"[{','.join(lines)}]"))
    for line in lines:
        try:
            records.append(json.loads(line))
        except ValueError:  # the last line of a process that was killed
            continue
    return records


def left_in(path: str) -> list[Record]:
    """What a process that has ended left unread. It may not have made the file."""
    with open(path, "a+", errors="replace") as file:
        return take(file)


def first_fault(records: Iterable[Record]) -> Record | None:
    """The most informative one: a finding, else an error of the CUDA runtime, else one of the driver."""
    faults = [record for record in records if record["type"] in ("finding", "error")]
    return min(faults, key=lambda r: (r["type"] != "finding", "cuda" not in r.get("api", "")), default=None)


def tracing_fault(records: list[Record]) -> str:
    """A message if CUPTI, and not the kernel, caused the fault in these records; else empty."""
    illegal = any(record.get("name") == "cudaErrorIllegalInstruction" for record in records)
    if illegal and any(record["type"] == "graph_with_parents" for record in records):
        return "CUPTI cannot time a graph whose kernels launch others from the device"
    return ""


def exceeds_resources(error: Record, gpu: "Gpu | None") -> bool:
    """Whether a launch failed because it asked for more than the GPU, or the emulator, has."""
    if error.get("name") == "cudaErrorLaunchOutOfResources":
        return True
    threads, shared = (gpu["max_threads"], gpu["max_shared_bytes"]) if gpu else (1024, 48 << 10)
    return error.get("threads", 0) > threads or error.get("shared", 0) > shared


def findings(records: Iterable[Record]) -> list["Finding"]:
    lines = (record for record in records if record["type"] == "finding")
    found = (cast("Finding", {key: value for key, value in r.items() if key != "type"}) for r in lines)
    return [finding | {"file": finding.get("file", "").removeprefix("./")} for finding in found]


def messages(records: Iterable[Record], kind: str) -> list[str]:
    """Of the records of type `note` (something to know) or `needs_gpu` (why emulation cannot go on)."""
    return list(dict.fromkeys(record["message"] for record in records if record["type"] == kind))


def describe_finding(finding: "Finding") -> str:
    place = f"{finding['file']}:{finding['line']}: " if finding.get("file") else ""
    indexes = {"block": finding.get("block"), "thread": finding.get("thread")}
    where = "".join(f", {key} {tuple(index)}" for key, index in indexes.items() if index)
    within = f" (kernel {finding['kernel']}{where})" if finding.get("kernel") else ""
    return f"{place}{finding['message']}{within}"


def describe(fault: Record) -> str:
    if fault["type"] == "finding":
        return describe_finding(findings([fault])[0])
    if "Launch" not in fault["api"] or fault.get("sticky"):
        return f"a kernel faulted: {fault['name']}"
    asked = ""
    if fault["name"] == "cudaErrorInvalidConfiguration" and 0 < fault.get("threads", 0) <= 1024:
        asked = " (its grid has no blocks, or a dimension of its grid or block is too large)"
    elif "threads" in fault:
        asked = f" ({fault['threads']:,} threads a block, {fault['shared']:,} bytes of dynamic shared memory)"
    return f"a launch failed: {fault['name']}{asked}"


def plain_name(symbol: str) -> str:
    """A function's name without its namespaces and its arguments, which is all that the emulator knows."""
    name, rest = symbol, re.sub(r"^_Z[NL]*", "", symbol) if symbol.startswith("_Z") else ""
    while part := re.match(r"L?(\d+)", rest):
        end = part.end() + int(part[1])
        name, rest = rest[part.end() : end], rest[end:] if symbol.startswith("_ZN") else ""
    return name


def launched(records: Iterable[Record]) -> dict[str, int]:
    """The most threads in one launch of each kernel, apart from the harness's own."""
    kernels = (record for record in records if record["type"] == "kernel")
    own = (record for record in kernels if not record["name"].startswith(SUPPORT_PREFIX))
    return largest({plain_name(record["name"]): record.get("threads", 0)} for record in own)


def largest(launches: Iterable[dict[str, int]]) -> dict[str, int]:
    """For each kernel, the most threads that any of these gives it."""
    most: dict[str, int] = {}
    for each in launches:
        most |= {name: max(threads, most.get(name, 0)) for name, threads in each.items()}
    return most


def busy_us(records: Iterable[Record]) -> float:
    """How long the GPU was busy: overlap counts once, and gaps do not count."""
    total = reached = 0
    for start, end in sorted((record["start"], record["end"]) for record in records):
        total += max(0, end - max(start, reached))
        reached = max(reached, end)
    return total / 1000


def with_children(records: list[Record]) -> list[Record]:
    """The GPU's operations in order of start, with each kernel extended until its child kernels ended.

    The tracer queues a `marker` after each launch that may have children. A graph's kernels run in streams
    of their own, so a marker that is first in its stream belongs to the kernel that started last.
    """
    operations: list[Record] = []
    last: Record | None = None
    last_in_stream: dict[int | None, Record] = {}
    timed = (record.copy() for record in records if record["type"] in ("kernel", "copy", "set", "marker"))
    for record in sorted(timed, key=lambda record: record["start"]):
        if record["type"] != "marker":
            operations.append(record)
            if record["type"] == "kernel" and not record["title"].startswith(SUPPORT_PREFIX):
                last = last_in_stream[record.get("stream")] = record
        elif (parent := last_in_stream.pop(record["stream"], last)) and parent["end"]:
            parent["end"] = max(parent["end"], record["start"])
    return operations


def complete(operations: Iterable[Record]) -> bool:
    """Whether CUPTI recorded the start and the end of each."""
    return all(0 < record["start"] <= record["end"] for record in operations)


def by_cupti(records: list[Record], count: int, support_launches: int) -> Times:
    """Split a batch into `count` samples. Each lies between the support kernel `read` and the next one."""
    operations = with_children(records)
    samples: list[list[Record]] = []
    seen, in_sample = 0, False
    for record in operations:
        if record["title"].startswith(SUPPORT_PREFIX):
            seen, in_sample = seen + 1, record["title"] == f"{SUPPORT_PREFIX}read"
            samples.append([])
        elif in_sample:
            samples[-1].append(record)
    samples = [sample for sample in samples if sample]
    if seen < support_launches or not complete(operations) or any(r["type"] == "dropped" for r in records):
        return {"problem": "CUPTI lost some of its records, so there is no time to report"}
    if seen > support_launches:
        problem = f"one of its kernels has a name that starts with `{SUPPORT_PREFIX}`, which is reserved"
        return {"problem": problem}
    if len(samples) != count:
        return {"problem": "a call gave the GPU no work, so there is nothing to time"}
    return {"us": list(map(busy_us, samples)), "breakdowns": list(map(breakdown, samples))}


def by_events(us: list[float], late_us: list[float]) -> Times:
    """`late_us` is how long the GPU went on working after each sample's closing event."""
    if min(late_us) > _MAX_LATE_US + 0.05 * min(us):
        return {"problem": "its work runs on a stream that events do not see; only CUPTI can time it"}
    return {"us": us, "breakdowns": []}


def title(record: Record) -> str:
    """A kernel's name without its return type and parameters."""
    name = record["title"].replace("(anonymous namespace)::", "")
    depth = 0
    for index in range(len(name) - 1, 0, -1) if name.endswith(")") else ():
        depth += (name[index] == ")") - (name[index] == "(")
        if depth == 0:
            return name[:index].removeprefix("void ")
    return name


def breakdown(records: Iterable[Record]) -> Breakdown:
    totals: Breakdown = {}
    for record in records:
        zero = Total(count=0, us=0.0, symbol=record.get("name"), registers=record.get("registers"))
        total = totals.setdefault(title(record), zero)
        total["count"] += 1
        total["us"] += (record["end"] - record["start"]) / 1000
    return totals
