"""Under emulation, nvcc's steps decide whether a failure is the source's fault or the emulator's."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Protocol

from ...model.results import Status
from ...model.step import Step, library_folders, placeholders
from ...toolchain.support_steps import WHOLE_RUNTIMES
from ..project.context import BuildContext

if TYPE_CHECKING:
    from ...toolchain.builder import Built


class Outcome(Protocol):
    @property
    def status(self) -> Status: ...
    @property
    def message(self) -> str: ...


class Builds(Protocol):
    @property
    def context(self) -> BuildContext: ...
    @property
    def outcomes(self) -> Mapping[str, Outcome]: ...
    def add(self, step: Step) -> str: ...
    def closure(self, names: Iterable[str]) -> list[Step]: ...
    def lacks_nvrtc(self, names: Iterable[str]) -> bool: ...
    def run(self, step: Step) -> None: ...


def judge(builds: Builds, step: Step, built: "Built", build: Callable[[Step], "Built"]) -> "Built":
    """What a step of an emulated build amounts to. `build` runs a changed step again."""
    if built.status == "failed" and (whole := _with_whole_runtime(builds, step, built.log)):
        built = build(whole)
    if built.status == "failed" and (library := _absent_library(builds, step, built.log)):
        return built._replace(status="skipped", message=f"the library `{library}` is not installed", log="")
    in_doubt = built.status == "failed" or (built.status == "ran" and built.partial)
    if not in_doubt or not step.nvcc_checks or builds.lacks_nvrtc(step.nvcc_checks):
        return built
    rejection = _rejection(builds, step)
    # nvcc's link is not among the artifact's steps, so its failure is reported here. Its compiles are.
    if rejection and step.kind == "link":
        return built._replace(status="failed", message=built.message or rejection, log="")
    if not rejection and step.argv[0] == "${python}":
        built = build(step._replace(argv=[*step.argv, "--valid-cuda"]))
    if built.status != "failed":
        return built
    message = f"needs a GPU: the emulator cannot compile what nvcc can ({built.message})"
    return built._replace(status="skipped", message=message, log="")


def _with_whole_runtime(builds: Builds, step: Step, log: str) -> Step | None:
    """The link that has graphs and textures, if this one lacked a function of the emulator's."""
    if not re.search(r"undefined (reference to|\w* ?symbol:?) ['`]?(cuda[A-Z]|vfemu::)", log):
        return None
    for file, name in step.inputs.items():
        if runtime := WHOLE_RUNTIMES.get(name):
            builds.add(runtime)
            builds.run(runtime)
            if builds.outcomes[runtime.name].status == "passed":
                return step._replace(inputs=step.inputs | {file: runtime.name})
    return None


def _rejection(builds: Builds, step: Step) -> str:
    """Run nvcc's counterparts of a step, and return the message of one that fails."""
    checks = builds.closure(step.nvcc_checks)
    for check in checks:
        builds.run(check)
    outcomes = (builds.outcomes[check.name] for check in checks)
    return next((each.message for each in outcomes if each.status not in ("passed", "skipped")), "")


def _absent_library(builds: Builds, step: Step, log: str) -> str:
    """A library for lack of which one of nvcc's steps failed."""
    missing = " ".join(re.findall(r"\w+\.h(?=: No such file)|(?<=cannot find -l)\w+", log)).lower()
    parts = (name.partition(":") for name in placeholders(step.argv))
    names = [name for kind, _, name in parts if kind in ("headers", "lib") and name.lower() in missing]
    folders = tuple(library_folders(step.argv))
    return next((name for name in names if not builds.context.tools.library(name, folders)), "")
