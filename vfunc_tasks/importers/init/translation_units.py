"""Finds each source's headers and include folders, and the symbols that it defines or leaves undefined."""

import posixpath
import re
from collections import defaultdict
from functools import cache, cached_property

from ...plan import scan
from .build_files import BuildFiles
from .outline import Outline, Symbol
from .survey import Survey, folder_of, shared_depth

# Headers that come with the compilers and need no library. The project is not searched for these.
STANDARD = re.compile(
    r"\w+|(sys|linux|bits|thrust|cub|cuda|nvtx3|cooperative_groups)/.*"
    r"|(assert|complex|ctype|dirent|dlfcn|errno|fcntl|fenv|float|getopt|inttypes|limits|locale|malloc|math|memory"
    r"|omp|pthread|sched|signal|std(arg|bool|def|int|io|lib)|strings?|time|unistd|wchar|windows|\w+intrin"
    r"|cuda(_(runtime(_api)?|fp\d+|bf16|profiler_api|pipeline|awbarrier))?|cudaTypedefs|cuComplex"
    r"|cooperative_groups|mma|device_launch_parameters|(device|math|vector)_functions|math_constants"
    r"|(builtin|driver|vector)_types)\.h"
)


class TranslationUnit:
    def __init__(self, path: str, index: "SourceIndex") -> None:
        self.path, self.own = path, index.outline(path)
        self.build_options = index.build_files.settings(path)
        self.include = list(self.build_options.get("include", ()))
        while True:  # add include folders one at a time, since a newly found header may include others
            self.files, self.outside = scan.reach([path], self.include, index.include_lines)
            folders = (index.folder_with(name, path) for name in self.outside)
            if not (folder := next((each for each in folders if each and each not in self.include), None)):
                break
            self.include.append(folder)
        self.outlines = [index.outline(file) for file in self.files]
        self._add_folders_for_brackets()
        self.defined = [symbol for each in self.outlines for symbol in each.defined]

    def _add_folders_for_brackets(self) -> None:
        """A compiler does not look for `<a.h>` beside the including file, so that folder must be added."""
        for file, each in zip(self.files, self.outlines, strict=True):
            for name in re.findall(r"#include <(.+?)>", each.directives):
                beside = posixpath.normpath(f"{folder_of(file)}/{name}") in self.files
                if beside and not STANDARD.fullmatch(name) and folder_of(file) not in self.include:
                    self.include.append(folder_of(file))

    @cached_property
    def used(self) -> set[str]:
        return {word for each in self.outlines for word in each.used}

    @cached_property
    def undefined(self) -> list[Symbol]:
        """The symbols that it declares and uses, but that another file must define."""
        defined = {symbol.key for symbol in self.defined}
        declared = {symbol.key: symbol for each in self.outlines for symbol in each.declared}
        return [s for key, s in declared.items() if s.short_name in self.used and key not in defined]

    @cached_property
    def strong_definitions(self) -> set[tuple[str, tuple[str, ...]]]:
        """The definitions that a program can have only one of."""
        exported = (symbol for symbol in self.defined if symbol.exported and symbol.name != "main")
        return {symbol.key for symbol in exported if "template" not in symbol.specifiers}

    @property
    def has_main(self) -> bool:
        return any(each.has_main for each in self.outlines)

    @property
    def has_kernels(self) -> bool:
        return any("__global__" in each.code or "<<<" in each.code for each in self.outlines)

    @property
    def missing_headers(self) -> list[str]:
        """The quoted includes that were not found. A header in angle brackets is taken to be installed."""
        quoted = "\n".join(each.directives for each in self.outlines)
        known = (*scan.LIBRARIES, "cute/", "cutlass/")
        names = (name for name in self.outside if not STANDARD.fullmatch(name) and not name.startswith(known))
        return [name for name in names if f'"{name}"' in quoted]


class SourceIndex:
    """The outline and the translation unit of each file, each worked out once."""

    def __init__(self, survey: Survey) -> None:
        self.survey, self.build_files = survey, BuildFiles(survey)
        self.unit = cache(lambda path: TranslationUnit(path, self))
        self._outline = cache(self._read)
        self._by_name: dict[str, list[str]] = defaultdict(list)
        for path in [*survey.own, *sorted(survey.vendored)]:
            self._by_name[posixpath.basename(path)].append(path)

    def _read(self, path: str) -> Outline | None:
        # Vendored files are not read: they are large, and their optional includes are not this project's.
        text = b"" if path in self.survey.vendored else self.survey.read(path)
        return None if text is None else Outline(text)

    def outline(self, path: str) -> Outline:
        return self._outline(path) or Outline(b"")

    def include_lines(self, path: str) -> bytes | None:
        found = self._outline(path)
        return "\n".join(re.findall(r"#include .*", found.directives)).encode() if found else None

    def folder_with(self, name: str, source: str) -> str | None:
        """The include folder through which the source would find this header."""
        if STANDARD.fullmatch(name):
            return None

        def rank(path: str) -> tuple[bool, int, bool, int]:
            """The project's own come first; then the nearest; then those in a folder meant for sharing."""
            shared = re.search(r"(^|/)(include|inc|common|shared|utils?)/", path, re.I)
            return path in self.survey.vendored, -shared_depth(path, source), not shared, path.count("/")

        name = posixpath.normpath(name)
        paths = [path for path in self._by_name[posixpath.basename(name)] if f"/{path}".endswith(f"/{name}")]
        return (min(paths, key=rank).removesuffix(name).rstrip("/") or ".") if paths else None
