"""Remembers which version of a kernel was timed last, so that the next one can be timed beside it."""

from ...cache.store import key_of
from ...model.plan import Case
from ...model.results import Version
from ..actions import CaseRun, KernelCase
from ..builds.steps import Builds


def code_of(builds: Builds, kernel: KernelCase) -> str:
    artifact = kernel.built
    if file := artifact.get("file"):
        return str(builds.context.project.files.digest(str(file)))
    return builds.code(artifact["steps"][0])


def signature(case: Case) -> list[list[str]] | None:
    """All that a built kernel relies on in how it is called."""
    if not (harness := case["harness"]):
        return None
    return [[each["name"], each["role"], each["dtype"]] for each in harness["parameters"]]


def _digest(builds: Builds, kernel: KernelCase, version: Version) -> str:
    """A Python kernel's code includes the modules that it imports."""
    modules = sorted(version["files"]) if version["python"] else []
    digests = list(map(builds.context.project.files.digest, modules))
    return key_of([[code_of(builds, kernel), kernel.launch or False], digests])


def _name(run: CaseRun, kernel: KernelCase) -> str:
    """This name and the form of `_digest` are those of released versions, so that an upgrade keeps both."""
    return f"version bench {run.label(kernel)}"


def remember(builds: Builds, run: CaseRun, kernel: KernelCase, version: Version) -> None:
    entry = _digest(builds, kernel, version), signature(run.case), version
    builds.context.project.memory[_name(run, kernel)] = entry


def previous(builds: Builds, run: CaseRun, kernel: KernelCase) -> Version | None:
    """The version that was timed last, if this one differs from it and is called in the same way."""
    last = builds.context.project.memory.get(_name(run, kernel))
    if not (run.timing and last):
        return None
    version: Version
    digest, old_signature, version = last
    differs = digest != _digest(builds, kernel, version)
    return version if differs and old_signature == signature(run.case) else None
