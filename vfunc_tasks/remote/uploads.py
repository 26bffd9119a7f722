"""Which of a project's files a remote step needs, and whether they may leave this machine.

The scan ignores `#if`, so it errs towards too many. A worker sees nothing else of the project.
"""

import functools
import os
import re
from collections.abc import Iterable
from typing import NamedTuple

from ..cache.files import Files
from ..cache.reads import inspect_sources
from ..engine.actions import CaseRun, KernelCase
from ..engine.project.deps import LOCK
from ..errors import VfuncError
from ..model.plan import Artifact, Plan, function_files
from ..model.step import Step, library_folders, search_folders, words_of
from ..plan import scan

MAX_FILES, MAX_BYTES = 10_000, 1 << 30
PRIVATE = re.compile(r"^build/|(?:^|/)(?:\.git|\.ssh|\.venv)/|(?:^|/)\.(?:env|netrc)(?:\.[^/]*)?$")
_HEADER = rb"\.(?:cuh?|h[hpx]*|in[cl])"
_HINTS = [
    re.compile(rb'(?:__has_include\w*\s*\(|\#[ \t]*embed|\.incbin)\s*\\?["<]([^">\\\n]+)'),
    re.compile(rb'define[ \t]+\w+[ \t]+["<]([^">\n]+%s)[">]' % _HEADER),  # the macro may be included later
    re.compile(rb"include[ \t]+\w+\([ \t]*([\w./+-]+%s)\b" % _HEADER),  # as in `#include QUOTED(tile.h)`
]


@functools.lru_cache(maxsize=4096)
def _hints(text: bytes) -> list[bytes]:
    """The files that a source names other than by a plain `#include`."""
    return [name for pattern in _HINTS for name in pattern.findall(text)]


class Sent(NamedTuple):
    path: str  # on this machine
    digest: str
    executable: bool


