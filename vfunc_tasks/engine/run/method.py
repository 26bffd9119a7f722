"""What a rubric's rules need to know of a kernel, from its launches and from what nvcc made of it."""

import contextlib

from ...measure import features
from ...model.results import Method
from ...model.step import Step
from ...model.trace import plain_name
from ...toolchain import elf
from ..actions import KernelCase
from ..builds import outputs
from ..builds.steps import Builds

_PREBUILT = (".a", ".o", ".so")


def method_of(builds: Builds, kernel: KernelCase, observed: Method) -> Method:
    """`observed` has the launches of the whole process. A kernel that could not run has none."""
    artifact, listings = kernel.built, list(kernel.built["listings"].values())
    names = [name for name in outputs.step_names(builds, artifact) if name not in listings]
    steps = [step for step in builds.closure(names) if step.kind == "compile" and step.target]
    by_nvcc = [step for step in steps if step.archs != ["cpu"]]
    if not by_nvcc or not all(builds.outcomes[name].entry for name in (*listings, *_names(by_nvcc))):
        return observed
    own, drivers = [step for step in by_nvcc if step.kernel], [step for step in by_nvcc if not step.kernel]
    method, compiled = observed.copy(), _kernels(builds, own)
    method["libraries"] = sorted(features.libraries(_host_functions(builds, own)))
    theirs = _kernels(builds, drivers) - compiled
    if theirs and _may_hold_its_code(builds, kernel, drivers):
        return method
    if listings:
        texts = (builds.output(name).decode(errors="replace") for name in listings)
        method["features"] = features.by_kernel(texts, builds.context.project.root)
    if not all(arch.startswith("sm_") for step in own for arch in step.archs):  # ptxas has named no kernel
        return method
    if drivers and "launched" in method:
        # A kernel that neither has compiled is a library's, which the driver may call for the right answer.
        launched = method["launched"].items()
        method["launched"] = {
            name: threads
            for name, threads in launched
            if name in compiled or (method["libraries"] and name not in theirs)
        }
    has_other_code = any(file.endswith(_PREBUILT) for file in kernel.variant["files"])
    if not (has_other_code or artifact["library_folders"]):
        method["compiled"] = sorted(compiled)
    return method


def _names(steps: list[Step]) -> list[str]:
    return [step.name for step in steps]


def _kernels(builds: Builds, steps: list[Step]) -> set[str]:
    return set(map(plain_name, outputs.resources_of(builds, _names(steps)))) - {"EmptyKernel"}


def _host_functions(builds: Builds, steps: list[Step]) -> list[str]:
    found = []
    for step in (step for step in steps if step.output.endswith(".o")):
        with contextlib.suppress(ValueError):  # a framework's compiler may write another format
            found += elf.functions(builds.output(step.name))
    return found


def _may_hold_its_code(builds: Builds, kernel: KernelCase, drivers: list[Step]) -> bool:
    """Whether the driver's kernels may be made from the kernel's files, or call their device functions."""
    read = {path for step in drivers for path in builds.sources_read(step.name)}
    is_linked = any("-rdc=true" in step.argv for step in drivers)
    return is_linked or not read.isdisjoint(kernel.variant["files"])
