"""Arranges the programs and kernels into a manifest. A shared setting goes in the outermost table."""

import os
import posixpath
import re
from collections import defaultdict
from typing import NamedTuple

from ...cache.files import is_glob
from . import extensions, scripts, settings, skeletons
from .linking import Linker, Program
from .survey import Survey, folder_of, short_list, stem, valid_in_manifest
from .toml_writer import Table, Toml, UniqueNames, one_or_list
from .translation_units import SourceIndex

PLACEHOLDER = "placeholder_main.cpp"
_SKIPPED = 77  # what the placeholder exits with
HEAD = "# Written by `vfunc init`, and yours to edit. `vfunc check` validates it.\nformat = 1"
_SKELETON = """\
# These kernels have no main() and no driver. To test and time them, uncomment the tables below,
# correct the guessed shapes, roles and launch sizes, and write the reference."""
_CHECKS_ARGUMENTS = re.compile(r"\bif\s*\(\s*argc\s*(!=|<)[^;{]*(\{[^{}]*|[^{};]*)\b(return|exit)\b")
_RDC = "relocatable device code"


class _Target(NamedTuple):
    table: Table
    folder: str
    include: list[str]
    shared: dict[str, Toml]  # the settings of all of its kernels; they may yet move to [project]


def _program_folder(path: str) -> str:
    folder = folder_of(path)
    return folder_of(folder) if posixpath.basename(folder) in ("src", "source") else folder


def _hoist(tables: list[dict[str, Toml]]) -> dict[str, Toml]:
    """Remove the settings that all of the tables share, and return them."""
    shared = {key: value for key, value in tables[0].items() if all(t.get(key) == value for t in tables)}
    for table in tables:
        for key in shared:
            del table[key]
    return shared