class Uploads:
    def __init__(self, files: Files, plan: Plan) -> None:
        self._files, self._plan = files, plan
        self._of_step: dict[str, list[str]] = {}
        self._generated: dict[str, str] = {}

    def _read(self, path: str) -> bytes | None:
        """An absolute path means the worker's own file."""
        if path in self._generated:
            return self._generated[path].encode(errors="replace")
        return None if path.startswith("/") else self._files.source(path)

    def _with_hints(self, path: str) -> bytes | None:
        if (text := self._read(path)) and not path.endswith(".py"):
            return b"".join(b'#include "%s"\n' % name for name in _hints(text)) + text
        return text

    def _reach(self, paths: Iterable[str], folders: list[str]) -> list[str]:
        found = scan.reach(map(os.path.normpath, paths), folders, self._with_hints, every=True)[0]
        return [path for path in found if path not in self._generated]

    def steps(self, artifact: Artifact) -> list[Step]:
        """Every planned step that building the artifact may run."""
        found: dict[str, Step] = {}
        pending = [*artifact["nvcc_checks"], *artifact["steps"], *artifact["listings"].values()]
        for name in pending:
            if name in self._plan["steps"] and name not in found:
                found[name] = step = Step(*self._plan["steps"][name])
                pending += [*step.inputs.values(), *step.nvcc_checks]
        return list(found.values())

    def _step(self, step: Step) -> list[str]:
        if step.name not in self._of_step:
            self._generated |= step.generated
            folders = [*search_folders([step.argv], ("-I", "-isystem", "-iquote")), "."]
            # Option files, linker scripts, a framework's own compiler, a header that a define names.
            words = (word for word in words_of(step.argv) if "." in word or "/" in word)
            named = [f"{folder}/{word}" for word in words for folder in folders]
            named = [
                path
                for path in map(os.path.normpath, named)
                if "//" not in path and self._read(path) is not None
            ]
            libraries = [
                p for f in library_folders(step.argv) if f[0] != "/" for p in self._files.glob(f"{f}/lib*")
            ]
            sources = self._reach([*step.sources, *step.generated, *named], folders)
            self._of_step[step.name] = [*sources, *self._probed(sources, folders), *libraries]
        return self._of_step[step.name]

    def _probed(self, sources: list[str], folders: list[str]) -> list[str]:
        """What `__has_include(MACRO)` may find. The macro may be defined in any of the sources."""
        texts = [self._read(path) or b"" for path in sources]
        if not any(b"__has_include" in text for text in texts):
            return []
        places = {*folders, *map(os.path.dirname, sources)}
        paths = (os.path.join(place, name) for name in set(inspect_sources(texts)[1]) for place in places)
        return self._reach([path for path in paths if self._read(path) is not None], folders)

    def of_artifact(self, artifact: Artifact) -> list[str]:
        own = []
        if artifact["kind"] == "python" or artifact["kind"] == "script":
            folders = [folder for folder in artifact["module_folders"] if "${" not in folder]
            self._generated |= artifact["generated"]
            own = self._reach([artifact["file"]], [".", *folders])
        elif artifact["kind"] == "module" and "file" in artifact:
            own = [artifact["file"]]
        lock = [LOCK] if artifact["deps"] and self._files.is_file(LOCK) else []
        return [*own, *lock, *(path for step in self.steps(artifact) for path in self._step(step))]

    def of_case(self, run: CaseRun, kernel: KernelCase) -> list[str]:
        """The files that running a kernel needs besides its own: the harness's modules, and `data`."""
        if not run.command.tool:
            return []
        if harness := run.case["harness"]:
            return [*self._reach(function_files(harness), ["."]), *run.target["data"]]
        return list(kernel.job["program"]["data"].values())

    def lay_out(self, paths: Iterable[str], top: str, allow_outside: bool) -> tuple[dict[str, Sent], str]:
        """The files by their paths in the Call's input, and the root there, deep enough for every `../`."""
        paths, files = sorted(set(paths)), self._files
        self._check(paths, allow_outside)
        depth = max((path.split("/").count("..") for path in paths), default=0)
        root, sent = "/".join([top, *["_"] * depth]), {}
        for path in paths:
            here = files.absolute(path)
            sent[os.path.normpath(f"{root}/{path}")] = Sent(
                here, str(files.digest(path)), os.access(here, os.X_OK)
            )
        return sent, root

    def digests(self, paths: Iterable[str]) -> dict[str, str | None]:
        paths = sorted(set(paths))
        self._check_size(paths)  # before reading them all
        return {path: self._files.digest(path) for path in paths}

    def _check_size(self, paths: list[str]) -> None:
        found = (self._files.seen[self._files.absolute(path)] for path in paths if self._files.exists(path))
        total = sum(signature[2] for signature in found if signature)
        if len(paths) > MAX_FILES or total > MAX_BYTES:
            limit = f"{MAX_FILES:,} files and {MAX_BYTES >> 30} GiB"
            raise VfuncError(
                f"the steps need {len(paths):,} files of {total >> 20:,} MiB; the limit is {limit}"
            )

    def _check(self, paths: Iterable[str], allow_outside: bool) -> None:
        """Raise if one of the files must not be sent."""
        files, paths = self._files, list(paths)
        self._check_size(paths)
        # A file that the command line names may include the files beside it.
        named = tuple(f"{os.path.dirname(file)}/" for file in self._plan["files"] if file.startswith("../"))
        for path in paths:
            if path.startswith("/") or "\\" in path:
                raise VfuncError(
                    f"{path} cannot be sent to a remote", "give its path relative to the project"
                )
            if path.encode(errors="replace").decode() != path:
                raise VfuncError(f"{path!a} cannot be sent to a remote: its name is not UTF-8")
            if PRIVATE.search(path):
                raise VfuncError(f"a step needs {path}, and such files are never sent to a remote")
            if path.startswith("../") and not (allow_outside or path.startswith(named)):
                raise VfuncError(
                    f"a step needs {path}, which is outside the project", "--allow-outside sends it"
                )
            parts = path.split("/")
            for end in range(parts.count(".."), len(parts)):
                if os.path.islink(files.absolute(link := "/".join(parts[: end + 1]))):
                    raise VfuncError(f"{link} is a link, and links are not sent to a remote", "use a copy")
            if not files.is_file(path):
                raise VfuncError(f"{path} is not a regular file, so it is not sent to a remote")
