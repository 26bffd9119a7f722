"""The compilers' command lines, with a Jinja template for each argument. No shell runs them.

Templates use the fields of `Compile` or `Link`. An argument that renders empty is dropped.
A tuple `(field, template, ...)` repeats its templates for each item `it` of a list field.
"""

import re
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from jinja2 import StrictUndefined, Template
from jinja2.sandbox import SandboxedEnvironment

Command = list[str | tuple[str, ...]]


class Compile(NamedTuple):
    source: str
    archs: list[str]
    std: str | None
    flags: list[str]
    defines: list[str]  # as NAME=VALUE
    include: list[str]
    preinclude: list[str]
    libs: list[str]
    header: bool  # the source has a header's suffix
    action: str = "-c"
    output: str = "unit.o"
    rdc: bool = False
    shared: bool = False  # the object is for a shared library
    purpose: str = ""  # of an emulated build: see `Context`
    host_only: bool = False  # nvcc hands the source to the host compiler as it is
    torch: bool = False  # it is part of a torch extension


class Link(NamedTuple):
    objects: list[str]
    archives: list[str]
    archs: list[str]
    link_flags: list[str]
    libs: list[str]
    rdc: bool
    shared: bool
    output: str
    left_out: Sequence[str] = ()  # CUDA's libraries, in an emulated link
    torch: bool = False  # it is a torch extension, which finds Python's functions when it is loaded


_GENCODE = ("archs", "-gencode", "arch={{ it | replace('sm_', 'compute_') }},code={{ it }}")
_STD = "{% if std %}-std={{ std }}{% endif %}"
_EXTENSION_NAME = (
    "{% if torch and 'TORCH_EXTENSION_NAME' not in (flags + defines) | join %}"
    "-DTORCH_EXTENSION_NAME=extension{% endif %}"
)
_HEADERS: Command = [("include", "-I{{ it }}"), ("preinclude", "-include", "{{ it }}")]
_LINKED: Command = [("objects", "${in}/{{ it }}"), ("archives", "{{ it }}"), ("link_flags", "{{ it }}")]
_OUTPUT = ["-o", "${out}/{{ output }}"]
_HOST_COMPILE: Command = [("flags", "{{ it }}"), ("defines", "-D{{ it }}"), *_HEADERS, "-c", "{{ source }}"]

NVCC_COMPILE: Command = [
    "${nvcc}",
    _STD,
    "{% if torch %}${torch:nvcc}{% endif %}",
    ("flags", "{{ it }}"),
    _GENCODE,
    ("defines", "-D{{ it | for_nvcc }}"),
    _EXTENSION_NAME,
    *_HEADERS,
    ("libs", "${headers:{{ it }}}"),
    "{% if rdc %}-rdc=true{% endif %}",
    # Symbols are hidden, so that two variants loaded into one process share no static variable.
    "{% if shared %}-Xcompiler=-fPIC,-fvisibility=hidden{% endif %}",
    "-Xptxas=-v",
    "{% if header %}-x=cu{% endif %}",
    "{{ action }}",
    "{{ source }}",
    *_OUTPUT,
]
NVRTC_COMPILE: Command = [
    "${nvrtc}",
    _STD,
    ("flags", "{{ it }}"),
    ("archs", "-arch={{ it }}"),
    ("defines", "-D{{ it }}"),
    *_HEADERS,
    "${cuda_headers}",
    # Without this, a header's plain `constexpr` or `inline` function is an error even if nothing calls it.
    "-default-device",
    "-Xptxas=-v",
    "{{ source }}",
    *_OUTPUT,
]
NVCC_LINK: Command = [
    "${nvcc}",
    "${nvcc_link}",
    _GENCODE,
    "{% if rdc %}-rdc=true{% else %}--no-device-link{% endif %}",
    "-Wno-deprecated-gpu-targets",
    "{% if shared %}-shared{% endif %}",
    "{% if shared %}-Xcompiler=-fPIC{% endif %}",
    "{% if shared %}-Xlinker={% if not torch %}--no-undefined,{% endif %}-Bsymbolic{% endif %}",
    *_LINKED,
    "{% if torch %}${torch:link}{% endif %}",
    ("libs", "${lib:{{ it }}}"),
    *_OUTPUT,
]
EMULATED_COMPILE: Command = [
    "${python}",
    "${vfunc}/emulator/cc.py",
    "--cxx",
    "${cxx}",
    "{% if purpose %}--{{ purpose }}{% endif %}",
    "{% if host_only %}--host-only{% endif %}",
    "{% if torch %}${torch:emulator}{% endif %}",
    ("libs", "${real_headers:{{ it }}}"),
    "${real_headers}",
    "${blas}",
    _EXTENSION_NAME,
    ("archs", "-arch={{ it }}"),
    _STD,
    *_HOST_COMPILE,
    *_OUTPUT,
]
EMULATED_C: Command = ["${cxx}", "-xc", "-O2", "-fPIC", *_HOST_COMPILE, *_OUTPUT]
EMULATED_LINK: Command = [
    "${cxx}",
    "${cxx_link}",
    "{% if shared %}-shared{% endif %}",
    "{% if shared %}-Wl,{% if not torch %}--no-undefined,{% endif %}-Bsymbolic{% endif %}",
    *_LINKED,
    "{% if torch %}${torch:emulated_link}{% endif %}",
    ("libs", "-l{{ it }}"),
    # These change only the step's key: its success may rest on nvcc's link, which has those libraries.
    ("left_out", "-DWITHOUT={{ it }}"),
    "-pthread",
    "-ldl",
    *_OUTPUT,
]

_ENVIRONMENT = SandboxedEnvironment(undefined=StrictUndefined, keep_trailing_newline=True, trim_blocks=True)
# nvcc splits an option at commas and strips one level of backslashes; its shell strips another.
_ENVIRONMENT.filters["for_nvcc"] = lambda text: re.sub(r'([,"])', r"\\\1", text.replace("\\", "\\" * 4))


@cache
def jinja_template(text: str) -> Template:
    return _ENVIRONMENT.from_string(text)


@cache
def _repeated(text: str, item: str) -> str:
    return jinja_template(text).render(it=item)


def render(command: Command, options: Compile | Link) -> list[str]:
    values, argv = options._asdict(), list[str]()
    for argument in command:
        if isinstance(argument, tuple):
            argv += [_repeated(text, item) for item in values[argument[0]] for text in argument[1:]]
        else:
            argv.append(
                jinja_template(argument).render(values) if re.search(r"\{[{%]", argument) else argument
            )
    return list(filter(None, argv))
