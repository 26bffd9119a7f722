"""The files that native code is told to use: absolute paths in its arguments, variables and string literals.

A program runs in a scratch folder that holds only its `data`, so a relative path can lead to nothing else.
"""

import os
import re
from collections.abc import Iterable, Iterator

from ...cache import observations
from ...cache.disk import names_in, signature
from ...cache.observations import ABSENT, FILE, FOLDER, Observation
from ...plan import scan

MOST_ENTRIES = 2000
# A path starts a word, or follows `--option=`, `-o`, or a list's separator.
_PATH_START = re.compile(r"(?:^|(?<=[=,:;@\s])|(?<=^-\w))/(?=[^/\s])")
_SEPARATOR = re.compile(r"[,:;\s]")
# With two parts at least, since "/s" is more often a unit. A format such as "/data/in/%d" gives its folder.
_LITERAL = re.compile(rb'"(/[^"/%\\\n]+/[^"%\\\n]+?)(?:/[^"/%\\\n]*%[^"\n]*)?\\?"')
_HARMLESS = ("/dev/null", "/dev/zero", "/dev/stdin", "/dev/stdout", "/dev/stderr")


def _is_kernel_interface(path: str) -> bool:
    return f"{path}/".startswith(("/proc/", "/sys/", "/dev/")) and not f"{path}/".startswith("/dev/shm/")


def _plausible(path: str) -> bool:
    return os.path.lexists("/" + path.split("/")[1])


def in_words(words: Iterable[str]) -> list[str]:
    """The paths in arguments or in the values of variables."""
    found: list[str] = []
    for word in words:
        for start in _PATH_START.finditer(word):
            rest = word[start.start() :]
            found += [rest, _SEPARATOR.split(rest)[0]]
    return [path for path in dict.fromkeys(found) if path not in _HARMLESS and _plausible(path)]


def in_source(text: bytes) -> list[str]:
    """The paths in the string literals of C or C++."""
    literals = _LITERAL.findall(scan.without_comments(text)) if b'"/' in text else []
    return [
        path for path in map(os.fsdecode, literals) if _plausible(path) and not _is_kernel_interface(path)
    ]


class Snapshot:
    """The named files and all that is in the named folders, as they are before a run."""

    def __init__(self, paths: Iterable[str], root: str) -> None:
        self._root = root
        self._observed: list[Observation] = []
        for path in dict.fromkeys(paths):
            self._observed += self._survey(path)
        self._signatures = {
            each.subject: signature(each.subject) for each in self._observed if each.kind != "untracked"
        }

    def _survey(self, path: str) -> list[Observation]:
        found: list[Observation] = []
        for each in self._walk(path):
            if each.kind == "untracked":
                return [each]
            if len(found) == MOST_ENTRIES:
                return [
                    Observation("untracked", f"it is given {path}, which holds over {MOST_ENTRIES:,} files")
                ]
            found.append(each)
        return found

    def _walk(self, path: str) -> Iterator[Observation]:
        found = None if _is_kernel_interface(path) else observations.type_of(path)
        if found == FILE:
            yield Observation("contents", path)
        elif found == ABSENT:
            yield Observation("type", path, ABSENT)
        elif found == FOLDER:
            yield Observation("listing", path, observations.answer("listing", path, self._root))
            for name in names_in(path):
                if name != "__pycache__" and os.path.normpath(f"{path}/{name}") != f"{self._root}/build":
                    yield from self._walk(os.path.join(path, name))
        else:
            yield Observation("untracked", f"it is given {path}, which is not a regular file")

    def after_run(self) -> list[Observation]:
        """A path that the run itself changed may be an input too, so it makes the result untracked."""
        for path, before in self._signatures.items():
            if signature(path) != before:
                return [Observation("untracked", f"{path} changed while it ran")]
        return self._observed
