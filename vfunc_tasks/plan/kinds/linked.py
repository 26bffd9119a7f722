"""Objects that are linked: into a program, or into a library that a declared harness calls."""

from collections.abc import Sequence

from ...model.build_paths import ADHOC, safe
from ...model.plan import Artifact
from ...model.step import Step
from ...toolchain.emulated_link import REFUSE_WHEN_REACHED
from ...toolchain.support_steps import COUNTING_RUNTIME, EMULATOR_RUNTIME
from .. import command_lines, flags
from ..command_lines import Compile, Link, render
from ..settings import Settings
from ..sources import ARCHIVES, COMPILED, HEADERS
from . import hardware, steps
from .build import Build, Part
from .steps import Source


def plan(build: Build) -> Artifact:
    cannot_run, mode = hardware.why_it_cannot_run(build), build.context.mode
    artifact = hardware.uncompilable(build, cannot_run) or compiled(build, _sources(build), cannot_run)
    # A program is placed in build/, unless it is emulated, or is a named file that is only being run.
    if not build.entry and (mode == "build" or (mode == "gpu" and build.target != ADHOC)):
        artifact["path"] = artifact["stem"]
    if build.context.purpose == "debug":  # a slow build must not take the place of the usual one
        artifact.pop("path", None)
    return artifact


def compiled(build: Build, sources: list[Source], cannot_run: str) -> Artifact:
    on_cpu = build.context.mode == "cpu"
    objects: list[str] = []
    listings: dict[str, str] = {}
    if build.context.supported or not on_cpu:  # the emulator also works without nvcc
        for source in sources:
            options = _nvcc_options(build, source)
            if source.part is build.kernel and source.path.endswith((".cu", *HEADERS)):
                prefix = f"{safe(source.files[0])}." if objects else ""
                listings |= steps.add_listings(build, source, options, prefix)
            objects.append(_add_nvcc_object(build, source, options))
    if on_cpu and not cannot_run:
        artifact = emulated(build, objects, listings, sources)
        if objects:  # nvcc's link runs only if the emulator's has failed, or has dropped code
            link = build.steps[artifact["steps"][0]]
            steps.add(build, link._replace(nvcc_checks=[_add_link(build, objects)]))
        return artifact
    last = objects if cannot_run else [_add_link(build, objects)]
    return {**build.base(last, listings, cannot_run), "kind": "library" if build.entry else "program"}


def emulated(
    build: Build, nvcc_checks: list[str], listings: dict[str, str], sources: Sequence[Source] = ()
) -> Artifact:
    """Built for the CPU. nvcc's compiles must pass too, or code that only the emulator accepts would pass."""
    objects = [_add_emulated_object(build, source) for source in sources or _sources(build)]
    for name in objects:
        steps.add(build, build.steps[name]._replace(nvcc_checks=nvcc_checks))
    runtime = COUNTING_RUNTIME if build.context.purpose == "count" else EMULATOR_RUNTIME
    link = _add_link(build, [*objects, runtime.name], for_emulator=True)
    base = build.base([link], listings)
    return {**base, "kind": "library" if build.entry else "program", "nvcc_checks": nvcc_checks, "libs": []}


def _sources(build: Build) -> list[Source]:
    kernel, driver = build.kernel, build.driver
    own = [file for file in kernel.files if file.endswith(COMPILED)]
    foreign = [file for file in kernel.files if file.endswith(tuple(kernel.framework.suffixes))]
    sources = []
    if build.entry:
        sources.append(steps.wrapper_source(build, exported=True))
        own = [file for file in own if file not in sources[0].wrapped]
    elif not own and not foreign:
        own = [file for file in kernel.files if file.endswith(HEADERS)]
    sources += [Source(kernel, file, [], kernel.generated) for file in [*own, *foreign]]
    if driver:
        sources += [Source(driver, file, [], {}) for file in driver.files if file.endswith(COMPILED)]
    return sources


def _arch_settings(build: Build, part: Part) -> Settings:
    """The settings whose archs a part is compiled for. A driver with no usable arch takes the kernel's."""
    context, needed = build.context, hardware.needed_archs(part.settings, build.context)
    runs = context.mode != "gpu" or hardware.arch_for_gpu(part.settings, context)
    usable = needed and runs and set(needed) <= set(context.supported)
    return part.settings if usable else build.kernel.settings


