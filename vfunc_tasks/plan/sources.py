"""Finds a target's kernels and their files."""

import posixpath
from collections import Counter
from typing import NamedTuple

from ..cache.files import is_glob
from ..errors import UsageError, suggest
from ..manifest import Place, Problem
from ..manifest.fields import check_name, check_path
from ..manifest.model import Harness, Kernel, Manifest, Target
from ..model.build_paths import generated_path, name_of_text
from .context import Context, Tree
from .problems import reported_at, suggest_file
from .settings import join

COMPILED = (".cu", ".cpp", ".cc", ".cxx", ".c")
HEADERS = (".cuh", ".h", ".hpp", ".hh", ".hxx", ".inl")
MODULES = (".ptx", ".cubin")
ARCHIVES = (".o", ".a")
_KNOWN = (*COMPILED, *HEADERS, *MODULES, *ARCHIVES, ".py")


class FoundKernel(NamedTuple):
    table: Kernel
    place: Place
    files: list[str]
    generated: dict[str, str]  # by path: the source of a kernel that was given as text
    is_reference: bool = False


def _suffixes(manifest: Manifest) -> tuple[str, ...]:
    return (*_KNOWN, *(suffix for framework in manifest.frameworks.values() for suffix in framework.suffixes))


def expand(patterns: list[str], place: Place, manifest: Manifest, tree: Tree) -> list[str]:
    files = []
    for index, pattern in enumerate(patterns):
        files += _files(join(".", pattern), (*place, index), manifest, tree)
    return list(dict.fromkeys(files))


def _files(pattern: str, place: Place, manifest: Manifest, tree: Tree) -> list[str]:
    known = _suffixes(manifest)
    if tree.is_file(pattern):
        if not pattern.endswith(known):
            raise Problem(place, f"`{pattern}` is not a source", f"sources end in {', '.join(known)}")
        return [pattern]
    files = [file for file in tree.glob(pattern) if file.endswith(known)] if is_glob(pattern) else []
    if not files:
        what = "no source matches" if is_glob(pattern) else "there is no file"
        help = f"for the files in it, write `{pattern}/*.cu`" if tree.is_folder(pattern) else ""
        raise Problem(place, f"{what} `{pattern}`", help or suggest_file(pattern, tree))
    with reported_at(place):
        return list(map(check_path, files))


def short_names(files: list[str], taken: set[str]) -> dict[str, str]:
    """A kernel's name for each file: its stem, or as much of its path as makes the name unique."""

    def choices(file: str) -> list[str]:
        parts = ["_" if part == ".." else part for part in file.split("/") if part not in ("", ".")]
        stem = [*parts[:-1], posixpath.splitext(parts[-1])[0]]
        return ["/".join(path[-length:]) for path in (stem, parts) for length in range(1, len(parts) + 1)]

    options = {file: choices(file) for file in files}
    counts = Counter(name for names in options.values() for name in set(names))
    return {
        file: next((name for name in names if counts[name] == 1 and name not in taken), names[-1])
        for file, names in options.items()
    }


def declared(name: str, manifest: Manifest, tree: Tree) -> FoundKernel:
    kernel, place = manifest.kernels[name], ("kernels", name)
    if not kernel.source:
        raise Problem((*place, "source"), "`source` is empty")
    return FoundKernel(kernel, place, expand(kernel.source, (*place, "source"), manifest, tree), {})


def reference(harness: Harness | None, place: Place) -> FoundKernel:
    """The harness's Python reference as a kernel."""
    file, _, function = ((harness and harness.reference) or "").rpartition(":")
    if not file.endswith(".py"):
        help = f'write `baseline = "{function}"`' if function else ""
        raise Problem(place, "the target's harness has no reference in Python to time", help)
    return FoundKernel(Kernel(source=[file], entry=function), place, [file], {}, is_reference=True)


def kernels(
    name: str, target: Target, manifest: Manifest, context: Context, tree: Tree
) -> dict[str, FoundKernel]:
    """By name: the kernels that the target lists, and those that were given as text for it."""
    place, blank = ("targets", name, "kernels"), Kernel.model_construct(source=[])
    listed: dict[str, FoundKernel] = {}  # by the name of a `[kernels]` table, or by file
    for index, entry in enumerate(target.kernels):
        if entry in manifest.kernels:
            listed[entry] = declared(entry, manifest, tree)
        elif target.problem and entry.endswith(".json"):  # a solution for SOL-ExecBench
            path = join(target.dir, entry)
            files = tree.glob(path) if is_glob(entry) else [path]
            listed |= {file: FoundKernel(blank, (*place, index), [file], {}) for file in files}
        elif "/" in entry or is_glob(entry) or entry.endswith(_suffixes(manifest)):
            files = _files(join(target.dir, entry), (*place, index), manifest, tree)
            # If a wildcard matches both sources and headers, only the sources are kernels.
            files = [file for file in files if not file.endswith(HEADERS)] or files
            listed |= {file: FoundKernel(blank, (*place, index), [file], {}) for file in files}
        else:
            help = suggest(entry, manifest.kernels) or suggest_file(entry, tree)
            raise Problem((*place, index), f"target `{name}` uses an unknown kernel `{entry}`", help)
    files = [key for key, kernel in listed.items() if kernel.table is blank]
    names = short_names(files, taken=listed.keys() - files)
    found = {names.get(key, key): kernel for key, kernel in listed.items()}
    if not context.source_targets or name in context.source_targets:
        for given, text in context.sources.items():
            stem = name_of_text(given)
            found[stem] = _from_text(given, text, found.get(stem) or FoundKernel(blank, place, [], {}))
    return found


def _from_text(name: str, text: str, replaced: FoundKernel) -> FoundKernel:
    """The text takes over the settings of the kernel that it replaces, and finds the headers beside it."""
    try:
        check_name(name)
    except ValueError as error:
        raise UsageError(str(error)) from None
    path = generated_path(name, text)
    folders = [posixpath.dirname(file) or "." for file in replaced.files[:1]]
    kernel = replaced.table.model_copy(update={"include": [*replaced.table.include, *folders]})
    return FoundKernel(kernel, replaced.place, [path], {path: text})
