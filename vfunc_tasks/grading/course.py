"""The teacher's project: its rubric and hidden cases, and which files students may replace or see."""

import os
import posixpath
from collections.abc import Iterable
from functools import cached_property
from typing import get_args

from ..engine.project.machine import DescribedMachine
from ..engine.project.planning import plan_for
from ..engine.project.selection import require_targets
from ..engine.project.state import ProjectState
from ..errors import UsageError, VfuncError, suggest
from ..manifest import NAME, Problem
from ..manifest.load import Document
from ..model.commands import BUILD
from ..model.events import Emit, Notice
from ..model.plan import CaseSet, RubricPart, Target
from ..model.request import GradingOptions, HiddenCase, Request, Selection
from ..plan import rubric, scan, sweeps
from ..plan.sources import HEADERS
from ..system.scratch import Scratch


class Course:
    def __init__(self, request: Request, hidden: str | None, scratch: Scratch, emit: Emit) -> None:
        """The request's targets narrow the rubric. The steps' requests are made from `self.request`."""
        self.hidden_file = hidden
        # Plan without looking for a tool or a GPU, since the work may be a remote's.
        outline = request._replace(command=BUILD, fresh=False, grading=GradingOptions({}))
        self.project, selected = ProjectState(outline, scratch, emit), request.selection.targets
        plan = plan_for(self.project, DescribedMachine())
        require_targets(plan, selected)
        self.options = GradingOptions(_hidden_cases(hidden, plan["targets"], emit) if hidden else {})
        if hidden:
            plan = plan_for(self.project, DescribedMachine(), outline._replace(grading=self.options))
        self.request = request._replace(grading=self.options, selection=Selection())
        self.root, self.targets = self.project.root, plan["targets"]
        self.title = plan["name"] or os.path.basename(self.root)
        self._rubric = plan["grading"]
        self.scored, self.patterns = self._rubric["scored"], self._rubric["submit"]
        self.items = [item for item in self._rubric["items"] if not selected or item["target"] in selected]
        self.project.save()
        if not self.items:
            raise UsageError("there is nothing to grade: no item of the rubric is for the selected targets")
        self._warn_of_unused_cases(emit)

    def _warn_of_unused_cases(self, emit: Emit) -> None:
        used = {(i["target"], index) for i in self._rubric["items"] for index in (*i["cases"], *i["checks"])}
        for name, target in self.targets.items():
            for index, case in enumerate(target["cases"]):
                if "hidden" in case and (name, index) not in used:
                    message = f"no item counts the hidden case `{case['label']}` of `{name}`"
                    emit(Notice("warning", message))

    @property
    def folders(self) -> set[str]:
        """The project's folders that are searched for headers."""
        return {folder for part in self._rubric["parts"] for folder in part["folders"] if folder[0] != "/"}

    def _reach(self, paths: Iterable[str], folders: list[str]) -> set[str]:
        """These files, and the project's files that they include or import at any depth."""
        files = self.project.files

        def read(path: str) -> bytes | None:
            return None if path.startswith("/") else files.source(path)

        found = scan.reach(map(posixpath.normpath, paths), [*folders, "."], read, every=True)[0]
        return {path for path in found if not path.startswith("/")}

    def _reach_of(self, parts: Iterable[RubricPart]) -> set[str]:
        return {path for p in parts for path in self._reach([*p["files"], *p["front"]], p["folders"])}

    def has_own_driver(self, target: str) -> bool:
        """Whether the target's driver includes nothing that students write, so that they cannot break it."""
        drivers = [part for part in self._rubric["parts"] if part["target"] == target and not part["kernel"]]
        submitted = {
            path for pattern in self.patterns for path in self.project.files.glob(pattern)
        } - self.fixed
        return bool(drivers and self.patterns) and not self._reach_of(drivers) & submitted

    @cached_property
    def _reference_files(self) -> set[str]:
        """The Python files of the references, checks and generators, and what they import."""
        return self._reach((file for t in self.targets.values() for file in rubric.functions(t)), [])

    @cached_property
    def fixed(self) -> set[str]:
        """The files that are never taken from a submission. The references' files run unconfined."""
        return {*self._rubric["fixed"], *self._reference_files}

    @cached_property
    def starters(self) -> list[str]:
        """The teacher's files that a submission replaces."""
        if not self.patterns:
            raise VfuncError(
                f"{NAME} does not say which files to take from a submission",
                'add `submit = ["kernel.cu"]` under [grading]',
            )
        for path in self.fixed.intersection(self.patterns):
            raise VfuncError(f"`{path}` is in `submit`, but a reference imports it", "take it out of one")
        found = (path for pattern in self.patterns for path in self.project.files.glob(pattern))
        return [path for path in dict.fromkeys(found) if path not in self.fixed]

    @cached_property
    def left_out(self) -> set[str]:
        """The starters that only other targets than the selected ones are built from."""
        parts, graded = self._rubric["parts"], {item["target"] for item in self.items}
        others = self._reach_of(part for part in parts if part["target"] not in graded)
        return others.intersection(self.starters) - self._reach_of(p for p in parts if p["target"] in graded)

    @cached_property
    def shown(self) -> list[str]:
        """The teacher's files that a submission may see: what the starters include, and headers near them."""
        files, parts = self.project.files, self._rubric["parts"]
        students = [part for part in parts if part["own"]]
        reached = self._reach_of(students)
        patterns = {f"{posixpath.dirname(path) or '.'}/*" for path in reached}
        searched = {folder for part in students for folder in part["folders"] if not folder.startswith("/")}
        patterns |= {"./*" if folder == "." else f"{folder}/**" for folder in searched}
        near = {posixpath.normpath(path) for pattern in patterns for path in files.glob(pattern)}
        teachers = [part for part in parts if not part["own"]]
        sources = {path for part in teachers for path in part["files"]}
        library = tuple(f"{folder}/" for folder in searched)
        private = {p for p in self._reach_of(t for t in teachers if t["kernel"]) if not p.startswith(library)}
        offered = {
            path
            for path in near - sources - private
            if path.endswith((*HEADERS, ".inc")) and "solution" not in path.lower()
        }
        return sorted((reached | offered) - self._reference_files - set(self.starters))

    @cached_property
    def included(self) -> set[str]:
        """The names of the headers that the teacher's code includes. A submitted file must not shadow one."""
        paths = self._reach_of(part for part in self._rubric["parts"] if not part["own"])
        files, teachers = self.project.files, paths - set(self.starters)
        named = (scan.mentions(path, files.read(path)) for path in teachers if files.digest(path))
        return {posixpath.basename(name) for names in named for name in names}

    @cached_property
    def inputs(self) -> set[str]:
        """The files that a grade is known to depend on."""
        data = [path for target in self.targets.values() for path in target["data"]]
        jobs = (job for target in self.targets.values() for k in target["kernels"] for job in k["jobs"])
        data += [path for job in jobs if "program" in job for path in job["program"]["data"].values()]
        return {*self.fixed, *self.shown, *self._reach_of(self._rubric["parts"]), *data}


