"""Runs a whole program for one case, in a scratch folder, with the tracer injected."""

import os
import re
import time
from typing import Any, NamedTuple

from ..cache.files import Files
from ..errors import UsageError
from ..model import trace
from ..model.plan import ProgramSpec
from ..model.results import Status, Timing
from ..runtime.messages import Script, ScriptReport
from ..runtime.serve import missing_module
from ..system.process import OUTPUT_LIMIT, Finished, describe_exit
from .channel import KEPT_OUTPUT
from .executor import Executor
from .measurement import KernelFailure, Measurement, Start
from .sampling import FEWEST_SAMPLES, Samples, summarize

# A program starts a new context on every run, so it gets few samples: `MOST_RUNS` if they fit in the budget.
MOST_RUNS, BUDGET_SECONDS, MAX_SECONDS = 9, 1.5, 20.0
MAX_OUTPUT_BYTES = 256 << 20


class Program(NamedTuple):
    path: str
    spec: ProgramSpec
    timeout: float | None
    swept: bool
    tracer: str | None
    script: Script | None = None  # for a Python file, instead of `path`
    prefix: tuple[str, ...] = ()  # a tool that starts it
    cwd: str | None = None  # instead of a scratch folder
    split_streams: bool = False  # return its standard output and error separately, as `streams`
    start: Start | None = None  # instead of the executor's processes


def _copy(source: str, destination: str) -> None:
    from shutil import copy

    os.makedirs(os.path.dirname(destination), exist_ok=True)
    copy(source, destination)


def run_once(
    executor: Executor, root: str, program: Program, timing: bool = False, attached: bool = False
) -> tuple[Measurement, list[trace.Record]]:
    """An `attached` program uses our own standard streams."""
    with executor.scratch.folder() as folder:
        os.mkdir(work := f"{folder}/work")
        for name, source in program.spec["data"].items():
            _copy(os.path.join(root, source), f"{work}/{name}")
        cwd, args = program.cwd or work, program.spec["args"]
        env, report = executor.environment(folder) | program.spec["env"], ScriptReport()
        if env.get("VFUNC_THREAD_ORDER", "forward") not in trace.THREAD_ORDERS:
            raise UsageError(f"VFUNC_THREAD_ORDER must be one of {', '.join(trace.THREAD_ORDERS)}")
        if program.tracer:
            env["CUDA_INJECTION64_PATH"] = program.tracer
            env |= {trace.TRACE_WORK: "1"} if timing else {}
        with open(f"{folder}/stderr", "w+", errors="replace") as stderr:
            options: dict[str, Any] = {"timeout": program.timeout, "attached": attached}
            options |= {"stderr": stderr} if program.split_streams else {}
            if program.script:
                script = program.script | {"args": args, "cwd": cwd}
                finished, report = executor.scripts.run(script, program.prefix, env, folder, **options)
            elif program.start:
                finished = program.start([*program.prefix, program.path, *args], cwd, env, program.timeout)
            else:
                argv = [*program.prefix, program.path, *args]
                finished = executor.kernel_processes.run(argv, cwd, env, **options)
            stderr.seek(0)
            streams = [finished.output, stderr.read(OUTPUT_LIMIT)]
        records = trace.left_in(f"{folder}/trace")
        measurement = _judge(executor, program, finished, records, attached)
        if program.split_streams:
            measurement["streams"] = streams
        if program.script:
            _add_report(measurement, report, executor.scripts.python, folder)
        elif executor.config.traces_launches and (not executor.gpu or _is_traced(program, records)):
            measurement["method"] = {"launched": trace.launched(records)}
        if findings := trace.findings(records):
            measurement["findings"] = findings
        if notes := trace.messages(records, "note"):
            measurement["notes"] = notes
        measurement["output"] = _shortened(finished.output)
        if not finished.timed_out:
            measurement["exit_code"] = finished.code
        _add_outputs(measurement, Files(work), program.spec["outputs"])
    return measurement, records


def _is_traced(program: Program, records: list[trace.Record]) -> bool:
    """Whether the tracer has reported the launches of a program on a GPU."""
    kinds = [record["type"] for record in records]
    return bool(program.tracer) and "untraced" not in kinds and kinds.count("begin") == kinds.count("end")


def _shortened(text: str) -> str:
    half = KEPT_OUTPUT // 2
    return text if len(text) <= KEPT_OUTPUT else f"{text[:half]}\n[output cut]\n{text[-half:]}"


def _judge(
    executor: Executor, program: Program, finished: Finished, records: list[trace.Record], attached: bool
) -> Measurement:
    fault, expect = trace.first_fault(records), program.spec["expect"]
    status: Status
    if finished.timed_out:
        status, message = "timeout", f"did not finish in {program.timeout:g} s"
    elif finished.code in program.spec["skip_exit"]:
        status, message = "skipped", f"exited with {finished.code}, which means skipped"
    elif not fault and (reasons := trace.messages(records, "needs_gpu")):
        status, message = "skipped", reasons[0]
    elif problem := trace.tracing_fault(records):
        status, message = "error", problem
    elif fault and program.swept and trace.exceeds_resources(fault, executor.gpu):
        status, message = "skipped", f"exceeds the GPU's resources: {trace.describe(fault)}"
    elif fault:
        status, message = "crashed", trace.describe(fault)
    elif finished.code:
        status, message = "crashed" if finished.code < 0 else "wrong", describe_exit(finished.code)
    elif expect and not attached and not re.search(expect, finished.output, re.M):
        status, message = "wrong", f"its output does not match `{expect}`"
    else:
        untraced = next((r["message"] for r in records if r["type"] == "untraced"), "")
        untraced = untraced or ("CUPTI was not found" if executor.gpu and not program.tracer else "")
        began = any(record["type"] == "begin" for record in records)
        passed: Measurement = {"status": "passed", "untraced": untraced}
        return passed | {"cuda_unused": True} if program.tracer and not (began or untraced) else passed
    return {"status": status, "message": message}


