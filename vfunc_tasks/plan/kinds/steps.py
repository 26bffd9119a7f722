"""Makes the compile steps that the kinds of kernel share."""

from collections.abc import Sequence
from typing import NamedTuple

from ...manifest.fields import check_argument
from ...model.build_paths import program_path
from ...model.digests import digest_of
from ...model.step import Step
from .. import flags, frameworks
from ..command_lines import NVCC_COMPILE, NVRTC_COMPILE, Compile, render
from ..problems import reported_at
from ..sources import COMPILED, HEADERS
from . import wrapper
from .build import Build, Part

# A module's wrapper is included in front of this empty file, instead of being compiled itself. nvcc's front
# end is told the compiled file's name, so the instances of a template could not otherwise share a paused one.
_EMPTY = "build/.gen/entry-module.cu"


class Source(NamedTuple):
    """A file to compile."""

    part: Part
    path: str
    wrapped: list[str]  # if it is a wrapper: the kernel's files, which are included in front of it
    generated: dict[str, str]  # by path: text to write before the compile
    after_wrapped: Sequence[str] = ()  # also included in front of it

    @property
    def files(self) -> list[str]:
        return self.wrapped or [self.path]


def wrapper_source(build: Build, exported: bool) -> Source:
    """The generated source around the file that defines the entry: see `wrapper`."""
    assert build.entry
    source = around_entry(build, wrapper.generate(build.entry, exported))
    if exported:
        return source
    return source._replace(
        path=_EMPTY, generated=source.generated | {_EMPTY: ""}, after_wrapped=[source.path]
    )


def around_entry(build: Build, text: str) -> Source:
    """Generated text, with the file that defines the entry included in front of it."""
    kernel, entry = build.kernel, build.entry
    assert entry
    compiled = [file for file in kernel.files if file.endswith(COMPILED)]
    wrapped = compiled[:1] or [file for file in kernel.files if file.endswith(HEADERS)]
    if len(compiled) > 1:
        wrapped = [next((file for file in compiled if build.tree.defines(file, entry.function)), compiled[0])]
    path = f"build/.gen/entry-{digest_of(text.encode())[:16]}.cu"
    return Source(kernel, path, wrapped, kernel.generated | {path: text})


def compile_options(source: Source, archs: list[str]) -> Compile:
    settings, defines = source.part.settings, []
    for name, (_, place) in settings.defines.items():
        value = source.part.values[name]
        with reported_at(place):
            defines.append(check_argument(f"{name}={int(value) if isinstance(value, bool) else value}"))
    return Compile(
        source=source.path,
        archs=archs,
        std=None if source.path.endswith(".c") else settings.std,
        flags=settings.flags,
        defines=defines,
        include=settings.include,
        preinclude=[*settings.preinclude, *source.wrapped, *source.after_wrapped],
        libs=settings.libs,
        header=source.path.endswith(HEADERS),
    )


def compile_command(part: Part, options: Compile) -> list[str]:
    """The framework's own command, if it has one for this source; else nvcc's."""
    suffixes = tuple(part.framework.suffixes)
    if part.framework.command and (not suffixes or options.source.endswith(suffixes)):
        return frameworks.command(part.framework_name, part.framework, options)
    return render(NVCC_COMPILE, options)


def new_step(build: Build, title: str, kind: str, argv: list[str], output: str, sources: list[str]) -> Step:
    name = f"{build.target}/{build.name}: {title}"
    return Step(name, kind, argv, output, sources, {}, {}, [], [], build.target, build.name)


def compile_step(build: Build, title: str, source: Source, options: Compile, argv: list[str]) -> Step:
    step = new_step(build, title, "compile", argv, options.output, source.files)
    return step._replace(generated=source.generated, archs=options.archs)


def add(build: Build, step: Step) -> str:
    build.steps[step.name] = step
    return step.name


def add_device_code(build: Build, title: str, source: Source, options: Compile, arch: str) -> str:
    """Compile to a cubin for `sm_*`, or to PTX for `compute_*`."""
    suffix = "cubin" if arch.startswith("sm_") else "ptx"
    options = options._replace(action=f"-{suffix}", output=f"kernel.{suffix}", archs=[arch])
    if source.path.endswith(".ptx"):
        options = options._replace(std=None, flags=[flag for flag in options.flags if flag != "-lineinfo"])
    if source.part.compiler == "nvrtc":
        argv = render(NVRTC_COMPILE, options._replace(flags=flags.for_nvrtc(options.flags)))
    else:
        argv = render(NVCC_COMPILE, options)
    return add(build, compile_step(build, title, source, options, argv))


def add_listings(build: Build, source: Source, options: Compile, prefix: str = "") -> dict[str, str]:
    """The steps for `--emit`, by each listing's path. `prefix` tells a kernel's sources apart."""
    listings, stem = {}, program_path(build.target, build.name)
    for arch in options.archs:
        for kind in build.context.emit:
            # A virtual arch has no SASS, and a PTX source needs no PTX listing.
            if not (arch.startswith("compute_") if kind == "sass" else source.path.endswith(".ptx")):
                code = arch if kind == "sass" else arch.replace("sm_", "compute_")
                step = add_device_code(build, f"{prefix}{arch} {kind}", source, options, code)
                listings[f"{stem}.{prefix}{arch}.{kind}"] = step
    return listings
