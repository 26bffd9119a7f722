"""Keeps plans in the cache, so that an edit to a source imports neither pydantic nor jinja2."""

import contextlib
import json
import os
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, cast

from ...cache.files import Files
from ...cache.store import key_of
from ...errors import ManifestError, UsageError, VfuncError
from ...manifest import MAX_BYTES, NAME, TOO_LARGE, Problem
from ...model.build_paths import generated_path
from ...model.digests import digest_of
from ...model.plan import Plan, Survey
from ...plan import scan
from ...plan.context import Context
from . import surveys
from .state import ProjectState

if TYPE_CHECKING:
    from ...plan.tuned import TunedKernel


Surveyor = Callable[[list[str], str | None], Survey | str]  # see `surveys.survey`


class _RecordedTree:
    """Answers the planner's questions about files. A stored plan is valid while the answers stay the same."""

    def __init__(self, files: Files, texts: dict[str, bytes], surveyor: Surveyor) -> None:
        self._files, self._texts, self._surveyor = files, texts, surveyor
        self.python: str | None = None  # the interpreter that the manifest names
        self.asked: dict[str, tuple[Any, Any]] = {}

    def _read(self, path: str) -> bytes | None:
        return self._texts[path] if path in self._texts else self._files.source(path)

    def answer(self, question: str, path: Any, *more: Any) -> Any:
        files = self._files
        if question == "glob":
            return files.glob(path)
        if question == "is_file":
            return files.is_file(path)
        if question == "is_folder":
            return files.exists(path) and os.path.isdir(files.absolute(path))
        if question == "text":
            data = files.source(path) if files.size(path) <= more[0] else None
            return None if data is None else data.decode("utf-8-sig", "replace")
        if question == "assume":
            return self._texts.update({name: text.encode(errors="replace") for name, text in path.items()})
        if question == "survey":
            return self._surveyor(path, more[0])
        if question == "defines":
            return scan.defines(self._read(path) or b"", more[0])
        if question == "takes_tensors":
            return scan.takes_tensors(self._read(path) or b"", more[0])
        if question == "calls_driver":
            return scan.calls_driver(self._read(path) or b"")
        if question == "includes":
            return more[0] in scan.reach([path], [], self._read)[0]
        # The scan stops at a framework's own headers, so that a copy of CUTLASS is not read whole.
        outside = scan.reach(path, more[0], self._read, tuple(more[1]))[1]
        return [mark for mark in more[1] if any(f"{name}.".startswith(mark) for name in outside)]

    def _ask(self, *question: Any) -> Any:
        if repr(question) not in self.asked:
            self.asked[repr(question)] = question, self.answer(*question)
        return self.asked[repr(question)][1]

    def glob(self, pattern: str) -> list[str]:
        return list(self._ask("glob", pattern))

    def is_file(self, path: str) -> bool:
        return bool(self._ask("is_file", path))

    def is_folder(self, path: str) -> bool:
        return bool(self._ask("is_folder", path))

    def defines(self, path: str, function: str) -> bool:
        return bool(self._ask("defines", path, function))

    def takes_tensors(self, path: str, function: str) -> bool:
        return bool(self._ask("takes_tensors", path, function))

    def calls_driver(self, path: str) -> bool:
        return bool(self._ask("calls_driver", path))

    def text(self, path: str, limit: int) -> str | None:
        return cast(str | None, self._ask("text", path, limit))

    def assume(self, texts: dict[str, str]) -> None:
        self._ask("assume", texts)

    def survey(self, paths: list[str]) -> Survey | str:
        return cast(Survey | str, self._ask("survey", paths, self.python))

    def includes(self, path: str, other: str) -> bool:
        return bool(self._ask("includes", path, other))

    def uses(self, paths: list[str], folders: list[str], marks: list[str]) -> list[str]:
        sources = [path for path in paths if not path.endswith((".c", ".cubin", ".ptx", ".o", ".a"))]
        return list(self._ask("uses", sources, folders, marks)) if sources else []


def _manifest_text(files: Files, label: str) -> bytes:
    if files.size(NAME) > MAX_BYTES:
        raise ManifestError(TOO_LARGE, file=label)
    try:
        return files.read(NAME) if files.exists(NAME) else b""
    except OSError as error:
        raise VfuncError(f"{label} cannot be read: {error.strerror}") from None


def tree_of(project: ProjectState, context: Context) -> _RecordedTree:
    texts = {generated_path(name, t): t.encode(errors="replace") for name, t in context.sources.items()}
    return _RecordedTree(project.files, texts, partial(surveys.survey, project))


def load(project: ProjectState, context: Context) -> Plan:
    store, label = project.store, project.label(NAME)
    text = _manifest_text(project.files, label)
    key, tree = key_of(["plan", digest_of(text), context, project.vfunc_digest]), tree_of(project, context)
    for entry in store.entries(key):
        current = all(tree.answer(*question) == answer for question, answer in entry["reads"])
        if current and (stored := store.get(entry["plan"])):
            return _decoded(stored)

    from ...manifest.load import Document
    from ...plan.planner import plan

    document = Document(text, label)
    try:
        tree.python = (manifest := document.manifest()).python.interpreter
        encoded = json.dumps(plan(manifest, context, tree), separators=(",", ":")).encode()
    except Problem as problem:
        named = context.overrides.named
        if named and named.files and problem.place[:1] in (("kernels",), ("harnesses",), ("targets",)):
            raise UsageError(problem.message, problem.help) from None
        raise document.error(problem) from None
    store.record(key, {"reads": list(tree.asked.values()), "plan": store.put(encoded)})
    return _decoded(encoded)


@contextlib.contextmanager
def tuned_kernel(project: ProjectState, context: Context, target: str, name: str) -> "Iterator[TunedKernel]":
    """A kernel's space. Its conditions are evaluated as it is used, so mistakes are located until the end."""
    from ...manifest.load import Document
    from ...plan import planner

    label = project.label(NAME)
    document = Document(_manifest_text(project.files, label), label)
    try:
        yield planner.tuned_kernel(document.manifest(), context, tree_of(project, context), target, name)
    except Problem as problem:
        raise document.error(problem) from None


def _decoded(data: bytes) -> Plan:
    plan: Plan = json.loads(data)
    return plan
