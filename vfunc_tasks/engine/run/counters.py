"""A profile under emulation, and what is added to any profile's counters each time that they are reported."""

import math
import re
from collections.abc import Callable, Collection

from ...measure import counter, features
from ...measure.counter import Counted, CountedLaunch
from ...measure.measurement import Measurement, RunUnderTool
from ...measure.profiler import ProfileScope
from ...model import archs, trace
from ...model.plan import ProfileSpec
from ...model.results import Counter, Outcome, Profile, ProfiledLaunch, SourceLine
from ...results import costly_lines, counters, occupancy
from ..actions import KernelCase
from ..builds import outputs
from ..builds.steps import Builds
from .profiling import scope_of

_LINES_AROUND, _MOST_SOURCE_LINES, _LONGEST_LINE = 5, 400, 200


def count(
    builds: Builds,
    kernel: KernelCase,
    spec: ProfileSpec,
    check: Callable[[], Measurement],
    under_tool: RunUnderTool,
) -> Measurement:
    """Counting comes first, since it finds out whether the case is small enough to be run and checked."""
    scope = _scope(builds, kernel)
    counted = counter.count(under_tool, scope.ranged, builds.context.project.scratch)
    if counted.is_partial and counted.has_fault:
        return counted.run
    if counted.run["status"] == "skipped" and counted.run["message"].startswith("needs a GPU"):
        return counted.run
    # What a program makes of the results of a few blocks says nothing about it.
    is_unchecked = counted.is_partial or counted.run["status"] == "timeout"
    checked = Measurement(status="passed", unchecked=True) if is_unchecked else check()
    if is_unchecked and builds.context.request.run.method:
        sizes = ({each["name"]: math.prod([*each["grid"], *each["block"]])} for each in counted.launches)
        checked["method"] = {"launched": trace.largest(sizes)}
    if checked["status"] != "passed":
        return checked
    if not counted.is_partial and counted.run["status"] != "passed":
        return counted.run
    launches = [each for each in counted.launches if _is_wanted(each, spec, scope)]
    sites = [site for launch in launches for site in launch["sites"]]
    if not counted.launches and builds.context.request.run.method:  # for a grade, that is the student's doing
        return checked | {"counters": [], "profiles": []}
    if not launches:
        why = (
            "it launched no kernel" if not counted.launches else "no launch matches `kernel_regex` or `timed`"
        )
        return checked | {"status": "error", "message": f"nothing was counted: {why}"}
    own = (each for each in launches if not _is_a_librarys(each))
    if any(each["sites"] for each in own) and not any(site["line"] for site in sites):
        return checked | {
            "status": "error",
            "message": "counting needs `addr2line`, which is part of binutils",
        }
    rows = counters.added_up(site for site in sites if site["line"] and site["requests"])
    profile = Profile(name=spec["name"], tool="emulator", launches=_summaries(launches))
    profile["costly_lines"] = costly_lines.explain(rows, sites)
    notes = [*checked.get("notes", ()), *_notes(counted, launches, spec)]
    return checked | {"counters": rows, "profiles": [profile], "notes": notes}


def _is_a_librarys(launch: CountedLaunch) -> bool:
    return bool(features.libraries([launch["symbol"], launch["name"]]))


def _scope(builds: Builds, kernel: KernelCase) -> ProfileScope:
    """Only nvcc's compiles know the symbols, so without it a driver's kernels are counted too."""
    steps = builds.closure(kernel.built["nvcc_checks"]) if "program" in kernel.job else []
    own = [step.name for step in steps if step.kernel]
    symbols = list(outputs.resources_of(builds, own)) if len(own) < len(steps) else []
    return scope_of(builds, kernel)._replace(symbols=symbols)


def _is_wanted(launch: CountedLaunch, spec: ProfileSpec, scope: ProfileScope) -> bool:
    if pattern := spec["kernel_regex"] or scope.timed:
        return bool(re.search(pattern, launch["name"]))
    return not scope.symbols or bool(_nvcc_symbol(launch["symbol"], launch["name"], scope.symbols))


def _nvcc_symbol(symbol: str, name: str, known: Collection[str]) -> str | None:
    """The two compilers spell `static` and unnamed namespaces differently, and both come before the name."""
    if symbol in known:
        return symbol
    named = [each for each in known if f"{len(name)}{name}" in each]
    if len(named) > 1:
        named = [each for each in named if each.endswith(symbol[symbol.find(f"{len(name)}{name}") :])]
    return named[0] if len(named) == 1 else None


def _summaries(launches: list[CountedLaunch]) -> list[ProfiledLaunch]:
    """One for each kernel and configuration, the busiest first."""
    groups: dict[str, list[CountedLaunch]] = {}
    for launch in launches:
        groups.setdefault(
            repr([launch[key] for key in ("symbol", "grid", "block", "shared_bytes")]), []
        ).append(launch)
    found = []
    for group in sorted(groups.values(), key=lambda g: -sum(counters.traffic(each["sites"]) for each in g)):
        first = group[0]
        summary = ProfiledLaunch(name=first["name"], symbol=first["symbol"], count=len(group))
        summary |= {
            "grid": first["grid"],
            "block": first["block"],
            "dynamic_shared_bytes": first["shared_bytes"],
        }
        fewest = min(each["blocks_counted"] for each in group)
        found.append(summary | {"blocks_counted": fewest} if fewest < math.prod(first["grid"]) else summary)
    return found


