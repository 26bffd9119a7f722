"""Checks a kernel to learn where a debugger should stop, and then starts the debugger."""

import threading
from collections.abc import Callable

from ...errors import UsageError
from ...measure import debugger, sanitizer
from ...measure.measurement import Measurement, RunUnderTool
from ...model.events import TerminalWanted
from ...model.trace import THREAD_ORDERS, describe_finding
from ..actions import CaseRun, KernelCase
from ..builds import outputs
from ..builds.steps import Builds
from .profiling import scope_of

_FIRST_THREAD = (0,) * 6


def require_one(runs: list[CaseRun]) -> None:
    chosen = [run.label(kernel).strip() for run in runs for kernel in run.kernels if kernel.artifact]
    if len(chosen) > 1:
        some = ", ".join(chosen[:4]) + (", ..." if len(chosen) > 4 else "")
        message = f"a debugger takes one kernel and case, and this selects {len(chosen)}: {some}"
        raise UsageError(message, "choose with --target, --kernel and --case")


def debug(
    builds: Builds, kernel: KernelCase, check: Callable[[], Measurement], under_tool: RunUnderTool
) -> Measurement:
    """Returns the check's verdict, since what a kernel does under a debugger is up to the user."""
    context, project = builds.context, builds.context.project
    program, checked = context.tools.require("cuda-gdb" if context.gpu else "gdb"), check()
    if checked["status"] in ("skipped", "build_failed", "error"):
        return checked
    if context.gpu:
        commands, env = _on_gpu(builds, kernel, checked, under_tool), dict[str, str]()
    else:
        commands, env = _emulated(builds, checked, under_tool)
    project.emit(TerminalWanted(threading.Event()))
    debugger.debug(program, commands, env, under_tool, project.root, project.scratch, builds.processes)
    return checked | {"output": ""}


def _emulated(builds: Builds, checked: Measurement, under_tool: RunUnderTool) -> tuple[str, dict[str, str]]:
    thread = builds.context.request.run.thread
    if not any(finding.get("line") for finding in checked.get("findings", ())):
        return debugger.emulated_stops(thread or _FIRST_THREAD, THREAD_ORDERS[0])
    # Some mistakes show in only one order of threads.
    failing = (
        each
        for each in THREAD_ORDERS
        if under_tool([], {"VFUNC_THREAD_ORDER": each}, 1)["status"] == "crashed"
    )
    return debugger.emulated_stops(thread, next(failing, THREAD_ORDERS[0]))


def _on_gpu(builds: Builds, kernel: KernelCase, checked: Measurement, under_tool: RunUnderTool) -> str:
    """Adds what compute-sanitizer finds to `checked`."""
    context, project, thread = builds.context, builds.context.project, builds.context.request.run.thread
    symbols = scope_of(builds, kernel).symbols or list(outputs.resources(builds, kernel.built))
    if thread or checked["status"] == "timeout":
        return debugger.gpu_stops(thread or _FIRST_THREAD, symbols, None)
    program = context.tools.require("compute-sanitizer")
    found = sanitizer.sanitize(program, under_tool, project.root, project.scratch, together=False)
    if not (first := next((each for each in found.get("findings", ()) if each.get("line")), None)):
        return debugger.gpu_stops(_FIRST_THREAD, symbols, None)
    checked |= found
    project.note(f"stopping at the first finding: {describe_finding(first)}")
    return debugger.gpu_stops(
        [*first.get("block", (0, 0, 0)), *first.get("thread", (0, 0, 0))], symbols, first
    )
