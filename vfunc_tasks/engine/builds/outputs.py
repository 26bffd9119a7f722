"""What the steps make of an artifact: whether it is usable, the GPU resources it needs, and its files."""

import os
import sys

from ...errors import VfuncError
from ...model import environment
from ...model.plan import Artifact, PythonArtifact, artifacts_of
from ...model.results import Resources
from ...model.step import render
from ...toolchain import compatibility
from ...toolchain.interpreter import OLDEST
from ..project.context import BuildContext
from ..project.deps import Absent
from ..project.state import ProjectState
from .steps import BuildOutcome, Builds


def obstacle(builds: Builds, artifact: Artifact) -> BuildOutcome | None:
    """What rules the artifact out before anything is built."""
    if id(artifact) not in builds.obstacles:
        found = _obstacle(builds.context, artifact) or _missing_nvrtc(builds, artifact)
        if "cannot_run" in artifact and not _can_be_compiled(builds, artifact, found):
            found = BuildOutcome("skipped", artifact["cannot_run"])
        builds.obstacles[id(artifact)] = found
    return builds.obstacles[id(artifact)]


def _missing_nvrtc(builds: Builds, artifact: Artifact) -> BuildOutcome | None:
    if not builds.lacks_nvrtc(artifact["steps"]):
        return None
    advice = compatibility.nvrtc_advice(builds.context.tools.require_nvcc())
    return BuildOutcome("error", f"NVRTC was not found: {advice}")


def _can_be_compiled(builds: Builds, artifact: Artifact, obstacle: BuildOutcome | None) -> bool:
    """Whether this machine can tell if a kernel that it cannot run has an error."""
    if obstacle:
        return obstacle.status == "build_failed"
    try:
        return bool([builds.places(step) for step in builds.closure(artifact["nvcc_checks"])])
    except VfuncError:  # its framework's compiler is not installed
        return False


def _obstacle(context: BuildContext, artifact: Artifact) -> BuildOutcome | None:
    if artifact["kind"] == "unavailable":
        return BuildOutcome(artifact["status"], artifact["message"])
    only_looking = context.request.explain
    for name, folders in artifact["deps"].items():
        try:
            found = render(folders, {f"dep:{name}": context.dep_folder(name)})
        except VfuncError as error:
            return BuildOutcome("skipped" if isinstance(error, Absent) else "error", str(error))
        if not (only_looking or any(map(os.path.isdir, found))):
            return BuildOutcome("error", f"the dep `{name}` has no folder `{folders[0].partition('/')[2]}`")
    if artifact["kind"] == "python" or artifact["kind"] == "script":
        return _python_obstacle(context, artifact)
    if artifact["kind"] == "extension" and context.python.version:
        lacking = filter(context.python.lacks, ["torch>=2.7", *context.missing_for_harness])
        if missing := _missing_packages(context, list(lacking)):
            return missing
    if not context.machine.cuda and (only_looking or "cannot_run" in artifact):
        return None
    for name in artifact["libs"]:
        context.tools.require_nvcc()
        if not context.tools.library(name, tuple(artifact["library_folders"])):
            return BuildOutcome("skipped", f"the library `{name}` is not installed")
    return None


def _python_obstacle(context: BuildContext, artifact: PythonArtifact) -> BuildOutcome | None:
    python, file = context.python, artifact["file"]
    try:
        if python.version[:2] <= list(sys.version_info[:2]):  # a newer Python may have newer syntax
            text = artifact["generated"][file] if artifact["generated"] else context.project.files.read(file)
            compile(text, file, "exec", dont_inherit=True)
    except (SyntaxError, ValueError) as error:
        return BuildOutcome("build_failed", f"{file}:{getattr(error, 'lineno', 1)}: {error.args[0]}")
    if not python.version:  # `explain` has not started it
        return None
    if python.version < OLDEST:
        version = f"{python.version[0]}.{python.version[1]}"
        return BuildOutcome("error", f"{python.path} is Python {version}; vfunc needs 3.11")
    wanted = list(context.plan["python"]["packages"])
    # A framework may be there under another package name, such as pytorch-triton, or come from a dep.
    importable = artifact["imports"] and python.modules.issuperset(artifact["imports"])
    if not (importable or artifact["module_folders"]):
        wanted += artifact["packages"]
    if artifact["kind"] == "python":
        wanted += ["torch", *context.missing_for_harness]
    return _missing_packages(context, list(filter(python.lacks, dict.fromkeys(wanted))))


def _missing_packages(context: BuildContext, lacking: list[str]) -> BuildOutcome | None:
    names = ", ".join(f"`{package}`" for package in lacking)
    return (
        BuildOutcome("skipped", f"needs {names}: {context.python.how_to_install(lacking)}")
        if lacking
        else None
    )


