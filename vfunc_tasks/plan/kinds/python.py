"""A Python file: a function that a declared harness calls, or a whole script. It has no build steps."""

from ...model import archs
from ...model.plan import Artifact
from . import hardware
from .build import Build

_SLOW_IMPORTS = [
    "torch.",
    "triton.",
    "cutlass.",
    "quack.",
    "cupy.",
    "numba.",
    "numpy.",
    "torch.utils.cpp_extension.",
]


def matches(build: Build) -> bool:
    return any(file.endswith(".py") for file in build.kernel.files)


def plan(build: Build) -> Artifact:
    kernel, entry, named = build.kernel, build.entry, build.context.overrides.named
    if len(kernel.files) > 1 or build.driver or (entry and entry.bare):
        return build.unavailable("error", "a Python kernel is one file, with no `grid` and no driver")
    function = named.function if named else None
    return {
        **build.base(cannot_run=_why_it_cannot_run(build)),
        "kind": "python" if entry else "script",
        "file": kernel.files[0],
        "entry": entry.name if entry else function,
        "setup": entry.setup if entry else None,
        "slow": [name.rstrip(".") for name in build.tree.uses(kernel.files, kernel.folders, _SLOW_IMPORTS)],
        "packages": kernel.framework.packages,
        "imports": kernel.framework.imports,
        "generated": kernel.generated,
        "module_folders": [folder for folders in kernel.settings.deps.values() for folder in folders],
    }


def _why_it_cannot_run(build: Build) -> str:
    context, settings = build.context, build.kernel.settings
    if context.purpose == "debug":
        return "`vfunc debug` takes only CUDA C++ kernels"
    if context.mode == "cpu":
        unfit = {"count": "needs a GPU: the emulator counts only CUDA C++ kernels"}
        if not build.tree.uses(build.kernel.files, build.kernel.folders, ["triton."]):
            unfit["sanitize"] = "of Python kernels, the emulator's sanitizer checks only Triton's"
        return hardware.why_framework_needs_gpu(build) or unfit.get(context.purpose, "")
    # Python kernels compile for the GPU that they find, so the project's `archs` do not restrict them.
    restricted = context.mode == "gpu" and settings.archs_restrict and settings.archs
    if restricted and not archs.best(settings.archs, context.capability or 0):
        return f"it is for {', '.join(settings.archs)}, and this GPU is sm_{context.capability}"
    return ""
