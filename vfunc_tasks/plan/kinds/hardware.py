"""Decides which archs a kernel is compiled for, and whether it can be compiled and run on this machine."""

import re

from ...model import archs
from ...model.plan import Artifact
from ..context import Context
from ..settings import Settings
from ..sources import MODULES
from .build import Build

# An emulated link leaves these out. A source that uses one is refused at the line that does.
CUDA_LIBRARIES = re.compile(
    r"(?:cu(?:da|dart|dadevrt|blas|blasLt|dnn|fftw?|file|libos|pti|rand|solver|sparse|sparseLt|tensor)"
    r"|nv.*|nccl|npp\w+)(?:_static)?"
)


def _compilable(settings: Settings, context: Context) -> list[str]:
    return [arch for arch in settings.archs if arch in context.supported] or settings.archs


def arch_for_gpu(settings: Settings, context: Context) -> str | None:
    return archs.best(_compilable(settings, context), context.capability or 0)


def needed_archs(settings: Settings, context: Context) -> list[str]:
    """All of the archs for `vfunc build`; else the one that the GPU runs; else the first."""
    if context.mode == "build":
        return settings.archs
    best = arch_for_gpu(settings, context) if context.mode == "gpu" else None
    return [best] if best else _compilable(settings, context)[:1]


def why_framework_needs_gpu(build: Build) -> str:
    for part in (build.kernel, build.driver):
        if part and (part.framework.command or not part.framework.emulated):
            return f"needs a GPU: the framework `{part.framework_name}`"
    return ""


def why_it_cannot_run(build: Build) -> str:
    """For a compiled kernel. Empty if it can run here, or if it is only to be built."""
    context, settings, file = build.context, build.kernel.settings, build.kernel.files[0]
    if context.mode == "cpu":
        if reason := why_framework_needs_gpu(build):
            return reason
        if file.endswith(MODULES):
            return f"needs a GPU: compiled device code ({file})"
        if build.entry and build.entry.clustered:
            return "needs a GPU: thread block clusters"
    if context.mode == "gpu" and build.entry and build.entry.clustered and (context.capability or 0) < 90:
        return f"its `cluster` needs sm_90 or later, and this GPU is sm_{context.capability}"
    compiled = context.mode == "gpu" and settings.archs and not file.endswith(".cubin")
    if compiled and not arch_for_gpu(settings, context):
        return f"it is built for {', '.join(settings.archs)}, and this GPU is sm_{context.capability}"
    return ""


def uncompilable(build: Build, cannot_run: str) -> Artifact | None:
    """An unavailable artifact, if the kernel has no arch, or needs one that nvcc does not support."""
    context, settings = build.context, build.kernel.settings
    missing = [arch for arch in needed_archs(settings, context) if arch not in context.supported]
    if settings.archs and not (context.supported and missing):
        return None
    if cannot_run or not settings.archs:
        return build.unavailable(
            "skipped", cannot_run or f"it is for {', '.join(settings.declared_archs)} only"
        )
    real = ", ".join(arch for arch in context.supported if arch.startswith("sm_"))
    message = f"{context.nvcc} cannot compile for {missing[0]}; it can for {real} (see `vfunc doctor`)"
    return build.unavailable("error", message)
