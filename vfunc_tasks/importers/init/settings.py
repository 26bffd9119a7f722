"""Infers a program's build settings from its sources, and from its Makefile or CMakeLists.txt."""

import re
from collections.abc import Iterable

from ...plan import scan
from .linking import Linker
from .outline import Symbol
from .toml_writer import Toml
from .translation_units import STANDARD, SourceIndex, TranslationUnit

_DRIVER_TYPE = re.compile(r"\bCU[a-z]\w*")
_DRIVER_NAME = re.compile(rf"{_DRIVER_TYPE.pattern}|\bcu[A-Z]\w*\s*\(|\bCUDA_(SUCCESS|ERROR_)")
_OPENMP = re.compile(r"#pragma omp\b|#include .omp\.h")
_DEVICE_LAMBDA = re.compile(r"\]\s*(__host__\s+)?__device__\s*(__host__\s*)?[({]")


def _unique(items: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(items))


def _is_driver_helper(symbol: Symbol) -> bool:
    """Whether it is static or inline and takes a driver API type, so that only driver code can call it."""
    takes_one = any(_DRIVER_TYPE.search(parameter.type) for parameter in symbol.parameters or ())
    return takes_one and not symbol.exported


def _calls_driver(unit: TranslationUnit) -> bool:
    """Whether it calls the driver API. A helper from a shared header counts only if it is used.

    Error helpers are often overloaded for `cudaError_t` and `CUresult`, so a use of the name is not enough.
    """
    if not {"cuda.h", "cudaTypedefs.h"} & set(unit.outside):
        return False
    macros = re.findall(r"#define (\w+)(.*)", "\n".join(each.directives for each in unit.outlines))
    used = [symbol for symbol in unit.defined if symbol.short_name in unit.used or symbol.name == "main"]
    certain = [symbol.body for symbol in (*used, *unit.own.defined) if not _is_driver_helper(symbol)]
    certain += [text for name, text in macros if name in unit.used]
    own = unit.own.code
    for symbol in filter(_is_driver_helper, unit.own.defined):
        own = own.replace(symbol.body, "")
    overloads = [symbol.body for symbol in used] if any(map(_DRIVER_NAME.search, certain)) else []
    return any(map(scan.DRIVER_CALL.search, [own, *certain, *overloads]))


def include_folders(files: list[str], index: SourceIndex) -> list[str]:
    return _unique(folder for file in files for folder in index.unit(file).include)


def infer(files: list[str], index: SourceIndex, linker: Linker) -> dict[str, Toml]:
    """The manifest's keys that have a value. Paths are relative to the root."""
    units = list(map(index.unit, files))
    outlines = [outline for unit in units for outline in unit.outlines]
    outside = _unique(name for unit in units for name in unit.outside)
    given = units[0].build_options
    defines, flags = dict(given["defines"]), list(given.get("flags", ()))
    if units[0].own.main_macro:
        defines.setdefault(units[0].own.main_macro, 1)

    libs = [scan.LIBRARIES[name] for name in outside if name in scan.LIBRARIES]
    # A Makefile often serves many programs, and a missing library makes vfunc skip one. So its libraries go
    # only to programs that include an unknown header.
    if any(not STANDARD.fullmatch(name) and name not in scan.LIBRARIES for name in outside):
        libs += given.get("libs", ())
    if any(map(_calls_driver, units)):
        libs.append("cuda")
    if any(_OPENMP.search(each.directives) for each in outlines):
        flags.append("-Xcompiler=-fopenmp")
        libs.append("gomp")
    if any(_DEVICE_LAMBDA.search(each.code) for each in outlines) and "--expt-extended-lambda" not in flags:
        flags.append("--extended-lambda")
    if any(not unit.path.endswith((".cu", ".cuh")) and "<<<" in unit.own.code for unit in units):
        flags.append("-x=cu")

    on_device = (s for unit in units for s in unit.defined if s.specifiers & {"__global__", "__device__"})
    found: dict[str, Toml] = {
        "std": given.get("std", ""),
        "include": include_folders(files, index),
        "defines": defines,
        "flags": _unique(flags),
        "libs": _unique(libs),
        "rdc": linker.needs_rdc(files) or any("<<<" in symbol.body for symbol in on_device),
    }
    return {key: value for key, value in found.items() if value}
