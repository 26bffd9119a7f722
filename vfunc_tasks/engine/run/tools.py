"""What a command adds to a kernel's check: more time, and runs under a sanitizer, profiler or debugger."""

from collections.abc import Callable

from ...measure.measurement import Measurement, RunUnderTool
from ..actions import CaseRun, KernelCase
from ..builds.steps import Builds
from ..project.context import BuildContext

DEFAULT_TIMEOUT = 60.0
_BEFORE_DEBUGGING = 10.0  # the kernel to be debugged may never end


def timeout(context: BuildContext, run: CaseRun) -> float:
    """For the check. An emulated build has its tool built in; on a GPU the tools have runs of their own."""
    seconds = float(run.timeout or (_BEFORE_DEBUGGING if run.command.tool == "debug" else DEFAULT_TIMEOUT))
    if run.command.tool in ("sanitize", "profile") and not context.gpu:
        from ...measure.sanitizer import SLOWER

        return seconds * SLOWER
    return seconds


def inspect(
    builds: Builds,
    run: CaseRun,
    kernel: KernelCase,
    check: Callable[[], Measurement],
    under_tool: RunUnderTool,
    together: bool = False,
) -> Measurement:
    """Adds what the tool finds to the check's verdict. `together` runs the sanitizer's tools side by side."""
    context, project = builds.context, builds.context.project
    if run.command.tool == "profile" and not context.gpu:
        from .counters import count

        return count(builds, kernel, (run.profiles or [])[0], check, under_tool)
    if run.command.tool == "debug":
        from .debugging import debug

        return debug(builds, kernel, check, under_tool)
    checked = check()
    if run.command.tool == "profile" and checked["status"] == "passed":
        from .profiling import profile

        return profile(builds, kernel, run.profiles or [], checked, under_tool)
    # The sanitizer can say where a wrong or crashing kernel goes astray, so those are examined too.
    if run.command.tool == "sanitize" and context.gpu and checked["status"] in ("passed", "wrong", "crashed"):
        from ...measure.sanitizer import sanitize

        program = context.tools.require("compute-sanitizer")
        found = sanitize(program, under_tool, project.root, project.scratch, together)
        if found.get("findings") or (checked["status"] == "passed" and found["status"] != "passed"):
            return checked | found
    return checked
