"""Runs a kernel that has passed its check under Nsight Compute or Nsight Systems, and reads the reports."""

import os
import re

from ...errors import VfuncError
from ...measure import profiler
from ...measure.measurement import Measurement, RunUnderTool
from ...measure.profiler import ProfileScope
from ...model import environment
from ...model.plan import ProfileSpec
from ...model.results import HotLine, Profile, ProfiledLaunch
from ...results import costly_lines, counters, profiles
from ..actions import KernelCase
from ..builds import outputs
from ..builds.steps import Builds
from ..project.state import ProjectState

_READ_SECONDS = 600


def profile(
    builds: Builds,
    kernel: KernelCase,
    specs: list[ProfileSpec],
    checked: Measurement,
    under_tool: RunUnderTool,
) -> Measurement:
    tools, project, scope = builds.context.tools, builds.context.project, scope_of(builds, kernel)
    found = checked | {"profiles": [], "made": {}}
    for spec in specs:
        ran = profiler.profile(
            tools.require(spec["tool"]), spec, scope, under_tool, project.root, project.scratch
        )
        try:
            if ran["status"] == "passed":
                _add_report(builds, spec, scope, ran["made"], found)
        except VfuncError as error:
            ran = Measurement(status="error", message=str(error))
        if ran["status"] == "timeout":
            checked.pop("exit_code", None)
        if ran["status"] != "passed":
            return checked | ran | {"message": f"profile `{spec['name']}`: {ran['message']}"}
    return found


def scope_of(builds: Builds, kernel: KernelCase) -> ProfileScope:
    """How to tell the kernel under test from those of a driver or the harness."""
    if "program" not in kernel.job:
        return ProfileScope(True, None, [])
    steps = builds.closure(kernel.built["steps"])
    own = [step.name for step in steps if step.kernel]
    symbols = list(outputs.resources_of(builds, own)) if len(own) < len(steps) else []
    return ProfileScope(False, kernel.job["program"]["timed"], symbols)


def _add_report(
    builds: Builds, spec: ProfileSpec, scope: ProfileScope, made: dict[str, bytes], found: Measurement
) -> None:
    project = builds.context.project
    [(name, report)] = made.items()
    with project.scratch.folder() as folder:
        with open(path := f"{folder}/report{profiler.SUFFIXES[spec['tool']]}", "wb") as file:
            file.write(report)
        launches = profiles.read_ncu(path) if spec["tool"] == "ncu" else _read_nsys(builds, spec, scope, path)
        if project.request.run.streams:
            found["ncu_csv"] = builds.context.tools.ncu_csv(path)
    if spec["tool"] == "ncu" and not any(is_under_test(launch, scope) for launch in launches):
        names = ", ".join(dict.fromkeys(launch["name"] for launch in launches))
        raise VfuncError(f"it captured only {names}, and not the kernel under test")
    for launch in launches:
        launch.pop("counts", None)
        launch.pop("device", None)
        for line in launch.get("hot_lines", ()):
            _localize(project, line)
    launches.sort(key=lambda launch: -launch.get("duration_us", 0))
    found["made"][name] = report
    found["profiles"].append(Profile(name=spec["name"], tool=spec["tool"], path=name, launches=launches))
    _add_counters(project, [each for each in launches if is_under_test(each, scope)], found)
    for launch in launches:
        launch.pop("counters", None)


def _add_counters(project: ProjectState, launches: list[ProfiledLaunch], found: Measurement) -> None:
    """The result's counters and occupancy are those of the first profile that has them."""
    busiest = max(launches, key=lambda launch: counters.traffic(launch.get("counters", [])), default=None)
    if busiest and "theoretical_occupancy_percent" in busiest:
        found.setdefault("occupancy", round(busiest["theoretical_occupancy_percent"] / 100, 4))
    rows = [row for launch in launches for row in launch.get("counters", ())]
    if rows and "counters" not in found:
        found["counters"] = counters.added_up(
            row | {"file": row["file"].removeprefix(f"{project.root}/")} for row in rows
        )
        found["profiles"][-1]["costly_lines"] = costly_lines.explain(found["counters"])


def _read_nsys(builds: Builds, spec: ProfileSpec, scope: ProfileScope, path: str) -> list[ProfiledLaunch]:
    argv = [builds.context.tools.require("nsys"), "export", "--type=sqlite", "--output=report.sqlite", path]
    exported = builds.processes.run(argv, os.path.dirname(path), environment.for_run(), _READ_SECONDS)
    if exported.code:
        raise VfuncError(f"nsys could not read its own report: {exported.output.strip()[-300:]}")
    pattern = spec["kernel_regex"] or scope.timed or ""
    launches = profiles.read_nsys(f"{os.path.dirname(path)}/report.sqlite")
    if not (launches := [launch for launch in launches if re.search(pattern, launch["name"])]):
        raise VfuncError(
            "nsys captured no kernel" + (" that matches `kernel_regex`" if spec["kernel_regex"] else "")
        )
    return launches


def is_under_test(launch: ProfiledLaunch, scope: ProfileScope) -> bool:
    if scope.timed:
        return bool(re.search(scope.timed, launch["name"]))
    return not scope.symbols or launch.get("symbol") in scope.symbols


def _localize(project: ProjectState, line: HotLine) -> None:
    """Add the line's text, and make its path relative, so that the result holds in any clone."""
    line["file"] = line["file"].removeprefix(f"{project.root}/")
    if not os.path.isabs(line["file"]) and project.files.is_file(line["file"]):
        text = project.files.read(line["file"]).decode(errors="replace").split("\n")
        line["text"] = "".join(text[line["line"] - 1 : line["line"]]).strip()[:200]
