"""Finds a target's kernels and their files."""

import posixpath
import re
from collections import Counter
from collections.abc import Set
from typing import NamedTuple

from ..cache.files import is_glob
from ..errors import UsageError, suggest
from ..manifest import Place, Problem
from ..manifest.fields import check_path
from ..manifest.model import Harness, Kernel, Manifest, Target
from ..model.build_paths import generated_path, name_of_text
from . import scan
from .context import Context, Tree
from .problems import reported_at, suggest_file
from .settings import join

COMPILED = (".cu", ".cpp", ".cc", ".cxx", ".c")
HEADERS = (".cuh", ".h", ".hpp", ".hh", ".hxx", ".inl")
MODULES = (".ptx", ".cubin")
ARCHIVES = (".o", ".a")
_KNOWN = (*COMPILED, *HEADERS, *MODULES, *ARCHIVES, ".py")
_LARGEST_DRAFT = 1 << 20  # bytes; a larger one is not searched for its entry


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
    takes_texts, named = not context.source_targets or name in context.source_targets, context.overrides.named
    texts = {generated_path(key, text): key for key, text in context.sources.items() if takes_texts}
    draft_files = set(named.files) if named and name in context.source_targets else set()
    found, place = _listed(name, target, manifest, texts.keys(), tree), ("targets", name, "kernels")
    if not (texts or draft_files):
        return found
    own = {key: each for key, each in found.items() if not draft_files.intersection(each.files)}
    drafts = {key: each for key, each in found.items() if key not in own}
    blank = Kernel.model_construct(source=[])
    for path, key in texts.items():
        drafts[name_of_text(key)] = FoundKernel(blank, place, [path], {path: context.sources[key]})
    models = _Models(name, own, _default_entry(target, manifest), context.overrides.like, tree)
    return found | {key: models.settle(key, draft) for key, draft in drafts.items()}


def _listed(
    name: str, target: Target, manifest: Manifest, texts: Set[str], tree: Tree
) -> dict[str, FoundKernel]:
    """`texts` are paths that stand for texts, and so need not exist."""
    place, blank = ("targets", name, "kernels"), Kernel.model_construct(source=[])
    listed: dict[str, FoundKernel] = {}  # by the name of a `[kernels]` table, or by file
    for index, entry in enumerate(target.kernels):
        if entry in manifest.kernels and texts & {*manifest.kernels[entry].source}:  # it is run alone
            listed[entry] = FoundKernel(manifest.kernels[entry], ("kernels", entry), [*texts], {})
        elif entry in manifest.kernels:
            listed[entry] = declared(entry, manifest, tree)
        elif entry in texts:  # it solves a problem, and is added below
            continue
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
    return {names.get(key, key): kernel for key, kernel in listed.items()}


def _default_entry(target: Target, manifest: Manifest) -> str:
    harness = manifest.harnesses.get(target.harness or "")
    return (harness and harness.entry) or target.harness or ""


def _is_python(kernel: FoundKernel) -> bool:
    return kernel.files[0].endswith(".py")


def _function(entry: str) -> str:
    """Without its namespace and its template arguments."""
    return entry.partition("<")[0].rpartition("::")[2].strip()


def _is_global(code: bytes, entry: str) -> bool:
    return bool(re.search(rb"\b__global__\b[^;{}]*\b%s\s*\(" % re.escape(_function(entry).encode()), code))


class _Models:
    """A target's own kernels, from which a draft takes its settings. A draft is a named file or a text."""

    def __init__(
        self, target: str, kernels: dict[str, FoundKernel], default_entry: str, like: str | None, tree: Tree
    ) -> None:
        if like is not None and like not in kernels:
            raise UsageError(f"target `{target}` has no kernel `{like}` to be like", suggest(like, kernels))
        self._kernels, self._default_entry, self._like, self._tree = kernels, default_entry, like, tree

    def settle(self, name: str, draft: FoundKernel) -> FoundKernel:
        """The draft with its model's settings. It also finds the headers beside that kernel."""
        if not (model := self._model(name, draft)):
            return draft
        folder = posixpath.dirname(model.files[0]) or "."
        folders = [] if model.files[0].startswith("build/.gen/") else [folder]
        table = model.table.model_copy(update={"include": [*model.table.include, *folders]})
        return draft._replace(table=table, place=model.place)

    def _model(self, name: str, draft: FoundKernel) -> FoundKernel | None:
        """The kernel that was asked for; else the one that the draft replaces; else the one that fits it."""
        model = self._kernels.get(name if self._like is None else self._like)
        if model and _is_python(model) == _is_python(draft):
            return model
        if self._like is not None:
            raise UsageError(f"`{name}` cannot be like `{self._like}`: only one of them is in Python")
        return None if _is_python(draft) else self._launched_alike(draft)

    def _launched_alike(self, draft: FoundKernel) -> FoundKernel | None:
        """For a draft without a launcher: a kernel that vfunc launches by the same entry, if all such agree.

        Its tolerances stay its own, since nobody has asked for the draft to be judged by them.
        """
        if not (launched := [each for each in self._kernels.values() if each.table.grid]):
            return None
        file = draft.files[0]
        text = draft.generated.get(file) or self._tree.text(file, _LARGEST_DRAFT) or ""
        code, default = scan.without_comments(text.encode(errors="replace")), self._default_entry
        if scan.defines(code, _function(default)) and not _is_global(code, default):
            return None
        fitting = [each for each in launched if _is_global(code, each.table.entry or default)]
        tables = [
            each.table.model_copy(update={"source": [], "rtol": None, "atol": None}) for each in fitting
        ]
        if not tables or any(dict(table) != dict(tables[0]) for table in tables):
            return None
        return fitting[0]._replace(table=tables[0])
