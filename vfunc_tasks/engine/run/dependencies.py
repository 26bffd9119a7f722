"""Turns what a run read into a record for the cache, or into the reason why there can be none."""

import os
import sys
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ...cache.observations import Observation, Question, decode
from ...cache.reads import ReadSet
from ..actions import CaseRun, KernelCase
from ..builds.steps import Builds
from . import named_paths, shared_libraries
from .candidates import is_library
from .runner_pool import RunnerPool

_FILES = ("contents", "resident")  # the kinds of observation that mean a file was read
_SYSTEM_LIBRARIES = ("/usr/lib", "/usr/lib64", "/lib", "/lib64", sys.prefix)


class Dependencies(NamedTuple):
    reads: ReadSet | None
    untracked: str = ""  # why there is no record
    outside: str = ""  # one of the paths outside the project, which only this machine can check
    looked_at: Sequence[Question] = ()


def files_in(read: Sequence[str]) -> list[str]:
    return [each.subject for each in map(decode, read) if each.kind in _FILES]


class Recorder:
    """For one request. A file that has changed since the request began makes a result uncacheable."""

    def __init__(self, builds: Builds, pool: RunnerPool) -> None:
        self._builds, self._pool, self._project = builds, pool, builds.context.project
        self._hashed: frozenset[str] = frozenset()
        self._since = self._project.files.clock()
        self._literals: dict[str, list[str]] = {}  # the absolute paths in each source's string literals
        self.hash_ahead(pool.case_reads["files"] if pool.case_reads else ())

    def hash_ahead(self, paths: Iterable[str]) -> None:
        """Hash files before they are used, so that they can be trusted even if they were saved just now."""
        self._hashed |= self._project.files.hashed(list(paths))

    def snapshots(self, run: CaseRun, kernels: dict[str, KernelCase]) -> dict[str, named_paths.Snapshot]:
        """For each kernel, the state of the paths that it, the reference kernel and the baseline name."""
        companions = [each for each in (run.reference, run.baseline) if each and each.name in kernels]
        shared = [path for each in companions for path in self._named_paths(each)]
        paths = {name: (*self._named_paths(kernel), *shared) for name, kernel in kernels.items()}
        taken = {each: named_paths.Snapshot(each, self._project.root) for each in set(paths.values())}
        return {name: taken[each] for name, each in paths.items()}

    def _named_paths(self, kernel: KernelCase) -> list[str]:
        """The absolute paths in a kernel's arguments, variables, defines and sources, and its libraries."""
        found, steps, options = [], kernel.built["steps"], self._project.request.run
        variables: dict[str, str] = {}
        if spec := kernel.job.get("program"):
            variables = spec["env"] | dict(options.env or {})
            found += named_paths.in_words([*spec["args"], *options.args, *variables.values()])
        # A submission is confined, so vfunc must not open the paths that it names.
        if not steps or self._builds.sandbox:
            return found
        for step in self._builds.closure(steps[:1]):
            found += named_paths.in_source(os.fsencode(" ".join(step.argv)))
        for path in self._builds.sources_read(steps[0]):
            if path not in self._literals:
                binary = is_library(path) or path.endswith((".a", ".o"))
                text = None if binary else self._project.files.source(path)
                self._literals[path] = named_paths.in_source(text or b"")
            found += self._literals[path]
        if self._builds.step(steps[0]).kind == "link":
            folders = variables.get("LD_LIBRARY_PATH", os.environ.get("LD_LIBRARY_PATH", ""))
            found += shared_libraries.searched(self._builds.output(steps[0]), folders, self._is_system)
        return found

    def _is_system(self, path: str) -> bool:
        """Whether a library belongs to the system, the toolkit, Python's packages or a dep."""
        cuda, project = self._builds.context.tools.cuda, self._project
        roots = (*_SYSTEM_LIBRARIES, *(cuda["roots"] if cuda else ()), f"{project.store.root}/deps")
        inside = path.startswith(tuple(f"{os.path.realpath(root)}/" for root in roots))
        return inside and not path.startswith(f"{project.root}/")

    def record(self, read: Sequence[str], named: Sequence[Observation] = ()) -> Dependencies:
        """`read` are the encoded observations of the project's Python, and `named` come from a snapshot."""
        project = self._project
        self.hash_ahead(each.subject for each in named if each.kind == "contents")
        observed = [
            each._replace(subject=self._relative(each.subject)) for each in (*map(decode, read), *named)
        ]
        self._note_loaded(observed)
        untracked = [each.subject for each in observed if each.kind == "untracked"]
        paths = [each.subject for each in observed if each.kind in _FILES]
        changed = [
            path for path in paths if not project.files.unchanged_since(path, self._since, self._hashed)
        ]
        questions: list[Question] = []
        for kind, subject, answer in observed:
            if kind not in (*_FILES, "untracked"):
                questions.append((kind, subject))
                if project.reads.answer(kind, subject) != answer:
                    changed.append(subject)
        looked_at = [(each.kind, each.subject) for each in observed if each.kind != "untracked"]
        if untracked or changed:
            why = untracked[0] if untracked else f"{changed[0]} changed while it was being read"
            return Dependencies(None, why, looked_at=looked_at)
        outside = next(filter(self._is_outside, observed), None)
        # In a copy of the project elsewhere, `../` and absolute paths lead to other files than they do here.
        tied_to_root = outside or named or any(map(self._names_root, paths))
        reads = project.reads.record(paths, root=project.root if tied_to_root else "", questions=questions)
        return Dependencies(reads, outside=outside.subject if outside else "", looked_at=looked_at)

    def _note_loaded(self, observed: list[Observation]) -> None:
        """Tell the pool what its processes now hold and cannot load again."""
        self._pool.has_user_library |= any(
            is_library(each.subject) for each in observed if each.kind in _FILES
        )
        modules = self._project.reads.record(
            [each.subject for each in observed if each.kind == "resident"],
            questions=[(each.kind, each.subject) for each in observed if each.kind == "module"],
        )
        if modules not in self._pool.module_reads:
            self._pool.module_reads.append(modules)

    def in_project(self, paths: Iterable[str]) -> list[str]:
        """Those that are in it, relative to its root."""
        return sorted(path for path in map(self._relative, paths) if not os.path.isabs(path))

    def _relative(self, path: str) -> str:
        return "." if path == self._project.root else path.removeprefix(f"{self._project.root}/")

    def _is_outside(self, observed: Observation) -> bool:
        """Deps do not count, since they are pinned. Nor does a search for a module: its file does."""
        pinned = observed.subject.startswith(f"{self._project.store.root}/deps/")
        return os.path.isabs(observed.subject) and observed.kind != "module" and not pinned

    def _names_root(self, path: str) -> bool:
        text = self._project.files.source(path) if path.endswith(".py") else None
        return os.fsencode(self._project.root) in (text or b"")
