"""A cubin or PTX module, whose kernel vfunc launches through the driver API. Nothing is linked.

It is a .cubin or .ptx file, the output of a framework's own compiler, or a lone __global__ function.
"""

import re
from typing import cast

from ...manifest import Place, Problem
from ...model.plan import Artifact, ModuleArtifact
from ..harnesses import Entry
from ..sources import HEADERS, MODULES
from . import hardware, linked, steps
from .build import Build, Part


def _framework_makes_module(part: Part) -> bool:
    return bool(part.framework.command) and part.framework.produces != "object"


def is_device_code(part: Part) -> bool:
    """Whether the kernel has no host code, so that it can only be a module."""
    return _framework_makes_module(part) or any(file.endswith(MODULES) for file in part.files)


def matches(build: Build) -> bool:
    kernel, entry = build.kernel, build.entry
    if not entry or not entry.bare:
        return False
    if kernel.compiler == "nvrtc":
        return True
    one_source = sum(not file.endswith(HEADERS) for file in kernel.files) <= 1
    needs_link = entry.setup or kernel.settings.rdc or kernel.settings.libs or kernel.framework.command
    return is_device_code(kernel) or (one_source and not needs_link and not _has_struct(entry))


def _has_struct(entry: Entry) -> bool:
    """Only generated host code can lay a struct out as the compiler does."""
    return any("struct" in parameter for parameter in entry.parameters)


def require_fit_for_nvrtc(kernel: Part, launched: bool, has_setup: bool, place: Place) -> None:
    """NVRTC compiles one source's device code, and links nothing."""
    settings = kernel.settings
    obstacles = {
        "its source is not CUDA C++": not all(file.endswith((".cu", *HEADERS)) for file in kernel.files),
        f"the framework `{kernel.framework_name}` has its own compiler": kernel.framework.command,
        "it has no `grid` and `block`": not launched,
        "it has several sources": sum(file.endswith(".cu") for file in kernel.files) > 1,
        "it has `setup`": has_setup,
        "it has `rdc`": settings.rdc,
        "it has `libs`": settings.libs,
    }
    if obstacle := next((text for text, applies in obstacles.items() if applies), None):
        message = f"NVRTC cannot build this kernel: {obstacle}"
        raise Problem(place, message, "it is for a lone __global__ function that vfunc launches")
    for flag in settings.flags:
        if re.search(r"(^|=)--?(create.|use.)?pch(=|$)", flag):
            message = f"`{flag}` is refused: NVRTC may use a precompiled header after its sources changed"
            raise Problem(place, message, "remove it from `flags`")


def plan(build: Build) -> Artifact:
    kernel, entry, file = build.kernel, build.entry, build.kernel.files[0]
    assert entry
    cannot_run, device_code = hardware.why_it_cannot_run(build), is_device_code(kernel)
    if _has_struct(entry):
        return build.unavailable("error", "a struct in the signature needs CUDA C++ that nvcc compiles")
    if file.endswith(".cubin"):
        return {**build.base(cannot_run=cannot_run), "kind": "module", "entry": entry.name, "file": file}
    if unavailable := hardware.uncompilable(build, cannot_run):
        return unavailable
    source = (
        steps.Source(kernel, file, [], {}) if device_code else steps.wrapper_source(build, exported=False)
    )
    # A framework's own compiler may work without nvcc.
    has_compiler = build.context.supported or (device_code and not cannot_run)
    compiles, listings = _add_compiles(build, source) if has_compiler else ([], {})
    if build.context.mode == "cpu" and not cannot_run:  # the emulator loads libraries, not modules
        return linked.emulated(build, compiles, listings)
    artifact = cast(ModuleArtifact, {**build.base(compiles, listings, cannot_run), "kind": "module"})
    if device_code:
        artifact["entry"] = entry.name
    return artifact


def _add_compiles(build: Build, source: steps.Source) -> tuple[list[str], dict[str, str]]:
    """A step for each arch, and the listings."""
    kernel = build.kernel
    options = steps.compile_options(source, hardware.needed_archs(kernel.settings, build.context))
    if not _framework_makes_module(kernel):
        listings = steps.add_listings(build, source, options)
        return [steps.add_device_code(build, arch, source, options, arch) for arch in options.archs], listings
    compiles = []
    for arch in options.archs:
        single = options._replace(archs=[arch], output=f"kernel.{kernel.framework.produces}")
        step = steps.compile_step(build, arch, source, single, steps.compile_command(kernel, single))
        compiles.append(steps.add(build, step))
    return compiles, {}