def step_names(builds: Builds, artifact: Artifact) -> list[str]:
    if obstacle(builds, artifact):
        return []
    # Emulation works without NVRTC, as it does without nvcc.
    checks = [] if builds.lacks_nvrtc(artifact["nvcc_checks"]) else artifact["nvcc_checks"]
    return [*checks, *artifact["steps"], *artifact["listings"].values()]


def is_finished(builds: Builds, artifact: Artifact) -> bool:
    return all(name in builds.outcomes for name in step_names(builds, artifact))


def failure(builds: Builds, artifact: Artifact) -> BuildOutcome | None:
    """Why an artifact whose steps have finished cannot be used."""
    if found := obstacle(builds, artifact):
        return found
    for outcome in (builds.outcomes[name] for name in step_names(builds, artifact)):
        if outcome.status != "passed":
            return outcome
    if "cannot_run" in artifact:
        return BuildOutcome("skipped", artifact["cannot_run"])
    found_by_compile = artifact["kind"] == "module" and "entry" not in artifact
    if found_by_compile and not builds.entry(artifact["steps"][0])["entry"]:
        return BuildOutcome("build_failed", "the entry is not a __global__ function, so it takes no `grid`")
    return None


def resources(builds: Builds, artifact: Artifact) -> dict[str, Resources]:
    return resources_of(builds, [step.name for step in builds.closure(step_names(builds, artifact))])


def resources_of(builds: Builds, names: list[str]) -> dict[str, Resources]:
    """By mangled kernel name. Of several archs, the largest figures."""
    found: dict[str, list[Resources]] = {}
    for step in map(builds.step, names):
        entry = builds.entry(step.name)
        for arch, kernels in entry["resources"].items():
            for symbol, figures in kernels.items():
                if arch in step.archs and entry["entry"] in (None, symbol):
                    found.setdefault(symbol, []).append(figures)
    return {symbol: largest(figures) for symbol, figures in found.items()}


def largest(figures: list[Resources]) -> Resources:
    if not figures:
        return Resources()
    return Resources(
        registers=max(each["registers"] for each in figures),
        spill_bytes=max(each["spill_bytes"] for each in figures),
        shared_bytes=max(each["shared_bytes"] for each in figures),
    )


def listings(builds: Builds, artifact: Artifact) -> dict[str, str]:
    """For `build --emit`: the digest of each PTX and SASS file, by its path."""
    project, found = builds.context.project, {}
    for path, name in artifact["listings"].items():
        data = builds.output(name)
        if path.endswith(".sass"):
            with project.scratch.folder() as folder:
                argv = [builds.context.tools.require("nvdisasm"), "--print-code", "--print-line-info"]
                finished = builds.processes.run(
                    [*argv, builds.stage(name, folder)], folder, environment.for_build()
                )
            if finished.code:
                raise VfuncError(f"nvdisasm failed: {finished.output.strip()[-300:]}")
            data = finished.output.encode()
        found[path] = project.store.put(data)
    return found


def place_texts(project: ProjectState, artifact: Artifact) -> None:
    """Write the files of a Python kernel that was given as text."""
    if artifact["kind"] == "python" or artifact["kind"] == "script":
        for path, text in artifact["generated"].items():
            project.place(path, text.encode(errors="replace"))
            project.files.forget(path)


def place_program(builds: Builds, artifact: Artifact) -> None:
    """Make a program's path hold the current build, or nothing."""
    folder, finished = builds.context.project.build, is_finished(builds, artifact)
    if finished and not failure(builds, artifact):
        name = artifact["steps"][0]
        folder.place(artifact["path"], builds.entry(name)["output"], lambda: builds.output(name), "program")
    else:
        folder.withdraw(artifact["path"], rebuilding=not finished)


def withdraw_orphans(context: BuildContext) -> None:
    """Remove the programs of kernels that the manifest no longer has, and all listings."""
    folder, planned = context.project.build, {each.get("path") for each in artifacts_of(context.plan)}
    for path in {*folder.recorded("program"), *folder.recorded("listing")} - planned:
        folder.drop(path)


def withdraw_outdated(builds: Builds, wanted: list[Artifact]) -> None:
    """Remove what an earlier build left of artifacts that have changed, if this command will not renew it."""
    folder = builds.context.project.build
    old_listings, programs = folder.recorded("listing"), set(folder.recorded("program"))
    for artifact in wanted:
        stem = artifact["stem"]
        left = [path for path in old_listings if path.startswith(f"{stem}.")]
        if "path" not in artifact and stem in programs:
            left.append(stem)
        if not left or obstacle(builds, artifact):
            continue
        # Under emulation nvcc only checks the sources, so those checks tell whether old outputs are outdated.
        own = [] if builds.context.mode == "cpu" else artifact["steps"]
        outcomes = [
            builds.outcomes.get(step.name) for step in builds.closure([*artifact["nvcc_checks"], *own])
        ]
        if not outcomes or any(not outcome or outcome.reason for outcome in outcomes):
            for path in left:
                folder.withdraw(path)