def _nvcc_options(build: Build, source: Source) -> Compile:
    kernel = build.kernel.settings
    archs = hardware.needed_archs(_arch_settings(build, source.part), build.context)
    # Device linking needs the same archs in every object.
    options = steps.compile_options(source, kernel.archs if kernel.rdc else archs)
    return options._replace(shared=bool(build.entry), rdc=kernel.rdc, torch=build.is_extension)


def _add_nvcc_object(build: Build, source: Source, options: Compile) -> str:
    part, all_archs = source.part, _arch_settings(build, source.part).archs
    step = steps.compile_step(build, _title(source), source, options, steps.compile_command(part, options))
    if options.archs != all_archs and not options.rdc and not part.framework.command:
        step = step._replace(wider=render(command_lines.NVCC_COMPILE, options._replace(archs=all_archs)))
    return _add_object(build, source, step)


def _add_emulated_object(build: Build, source: Source) -> str:
    archs = hardware.needed_archs(_arch_settings(build, source.part), build.context)
    options = steps.compile_options(source, archs)._replace(purpose=build.context.purpose)
    is_cuda = not source.path.endswith((".cpp", ".cc", ".cxx")) or flags.sets_language(options.flags)
    options = options._replace(host_only=not is_cuda, torch=build.is_extension)
    command = command_lines.EMULATED_C if source.path.endswith(".c") else command_lines.EMULATED_COMPILE
    argv = render(command, options._replace(flags=flags.preprocessor_options(options.flags)))
    step = steps.compile_step(build, _on_cpu(build, _title(source)), source, options, argv)
    return _add_object(build, source, step._replace(archs=["cpu"]))


def _add_object(build: Build, source: Source, step: Step) -> str:
    """A driver's source is compiled once, for all of the target's kernels that give it the same options."""
    if source.part is not build.driver:
        return steps.add(build, step)
    if tuple(step.argv) not in build.driver_steps:
        build.driver_steps[tuple(step.argv)] = steps.add(build, step._replace(kernel=""))
    return build.driver_steps[tuple(step.argv)]


def _title(source: Source) -> str:
    """It tells a kernel's compiles apart. The folder of a generated file would change with each edit."""
    part, file = source.part, source.files[0]
    if not part.generated:
        return file
    return "text" if len(part.files) == 1 else file.split("/", 3)[-1]


def _on_cpu(build: Build, title: str) -> str:
    how = {"": "", "sanitize": ", sanitized", "count": ", counted", "debug": ", for debugging"}
    return f"{title} (cpu{how[build.context.purpose]})"


def _add_link(build: Build, objects: list[str], for_emulator: bool = False) -> str:
    settings, inputs = build.kernel.settings, {f"{index}.o": name for index, name in enumerate(objects)}
    files = [*build.kernel.files, *(build.driver.files if build.driver else ())]
    options = Link(
        objects=list(inputs),
        archives=[file for file in files if file.endswith(ARCHIVES)],
        archs=settings.archs if settings.rdc else [],
        link_flags=settings.link_flags,
        libs=settings.libs,
        rdc=settings.rdc,
        shared=bool(build.entry),
        output="kernel.so" if build.entry else "program",
        torch=build.is_extension,
    )
    title, command = "link", command_lines.NVCC_LINK
    if for_emulator:
        link_flags, libs = flags.link_options(settings.link_flags)
        left_out = list(filter(hardware.CUDA_LIBRARIES.fullmatch, [*libs, *settings.libs]))
        libs = [lib for lib in [*libs, *settings.libs] if lib not in left_out]
        if build.context.overrides.hidden_cases is not None:  # it is being graded
            link_flags = [*link_flags, REFUSE_WHEN_REACHED]
        options = options._replace(link_flags=link_flags, libs=libs, left_out=left_out)
        title, command = _on_cpu(build, title), command_lines.EMULATED_LINK
    step = steps.new_step(build, title, "link", render(command, options), options.output, options.archives)
    return steps.add(build, step._replace(inputs=inputs))
