"""Records which files a step read, and checks later whether they have changed.

A compiler lists the headers that it opened, but not the places where it looked and found nothing. So a read
set also holds the folders that were searched, and every file in them that has the name of one of those
headers. Such a file could shadow the header, so a new one counts as a change.
"""

import functools
import json
import os
import re
from collections.abc import Iterable, Iterator
from typing import NotRequired, TypedDict, cast

from . import observations
from .files import Files
from .observations import Kind, Observation, Question
from .store import Store, canonical

_Names = dict[str, set[str]]  # include names, by their first component

# These make an object depend on the clock, or on files that no depfile lists.
# A pattern that starts with a literal is much faster to search for.
_UNCACHEABLE = [
    re.compile(rb"__(?<!\w__)(?:TIME|DATE|TIMESTAMP)__\b"),
    re.compile(rb"\.incbin\b"),
    re.compile(rb"\n[ \t]*#[ \t]*embed\b"),
]
_PROBE = re.compile(rb"__has_include(?:_next)?\s*\(\s*[\"<]([^\">\n]+)")
_COMPUTED_PROBE = re.compile(rb"__has_include(?<!define __has_include)(?:_next)?\s*\(\s*\w")
_HEADER_LIKE = re.compile(rb"(?<=[\"<])[\w./+-]+(?=\\*[\">])|(?<![\w./+-])[\w./+-]+\.(?:cuh|h\w*|in[cl])\b")


class ReadSet(TypedDict):
    files: dict[str, str | None]  # digests of the project's files; None for one that is absent
    system: str  # the blob that holds the digests of all other files
    folders: list[str]  # where headers or libraries were searched for
    probes: list[str]  # names that were looked for, as by `__has_include`
    shadows: list[str]  # files in `folders` with the name of a probe, or of a file that was read
    root: str  # the project's location, if the output depends on it
    observed: NotRequired[list[list[str]]]  # the fields of each `Observation`


def parse_depfile(text: str) -> list[str]:
    """The prerequisites of the first rule of a make-style depfile."""
    listed = text.replace("\\\n", " ").split("\n", 1)[0].partition(": ")[2]
    words = listed.replace("\\ ", "\0").replace("\\#", "#").split()
    return [word.replace("\0", " ").removeprefix("./") for word in words]


def absent_in_depfile(text: str) -> list[str]:
    """The files that the emulator's compiler looked for and did not find."""
    return parse_depfile("absent: " + text.partition("\nabsent: ")[2])


def inspect_sources(texts: list[bytes]) -> tuple[str, list[str]]:
    """The construct that makes these sources uncacheable, if any, and the headers that they probe for."""
    found = (pattern.search(b"\n" + text) for text in texts for pattern in _UNCACHEABLE)
    uncacheable = next(filter(None, found), None)
    # The macro in `__has_include(MACRO)` may expand to any header name that the sources spell.
    patterns = [_PROBE, _HEADER_LIKE] if any(map(_COMPUTED_PROBE.search, texts)) else [_PROBE]
    names = [name for pattern in patterns for text in texts for name in pattern.findall(text)]
    construct = uncacheable[0].decode().strip() if uncacheable else ""
    return construct, [name.decode(errors="replace") for name in names]


def rival_libraries(paths: Iterable[str]) -> list[str]:
    """For each library that a linker read, the other file that the same `-l` option would accept."""
    rivals = {".a": ".so", ".so": ".a"}
    names = (os.path.splitext(os.path.basename(path)) for path in paths)
    return [stem + rivals[suffix] for stem, suffix in names if stem.startswith("lib") and suffix in rivals]


def looked_at(record: ReadSet) -> list[Question]:
    """The project's files in a read set, and its observations."""
    observed = [(cast(Kind, kind), subject) for kind, subject, _ in record.get("observed", ())]
    return [*(("contents", path) for path in record["files"]), *observed]


def _names(paths: Iterable[str]) -> _Names:
    """Every name by which these files may have been included."""
    names: _Names = {}
    for path in paths:
        parts = [part for part in path.split("/") if part]
        for start, first in enumerate(parts):
            names.setdefault(first, set()).add("/".join(parts[start:]))
    return names