def _hidden_cases(path: str, targets: dict[str, Target], emit: Emit) -> dict[str, list[HiddenCase]]:
    """Read the file of `--hidden`. Returns its cases by target."""
    try:
        with open(path, "rb") as file:
            document = Document(file.read(), os.path.relpath(path))
    except OSError as error:
        raise UsageError(f"the hidden cases in {path} cannot be read: {error.strerror}") from None
    hidden, unused = document.hidden()
    if unused:
        message = f"only cases are taken from {document.label}, and not {', '.join(unused)}"
        emit(Notice("warning", message))
    found: dict[str, list[HiddenCase]] = {}
    try:
        for name, lists in hidden.targets.items():
            if name not in targets:
                raise Problem(("targets", name), f"unknown target `{name}`", suggest(name, targets), True)
            usual = set.intersection(*(set(case["values"]) for case in targets[name]["cases"]))
            for key in get_args(CaseSet):
                for case in sweeps.cases(getattr(lists, key), ("targets", name, key)):
                    for lacking in sorted(usual - case.values.keys()):
                        raise Problem(case.place, f"this case has no `{lacking}`, which the others have")
                    found.setdefault(name, []).append(HiddenCase(key, case.label, case.name, case.values))
        if not found:
            raise Problem((), "it has no cases", "write `test = [{ n = 7 }]` under [targets.NAME]")
    except Problem as problem:
        raise document.error(problem) from None
    return found
