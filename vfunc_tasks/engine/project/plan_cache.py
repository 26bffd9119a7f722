"""Keeps plans in the cache, so that an edit to a source imports neither pydantic nor jinja2."""

import contextlib
import json
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from ...cache.files import Files
from ...cache.store import Store, key_of
from ...errors import ManifestError, UsageError, VfuncError
from ...manifest import MAX_BYTES, NAME, TOO_LARGE, Problem
from ...model.build_paths import generated_path
from ...model.digests import digest_of
from ...model.plan import Plan
from ...plan import scan
from ...plan.context import Context, Tree

if TYPE_CHECKING:
    from ...plan.tuned import TunedKernel


class _RecordedTree:
    """Answers the planner's questions about files. A stored plan is valid while the answers stay the same."""

    def __init__(self, files: Files, texts: dict[str, bytes]) -> None:
        self._files, self._texts = files, texts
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
        if question == "defines":
            return scan.defines(self._read(path) or b"", more[0])
        if question == "takes_tensors":
            return scan.takes_tensors(self._read(path) or b"", more[0])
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

    def includes(self, path: str, other: str) -> bool:
        return bool(self._ask("includes", path, other))

    def uses(self, paths: list[str], folders: list[str], marks: list[str]) -> list[str]:
        sources = [path for path in paths if not path.endswith((".c", ".cubin", ".ptx", ".o", ".a"))]
        return list(self._ask("uses", sources, folders, marks)) if sources else []


def tree_of(files: Files) -> Tree:
    return _RecordedTree(files, {})


def _manifest_text(files: Files, label: str) -> bytes:
    if files.size(NAME) > MAX_BYTES:
        raise ManifestError(TOO_LARGE, file=label)
    try:
        return files.read(NAME) if files.exists(NAME) else b""
    except OSError as error:
        raise VfuncError(f"{label} cannot be read: {error.strerror}") from None


def _tree(files: Files, context: Context) -> _RecordedTree:
    texts = context.sources.items()
    return _RecordedTree(files, {generated_path(name, t): t.encode(errors="replace") for name, t in texts})


def load(files: Files, store: Store, context: Context, vfunc_digest: str, label: str) -> Plan:
    """`label` is the manifest's path in messages."""
    text = _manifest_text(files, label)
    key, tree = key_of(["plan", digest_of(text), context, vfunc_digest]), _tree(files, context)
    for entry in store.entries(key):
        current = all(tree.answer(*question) == answer for question, answer in entry["reads"])
        if current and (stored := store.get(entry["plan"])):
            return _decoded(stored)

    from ...manifest.load import Document
    from ...plan.planner import plan

    document = Document(text, label)
    try:
        encoded = json.dumps(plan(document.manifest(), context, tree), separators=(",", ":")).encode()
    except Problem as problem:
        named = context.overrides.named
        if named and named.files and problem.place[:1] in (("kernels",), ("harnesses",), ("targets",)):
            raise UsageError(problem.message, problem.help) from None
        raise document.error(problem) from None
    store.record(key, {"reads": list(tree.asked.values()), "plan": store.put(encoded)})
    return _decoded(encoded)


@contextlib.contextmanager
def tuned_kernel(
    files: Files, context: Context, label: str, target: str, name: str
) -> "Iterator[TunedKernel]":
    """A kernel's space. Its conditions are evaluated as it is used, so mistakes are located until the end."""
    from ...manifest.load import Document
    from ...plan import planner

    document = Document(_manifest_text(files, label), label)
    try:
        yield planner.tuned_kernel(document.manifest(), context, _tree(files, context), target, name)
    except Problem as problem:
        raise document.error(problem) from None


def _decoded(data: bytes) -> Plan:
    plan: Plan = json.loads(data)
    return plan