@functools.lru_cache(maxsize=8)
def _parse_system_blob(blob: bytes) -> tuple[dict[str, str | None], _Names]:
    """Cached, because `--watch` and the grading of a class parse the same few blobs in every run."""
    digests = json.loads(blob)
    return digests, _names(digests)


class Reads:
    """System headers are the same for most steps, so they are stored as one blob and checked once."""

    def __init__(self, files: Files, store: Store) -> None:
        self._files, self._store = files, store
        self._system: dict[str, tuple[list[str], _Names]] = {}
        self._system_shadows: dict[tuple[str, str], list[str]] = {}
        self.asked: dict[Question, str] = {}  # this run's answers to observations
        self.untracked = False  # some result of this run depends on more than its read set holds

    def record(
        self,
        paths: Iterable[str],
        folders: Iterable[str] = (),
        probes: Iterable[str] = (),
        root: str = "",
        questions: Iterable[Question] = (),
    ) -> ReadSet:
        """Give `root` if the output is valid only there. `questions` are the observations to answer."""
        digests = {path: self._files.digest(path) for path in paths}
        system = {path: digests.pop(path) for path in list(digests) if path.startswith("/")}
        record: ReadSet = {
            "files": digests,
            "system": self._store.put(canonical(system)),
            "folders": sorted(set(folders)),
            "probes": sorted(set(probes)),
            "root": root,
            "shadows": [],
        }
        record["shadows"] = self._shadows(record)
        if asked := sorted(set(questions)):
            record["observed"] = [[kind, subject, self.answer(kind, subject)] for kind, subject in asked]
        return record

    def answer(self, kind: Kind, subject: str) -> str:
        """Answer an observation, whose path may be relative to the project. `--watch` then watches it."""
        if (kind, subject) not in self.asked:
            files = self._files
            path = files.root if subject == "." else files.absolute(subject)
            where = subject if kind == "variable" else path
            if kind == "type":
                files.exists(where)
            elif kind == "link":
                files.watch_link(where)
            elif kind == "status":
                files.watch(where)
            elif kind == "module" and os.path.isdir(where):
                files.exists(f"{where}/__init__.py")
            self.asked[kind, subject] = observations.answer(kind, where, files.root, files.listing)
        return self.asked[kind, subject]

    def changes(self, record: ReadSet) -> Iterator[str]:
        """Describe each way in which the files now differ from the read set."""
        yield from self._differences(record["files"])
        yield from self._check_system(record["system"])[0]
        before, now = set(record["shadows"]), set(self._shadows(record))
        yield from (f"{path} was added" for path in sorted(now - before))
        yield from (f"{path} was removed" for path in sorted(before - now - record["files"].keys()))
        for kind, subject, answered in record.get("observed", ()):
            observed = Observation(cast(Kind, kind), subject, answered)
            if (answer := self.answer(observed.kind, subject)) != answered:
                yield observations.describe_change(observed, answer)
        if record["root"] not in ("", self._files.root):
            yield "the project moved"

    def hold(self, record: ReadSet) -> bool:
        return next(self.changes(record), None) is None

    def _differences(self, digests: dict[str, str | None]) -> Iterator[str]:
        for path, before in digests.items():
            now = self._files.digest(path)
            if now != before:
                yield f"{path} {'was removed' if now is None else 'changed' if before else 'was added'}"

    def _check_system(self, blob: str) -> tuple[list[str], _Names]:
        if blob not in self._system:
            data = self._store.get(blob)
            if data is None:
                return ["not in the cache"], {}
            digests, names = _parse_system_blob(data)
            self._system[blob] = list(self._differences(digests)), names
        return self._system[blob]

    def _shadows(self, record: ReadSet) -> list[str]:
        found: set[str] = set()
        blob, local = record["system"], _names([*record["files"], *record["probes"]])
        for folder in record["folders"]:
            if (blob, folder) not in self._system_shadows:
                self._system_shadows[blob, folder] = self._files_named(folder, self._check_system(blob)[1])
            found.update(self._system_shadows[blob, folder], self._files_named(folder, local))
        return sorted(found)

    def _files_named(self, folder: str, names: _Names) -> list[str]:
        listed = self._files.listing(folder) | {".."}
        prefix = "" if folder == "." else folder + "/"
        paths = (prefix + name for first in names if first in listed for name in names[first])
        return [path for path in paths if self._files.is_file(path)]