class Draft:
    """`text` is empty if there is nothing to build or run. `placeholder` and `reference` are free paths."""

    def __init__(self, survey: Survey, placeholder: str, reference: str) -> None:
        self._survey, self._index, self._names = survey, SourceIndex(survey), UniqueNames()
        self._linker = Linker(self._index)
        self._tables: list[Table] = []
        self._targets: list[_Target] = []
        self._need_arguments: list[str] = []
        programs, python = self._linker.programs(), scripts.find(survey)
        exports = extensions.find(self._index, python.loading)
        uncalled = self._linker.uncalled(programs, Linker(self._index, torch=True).extensions())
        for program in programs:
            if program.kernels:
                self._add_driver(program)
        standalone = [program.files for program in programs if not program.kernels]
        self._add_programs(standalone + [[path] for path in python.programs])
        self.notes = python.notes
        self.runs = bool(self._targets)
        self.uses_placeholder = bool(uncalled) and not programs
        if self.uses_placeholder:
            self._add_placeholder(placeholder, uncalled)
        own = [self._extension_settings(each.files) for each in exports]
        self._extension_tables, self.reference = extensions.tables(exports, own, reference, self._names)
        if exports:
            self.notes.append(f"write the right answers of the torch extensions in `{reference}`")
        self.uses_reference = bool(exports)
        uncalled_python = [[launcher.path] for launcher in python.uncalled]
        if uncalled_python and not (self._targets or exports):
            table = self._add_target(["imports"], ".", uncalled_python, {})
            table.comments["heading"] = "shows only that these load; remove it once they have a harness"
        guesses = [skeletons.for_source(f, self._index.unit(f[0]), self._settings(f)) for f in uncalled]
        guessed = [*filter(None, guesses), *map(skeletons.for_python, python.uncalled)]
        self.text = self._text(skeletons.tables(guessed, self._names)) if self._targets or exports else ""
        self._add_notes(programs, [files[0] for files in uncalled + uncalled_python], bool(guessed))

    def _settings(self, files: list[str]) -> dict[str, Toml]:
        return {} if files[0].endswith(".py") else settings.infer(files, self._index, self._linker)

    def _extension_settings(self, files: list[str]) -> dict[str, Toml]:
        """A Makefile beside an extension is for something else, since torch builds those."""
        return {key: value for key, value in self._settings(files).items() if key in ("include", "flags")}

    def _relative(self, paths: list[str], base: str) -> list[str]:
        return [posixpath.relpath(self._survey.absolute(path), self._survey.absolute(base)) for path in paths]

    def _checks_arguments(self, main: str) -> bool:
        return not main.endswith(".py") and bool(_CHECKS_ARGUMENTS.search(self._index.outline(main).code))

    def _target_names(self, folder: str, main: str, alone: bool) -> list[str]:
        """Candidates, the best first. `alone` is whether the target has just this one program."""
        if folder != ".":
            parts = folder.split("/")
            tails = ["-".join(parts[-length:]) for length in range(1, len(parts) + 1)]
            return [*tails, f"{parts[-1]}-{stem(main)}"]
        project, named = os.path.basename(self._survey.root), alone and stem(main) not in ("main", "driver")
        return [stem(main), project] if named else [project, stem(main), "programs"]

    def _add_programs(self, programs: list[list[str]]) -> None:
        """A target for each folder. `args` apply to a whole target, so a program that needs them gets one."""
        for folder in sorted({_program_folder(files[0]) for files in programs}):
            here = [files for files in programs if _program_folder(files[0]) == folder]
            groups = [[files] for files in here if self._checks_arguments(files[0])]
            groups.append([files for files in here if not self._checks_arguments(files[0])])
            for group in filter(None, groups):
                candidates = self._target_names(folder, group[0][0], len(group) == 1)
                self._add_run_settings(self._add_target(candidates, folder, group, {}), folder, group)

    def _add_driver(self, program: Program) -> None:
        main, folder = program.files[0], _program_folder(program.files[0])
        candidates = self._target_names(folder, main, True)
        name = self._names.take("harnesses", *(["driver"] if folder == "." else []), *candidates)
        source, comment = one_or_list(program.files), "compiled once, and linked with each kernel"
        self._tables.append(Table("harnesses", name, {"source": source}, heading=comment))
        table = self._add_target(candidates, folder, program.kernels, {"harness": name}, program.files)
        self._add_run_settings(table, folder, [program.files])

    def _add_placeholder(self, path: str, kernels: list[list[str]]) -> None:
        name = self._names.take("harnesses", "placeholder")
        comment = "lets the kernels build, and calls none of them"
        self._tables.append(Table("harnesses", name, {"source": path}, heading=comment))
        table = self._add_target(["build-only"], ".", kernels, {"harness": name, "skip_exit": [_SKIPPED]})
        table.comments["heading"] = "remove this and the placeholder once they have a harness"

    def _add_target(
        self,
        candidates: list[str],
        folder: str,
        kernels: list[list[str]],
        values: dict[str, Toml],
        driver: list[str] | None = None,
    ) -> Table:
        name = self._names.take("targets", *candidates)
        linked = [[*(driver or ()), *files] for files in kernels]
        own = list(map(self._settings, linked))
        compiled = [each for each, files in zip(own, kernels, strict=True) if not files[0].endswith(".py")]
        # The target gets all kernels' include folders: extra ones do no harm, and fewer kernels need a table.
        sources = [file for files in linked for file in files if not file.endswith(".py")]
        include = settings.include_folders(sources, self._index)
        for each in compiled:
            each.pop("include", None)
        shared: dict[str, Toml] = {"include": include} if include else {}
        shared |= _hoist(compiled) if compiled else {}
        if len(compiled) < len(kernels) and "libs" in shared:  # a missing library must not skip a Python file
            libs = shared.pop("libs")
            for each in compiled:
                each["libs"] = libs
        paths, named = [], []
        for files, keys in zip(kernels, own, strict=True):
            if len(files) == 1 and not keys:
                paths.append(files[0])
                continue
            base = stem(files[0])
            named.append(self._names.take("kernels", name if base == "main" else "", base, f"{name}-{base}"))
            self._tables.append(Table("kernels", named[-1], {"source": one_or_list(files), **keys}, rdc=_RDC))
        listed = self._relative(self._shortened(paths), folder) + named
        base_folder = {} if folder == "." else {"dir": folder}
        table = Table("targets", name, {**base_folder, "kernels": listed, **values}, rdc=_RDC)
        self._tables.append(table)
        self._targets.append(_Target(table, folder, include, shared))
        return table

    def _shortened(self, paths: list[str]) -> list[str]:
        """Use a wildcard wherever it matches exactly the same files, so that new files are picked up too."""
        groups: dict[tuple[str, str], list[str]] = defaultdict(list)
        for path in paths:
            groups[folder_of(path), posixpath.splitext(path)[1]].append(path)
        found = []
        for (folder, suffix), group in groups.items():
            names = os.listdir(self._survey.absolute(folder))
            present = [name for name in names if name.endswith(suffix) and name[0] != "."]
            whole = len(present) == len(group) > 1 and not is_glob(folder) and folder != "."
            found += [f"{folder}/*{suffix}"] if whole else group
        return found

    def _add_run_settings(self, table: Table, folder: str, programs: list[list[str]]) -> None:
        """A program runs in an empty folder, so the files that its string literals name become `data`."""
        compiled = [files for files in programs if not files[0].endswith(".py")]
        texts = {text for files in compiled for file in files for text in self._index.outline(file).literals}
        plain = (text for text in texts if re.fullmatch(r"(\./)?(\w[\w.-]*/)*\w[\w.-]*\.\w+", text))
        paths = (text for text in plain if os.path.isfile(self._survey.absolute(f"{folder}/{text}")))
        if data := set(filter(valid_in_manifest, map(posixpath.normpath, paths))):
            table.values["data"] = sorted(data)
            table.comments["data"] = "copied to where the program runs"
        if self._checks_arguments(main := programs[0][0]):
            table.commented_out["args"] = ["..."]
            table.comments["args"] = f"{posixpath.basename(main)} checks its arguments"
            self._need_arguments.append(main)

    def _text(self, skeleton: list[Table]) -> str:
        project = _hoist([target.shared for target in self._targets]) if len(self._targets) > 1 else {}
        # Include folders also move to [project] if all targets that have any have the same.
        including = [target.shared for target in self._targets if "include" in target.shared]
        if len(including) > 1 and all(each["include"] == including[0]["include"] for each in including):
            for shared in including:
                project["include"] = shared.pop("include")
        for table, folder, include, shared in self._targets:
            if "include" in shared:
                shared["include"] = self._relative(include, folder)
            table.values |= shared
        tables = [Table("project", "", project, rdc=_RDC), *self._tables] if project else self._tables
        blocks = [HEAD, *("\n".join(table.lines()) for table in (*tables, *self._extension_tables))]
        if skeleton:
            blocks += [_SKELETON, *("\n".join(f"# {line}" for line in table.lines()) for table in skeleton)]
        return "\n\n".join(blocks) + "\n"

    def _add_notes(self, programs: list[Program], uncalled: list[str], guessed: bool) -> None:
        self.notes += dict.fromkeys(self._linker.notes)
        files = (file for each in programs for group in (each.files, *each.kernels) for file in group)
        if missing := sorted({name for file in files for name in self._index.unit(file).missing_headers}):
            names = short_list(missing)
            self.notes.append(f"did not find {names}; if the build misses one, add its folder to `include`")
        if used := sorted(self._index.build_files.used):
            self.notes.append(f"took only plain, unconditional options from {short_list(used)}, and no arch")
        if self._need_arguments:
            self.notes.append(f"{short_list(self._need_arguments)} may need arguments: fill in `args`")
        if uncalled:
            what = "finish the harness that is commented out in vfunc.toml" if guessed else "write one"
            self.notes.append(f"{short_list(uncalled)} cannot be tested without a harness: {what}")