def _notes(counted: Counted, launches: list[CountedLaunch], spec: ProfileSpec) -> list[str]:
    dependent = ", ".join(
        dict.fromkeys(f"`{each['name']}`" for each in launches if not each["has_all_inputs"])
    )
    lost = ", ".join(dict.fromkeys(f"`{each['name']}`" for each in launches if not each["blocks_counted"]))
    has_ended_badly = counted.run["status"] == "crashed" or counted.run.get("exit_code")
    failure = counted.run.get("message", "").partition("\n")[0] if has_ended_badly else ""
    notes = {
        "it is too large to emulate whole, so only some of its blocks ran: the counts are scaled "
        "to the grid, and its answer is not checked (`vfunc test` does that)": counted.is_partial,
        f"it then failed, perhaps only for the blocks that were left out: {failure}": failure,
        f"an earlier launch was cut short, so {dependent} ran on incomplete data, which matters if the data "
        "decides addresses or branches": dependent,
        f"it could not run {lost} on that data, so those lines have no counts": lost,
        "it makes too many launches to count them all, so the later ones are missing": counted.has_uncounted,
        "what a library's kernels do has no line in your source, so it is not counted": any(
            map(_is_a_librarys, launches)
        ),
        "the emulator ignores the profile's `nvtx_range`": spec["nvtx_range"],
    }
    return [note for note, applies in notes.items() if applies]


def add_source_and_occupancy(builds: Builds, kernel: KernelCase, outcome: Outcome) -> None:
    """A comment, or an option for nvcc alone, changes these and not the counts. So they are never cached."""
    profiles = outcome["profiles"] = [profile.copy() for profile in outcome["profiles"]]
    for profile in (each for each in profiles if "costly_lines" in each):
        profile["source"] = _source(builds, kernel, outcome["counters"])
        if profile["tool"] == "emulator":
            profile["launches"] = [launch.copy() for launch in profile["launches"]]
            if note := _add_occupancy(builds, kernel, profile["launches"]):
                outcome["notes"] = [*outcome.get("notes", ()), note]
            if "theoretical_occupancy_percent" in (busiest := profile["launches"][0]):
                outcome["occupancy"] = round(busiest["theoretical_occupancy_percent"] / 100, 4)


def _add_occupancy(builds: Builds, kernel: KernelCase, launches: list[ProfiledLaunch]) -> str:
    """Returns why some launch has none."""
    resources = outputs.resources(builds, kernel.built)
    if not resources:
        return "occupancy depends on a kernel's registers, which only nvcc knows, for an arch such as sm_80"
    arch = next(step.archs[0] for step in builds.closure(kernel.built["nvcc_checks"]) if step.archs)
    if archs.number(arch) not in occupancy.MULTIPROCESSORS:
        return f"vfunc does not know the limits of {arch}, so there is no occupancy"
    problem = ""
    for launch in launches:
        if not (symbol := _nvcc_symbol(launch["symbol"], launch["name"], resources)):
            problem = (
                f"it has several kernels like `{launch['name']}`, whose registers vfunc cannot tell apart"
            )
            continue
        registers, shared = resources[symbol]["registers"], resources[symbol]["shared_bytes"]
        shared += launch["dynamic_shared_bytes"]
        share, limit = occupancy.theoretical(
            archs.number(arch), math.prod(launch["block"]), registers, shared
        )
        launch |= {
            "arch": arch,
            "registers": registers,
            "theoretical_occupancy_percent": round(100 * share, 2),
        }
        if limit:
            launch["occupancy_limit"] = limit
        if not share:
            problem = f"it cannot launch `{launch['name']}` on {arch}: not one block fits, for {limit}"
    return problem


def _source(builds: Builds, kernel: KernelCase, rows: list[Counter]) -> list[SourceLine]:
    """Only files that the kernel is built from are read, whatever a `#line` says."""
    files, steps = builds.context.project.files, kernel.built["steps"]
    own = builds.sources_read(steps[0]) if steps else [str(kernel.built.get("file"))]
    generated = {path: text for step in builds.closure(steps) for path, text in step.generated.items()}
    texts = {path: generated[path] for path in kernel.variant["files"] if path in generated}
    found: list[SourceLine] = []
    for file in dict.fromkeys(row["file"] for row in rows):
        if file not in texts and not (file in own and files.is_file(file)):
            continue
        lines = (texts.get(file) or files.read(file).decode(errors="replace")).rstrip().split("\n")
        counted = {row["line"] for row in rows if row["file"] == file}
        wanted = {line + step for line in counted for step in range(-_LINES_AROUND, _LINES_AROUND + 1)}
        found += [
            SourceLine(file=file, line=number, text=text.rstrip()[:_LONGEST_LINE])
            for number, text in enumerate(lines, 1)
            if number in wanted
        ]
    return found[:_MOST_SOURCE_LINES]