def _add_report(measurement: Measurement, report: ScriptReport, python: str, folder: str) -> None:
    measurement["read"] = [path for path in report["read"] if not path.startswith(folder)] if report else None
    if measurement["status"] == "passed" and report.get("only_defines"):
        measurement |= {
            "status": "skipped",
            "message": "it only defines things: give it a `run`, or a harness",
        }
    if measurement["status"] == "wrong" and "raised" in report:
        measurement["message"] = f"raised {report['raised']}"
        if module := report["missing_module"]:
            measurement |= {"status": "build_failed", "message": missing_module(module, python)}


def _add_outputs(measurement: Measurement, files: Files, patterns: list[str]) -> None:
    made: dict[str, bytes] = {}
    problem = ""
    for pattern in patterns:
        names = [name for name in files.glob(pattern) if not os.path.islink(files.absolute(name))]
        if not names:
            problem = f"it wrote no `{pattern}`"
        for name in names:
            if os.path.getsize(files.absolute(name)) + sum(map(len, made.values())) > MAX_OUTPUT_BYTES:
                problem = f"its outputs exceed {MAX_OUTPUT_BYTES >> 20} MiB, the limit"
            else:
                made[name] = files.read(name)
    measurement["made"] = made
    if problem and measurement["status"] == "passed":
        measurement |= {"status": "wrong", "message": problem}


def test(executor: Executor, root: str, program: Program) -> Measurement:
    """Under emulation threads run in more than one order, so that a race cannot pass by luck."""
    if executor.gpu or program.script:
        return run_once(executor, root, program)[0]
    for order in trace.THREAD_ORDERS:
        spec = program.spec | {"env": program.spec["env"] | {"VFUNC_THREAD_ORDER": order}}
        measurement = run_once(executor, root, program._replace(spec=spec))[0]
        if measurement["status"] != "passed":
            break
    return measurement


def under_tool(
    executor: Executor,
    root: str,
    program: Program,
    prefix: list[str],
    env: dict[str, str],
    slower: int,
    start: Start | None = None,
) -> Measurement:
    """There is no tracer, since the tool needs CUPTI, and no `expect`, since the tool adds to the output."""
    spec = program.spec | {"env": program.spec["env"] | env, "expect": None, "outputs": []}
    timeout = program.timeout and program.timeout * slower
    program = program._replace(spec=spec, timeout=timeout, prefix=tuple(prefix), start=start)
    return run_once(executor, root, program._replace(swept=False, tracer=None, split_streams=False))[0]


class TimedProgram:
    """A `TimedKernel`. Each run is checked, and is one sample: the sum of launches that `timed` matches."""

    def __init__(self, executor: Executor, root: str, program: Program) -> None:
        self._executor, self._root, self._program = executor, root, program
        self._samples: list[float] = []
        self._breakdowns: list[trace.Breakdown] = []
        self._seconds = 0.0
        self.times = Samples(self._samples)

    def check(self) -> Measurement:
        began = time.monotonic()
        measurement, records = run_once(self._executor, self._root, self._program, timing=True)
        self._seconds += time.monotonic() - began
        if measurement["status"] != "passed":
            return measurement
        kernels = [record for record in trace.with_children(records) if record["type"] == "kernel"]
        counted = [k for k in kernels if re.search(self._program.spec["timed"] or "", trace.title(k))]
        if problem := _why_untimed(measurement, records, kernels, counted):
            return measurement | {"status": "error", "message": problem}
        self._breakdowns.append(trace.breakdown(counted))
        self._samples.append(sum(total["us"] for total in self._breakdowns[-1].values()))
        return measurement

    def wants_more(self) -> bool:
        runs = MOST_RUNS if self._seconds < BUDGET_SECONDS else FEWEST_SAMPLES
        return len(self._samples) < runs and self.has_time_left()

    def has_time_left(self) -> bool:
        return self._seconds < MAX_SECONDS

    def take_turn(self, has_lost: bool = False) -> None:
        if (measurement := self.check())["status"] != "passed":
            failure = KernelFailure(measurement["status"], measurement["message"])
            failure.measurement = measurement
            raise failure

    def timing(self) -> Timing:
        timing = summarize(self._samples, self._breakdowns) | {
            "timer": "cupti",
            "l2": "as left by the program",
        }
        return timing | {"measure_seconds": round(self._seconds, 4)}


def _why_untimed(
    measurement: Measurement,
    records: list[trace.Record],
    kernels: list[trace.Record],
    counted: list[trace.Record],
) -> str:
    kinds = [record["type"] for record in records]
    if measurement["untraced"]:
        return f"a program can be timed only through CUPTI: {measurement['untraced']}"
    if "dropped" in kinds:
        return "it made more than 1,000,000 launches and copies, the limit for timing"
    if kinds.count("begin") != kinds.count("end") or not trace.complete(kernels):
        return "it ended before its launches were recorded; return from main() or call exit()"
    if not kernels:
        return "it launched no kernel, so there is nothing to time"
    if not counted:
        return f"`timed` matches none of its kernels: {', '.join(trace.breakdown(kernels))}"
    return ""
