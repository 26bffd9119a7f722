"""Works out which sources make a program, and which are alternatives behind one driver."""

import posixpath
import re
from collections import defaultdict
from typing import NamedTuple

from ...plan.sources import COMPILED, HEADERS
from .outline import Symbol
from .survey import folder_of, shared_depth, short_list, stem
from .translation_units import SourceIndex, TranslationUnit

_TORCH_HEADERS, _PYTHON_HEADERS = ("torch/", "ATen/", "c10/"), ("pybind11/", "nanobind/", "Python.h")
_BINDING = re.compile(r"\bPYBIND11_MODULE\b|TORCH_LIBRARY(_FRAGMENT|_EXPAND)?\s*\(")
_OPERATORS = re.compile(r"TORCH_LIBRARY\w*\s*\(\s*(\w+)")


class Program(NamedTuple):
    files: list[str]  # the first has main()
    kernels: list[list[str]]  # if there are any, it is a driver, which is linked with each in turn


def _uses_torch(unit: TranslationUnit) -> bool:
    return not unit.has_main and any(name.startswith(_TORCH_HEADERS) for name in unit.outside)


class Linker:
    def __init__(self, index: SourceIndex, torch: bool = False) -> None:
        """Sources that include torch are parts of extensions, and are linked only if `torch` is set."""
        self._index, self._unit, self._survey = index, index.unit, index.survey
        self.notes: list[str] = []
        units = [self._unit(path) for path in self._survey.own if path.endswith(COMPILED)]
        self._included = {file for unit in units for file in unit.files[1:]}
        # A file that another includes in order to get its main() is not a program by itself.
        shared_mains = {file for unit in units if not unit.own.has_main for file in unit.files[1:]}
        usable = [unit for unit in units if (torch if _uses_torch(unit) else not self._is_extension(unit))]
        self._mains = [unit.path for unit in usable if unit.has_main and unit.path not in shared_mains]
        self._program_folders = {folder_of(path) for path in self._mains}
        linkable = [unit.path for unit in usable if not unit.has_main or unit.own.main_macro]
        self._parts = [path for path in linkable if path not in self._included]  # a program may link these
        self._definitions: dict[str, list[tuple[str, Symbol]]] = defaultdict(list)
        self._by_stem: dict[str, list[str]] = defaultdict(list)
        for path in self._parts:
            self._by_stem[stem(path)].append(path)
            for symbol in self._unit(path).defined:
                if symbol.exported:
                    self._definitions[symbol.short_name].append((path, symbol))

    def _is_extension(self, unit: TranslationUnit) -> bool:
        found = not unit.has_main and any(name.startswith(_PYTHON_HEADERS) for name in unit.outside)
        if found:
            self._survey.leave_out(unit.path, "a Python extension is built by its own script")
        return found

    def programs(self) -> list[Program]:
        found = []
        for main in self._mains:
            files, choices = self._gather([main])
            program = Program(files, [self._complete([*files, each])[len(files) :] for each in choices])
            self._note_undefined([*files, *(program.kernels[0] if choices else ())])
            found.append(program)
        return found

    def extensions(self) -> list[list[str]]:
        """The sources of each torch extension. The first has its binding, if it has one."""
        paths = [path for path in self._parts if _uses_torch(self._unit(path))]
        spaces = {path: set(_OPERATORS.findall(self._unit(path).own.code)) for path in paths}
        found: list[list[str]] = []
        for path in sorted(paths, key=lambda path: not _BINDING.search(self._unit(path).own.code)):
            if not any(path in files for files in found):
                # Another file may implement its operators, without either naming a function of the other.
                sharing = [other for other in paths if other != path and spaces[path] & spaces[other]]
                near = [other for other in sharing if other.startswith(posixpath.dirname(path))]
                found.append(self._complete([path, *near]))
        return found

    def uncalled(self, programs: list[Program], extensions: list[list[str]]) -> list[list[str]]:
        """The kernels that are in no program or extension, each with the sources that it needs."""
        linked = {file for each in programs for files in (each.files, *each.kernels) for file in files}
        linked |= {file for files in extensions for path in files for file in self._unit(path).files}
        rest = [path for path in self._parts if path not in linked]
        headers = [path for path in self._survey.own if path.endswith(HEADERS) and path not in self._included]
        rest += [path for path in headers if "__global__" in self._index.outline(path).code]
        groups = [self._complete([path]) for path in rest if self._unit(path).has_kernels]
        kept: list[list[str]] = []
        covered: set[str] = set()
        for files in sorted(groups, key=lambda files: (-len(files), -len(self._unit(files[0]).files))):
            if files[0] not in covered:
                kept.append(files)
                covered.update(file for path in files for file in self._unit(path).files)
        for path in set(rest) - covered:
            self._survey.leave_out(path, "no program was seen to use this code")
        return sorted(kept)

    def needs_rdc(self, files: list[str]) -> bool:
        undefined = ((path, symbol) for path in files for symbol in self._unit(path).undefined)
        return any(s.on_device and set(self._definers(s, path)) & set(files) for path, s in undefined)

    def _definers(self, wanted: Symbol, user: str) -> list[str]:
        """The sources that may define a symbol that the source `user` leaves undefined."""
        # After `using namespace a`, the definition of `a::B::f` says only `B::f`.
        named = [
            (path, symbol)
            for path, symbol in self._definitions.get(wanted.short_name, ())
            if symbol.name == wanted.name
            or ("::" in symbol.name and wanted.name.endswith(f"::{symbol.name}"))
        ]
        exact = [path for path, symbol in named if symbol.key[1] == wanted.key[1]]
        # Parameter types that differ may be aliases of one type. If `user` defines the name, that is the one.
        if not exact and any(symbol.name == wanted.name for symbol in self._unit(user).defined):
            return []
        return list(dict.fromkeys(exact or [path for path, _ in named]))

    def _clashes(self, path: str, files: list[str]) -> bool:
        definitions = self._unit(path).strong_definitions
        return any(definitions & self._unit(file).strong_definitions for file in files)

    def _nearest(self, paths: list[str], files: list[str]) -> list[str]:
        """The best paths to link with `files`: no clash, then not another program's, then the closest."""

        def rank(path: str) -> tuple[bool, bool, int]:
            depth = shared_depth(path, files[0])
            folders = path.split("/")[:-1]
            above = {"/".join(folders[: end + 1]) for end in range(depth, len(folders))}
            return self._clashes(path, files), bool(above & self._program_folders), -depth

        ranks = {path: rank(path) for path in paths}
        best = min(ranks.values())
        return [path for path in paths if ranks[path] == best]

    def _gather(self, start: list[str]) -> tuple[list[str], list[str]]:
        """Add each source that alone defines a needed symbol. Also gives the largest set of alternatives."""
        files = list(start)
        while True:
            needs = (self._definers(symbol, path) for path in files for symbol in self._unit(path).undefined)
            unmet = (paths for paths in needs if paths and not set(paths) & set(files))
            choices = [self._nearest(paths, files) for paths in unmet]
            more = [paths[0] for paths in choices if len(paths) == 1]
            undecided = {path for paths in choices for path in paths}
            more = more or [path for path in self._companions(files) if path not in undecided]
            if not more:
                return files, max(choices, key=len, default=[])
            files.append(more[0])

    def _complete(self, start: list[str]) -> list[str]:
        """Like `_gather`, but of alternative sources it takes the first."""
        files, choices = self._gather(start)
        while choices:
            names = short_list(choices)
            self.notes.append(f"{names} define the same functions; `{start[0]}` is linked with the first")
            files, choices = self._gather([*files, choices[0]])
        return files

    def _companions(self, files: list[str]) -> list[str]:
        """`a.cu` for each included `a.h`. This finds what outlines miss, such as operators and macros."""
        found = []
        reached = dict.fromkeys(file for path in files for file in self._unit(path).files)
        for header in (file for file in reached if file.endswith(HEADERS)):
            beside = (posixpath.splitext(header)[0] + suffix for suffix in COMPILED)
            found += [path for path in beside if path in self._survey.vendored]
            paths = [path for path in self._by_stem.get(stem(header), ()) if header in self._unit(path).files]
            if paths and not set(paths) & set(files):
                found += self._nearest(paths, files)[:1]
        return [path for path in found if path not in reached and not self._clashes(path, files)]

    def _note_undefined(self, files: list[str]) -> None:
        units = list(map(self._unit, files))
        defined = {symbol.short_name for unit in units for symbol in unit.defined}
        names = {
            symbol.short_name
            for unit in units
            for symbol in unit.undefined
            # `dim3 block(16, 16);` reads like a prototype, but its parameters have no names.
            if symbol.short_name in unit.own.used - defined
            and "member" not in symbol.specifiers
            and (symbol.parameters is None or all(each.name for each in symbol.parameters))
        }
        if names:
            missing = short_list(sorted(names))
            self.notes.append(f"`{files[0]}` may not link: no source to link with defines {missing}")
