"""Facts about files and variables that a run depended on, in a form that can be checked again later.

The process that runs the project's Python records these observations. The engine stores them with the
result, and reuses the result only while each observation still has the same answer.
"""

import hashlib
import json
import os
import stat
from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple

from .disk import names_in

Kind = Literal[
    "contents",  # of a regular file; the engine hashes it, so it has no answer here
    "resident",  # likewise, for a module that stays loaded as long as its process lives
    "type",  # whether a path is absent, a file, a folder or something else
    "link",  # where a path points, if it is a link
    "status",  # a path's size, permissions and time of modification
    "listing",  # the names in a folder
    "glob",  # likewise, for a folder that is searched; the subject is FOLDER/PATTERN
    "module",  # what importing NAME would find in FOLDER; the subject is FOLDER/NAME
    "variable",  # of the environment
    "untracked",  # the subject says what the code did that cannot be checked later
]
Question = tuple[Kind, str]  # an observation without its answer
ABSENT, FILE, FOLDER, SPECIAL = "absent", "file", "folder", "special"


class Observation(NamedTuple):
    kind: Kind
    subject: str
    answer: str = ""

    def encode(self) -> str:
        """Encode it for the `read` list of a harness's reply. A `contents` observation is just the path."""
        return self.subject if self.kind == "contents" else json.dumps(self)


def decode(text: str) -> Observation:
    return Observation(*json.loads(text)) if text.startswith("[") else Observation("contents", text)


def answer(kind: Kind, subject: str, root: str, listing: Callable[[str], Iterable[str]] = names_in) -> str:
    """The observation's current answer. A path in `subject` is absolute; `root` is the project's folder."""
    if kind == "variable":
        return repr(os.environ.get(subject))
    if kind == "module":
        return _module(subject, listing)
    if kind == "glob":
        return answer("listing", os.path.dirname(subject), root, listing)
    if kind == "listing":
        ours = {"__pycache__", "build"} if os.path.normpath(subject) == root else {"__pycache__"}
        names = [(name, type_of(f"{subject}/{name}")) for name in sorted(set(listing(subject)) - ours)]
        return hashlib.sha256(ascii([type_of(subject), names]).encode()).hexdigest()
    try:
        if kind == "link":
            return os.readlink(subject)
        if kind == "status":
            found = os.stat(subject)
            return f"{found.st_size} {found.st_mode:o} {found.st_mtime_ns}"
    except (OSError, ValueError):
        return ""
    return type_of(subject)


def type_of(path: str) -> str:
    try:
        mode = os.stat(path).st_mode
    except (OSError, ValueError):
        return ABSENT
    return FILE if stat.S_ISREG(mode) else FOLDER if stat.S_ISDIR(mode) else SPECIAL


def _module(subject: str, listing: Callable[[str], Iterable[str]]) -> str:
    folder, name = os.path.split(subject)
    found = []
    for entry in listing(folder):
        if entry == name:
            found.append(f"{name}/__init__.py" if os.path.isfile(f"{subject}/__init__.py") else name)
        elif entry.startswith(f"{name}.") and entry.endswith((".py", ".so")):
            found.append(entry)
    return " ".join(sorted(found))


def describe_change(before: Observation, now: str) -> str:
    kind, subject, answered = before
    if kind == "listing":
        return f"the names in {subject}/ changed"
    folder, name = os.path.split(subject)
    if kind == "glob":
        return f"the names in {folder or '.'}/ changed"
    if kind == "module":
        return f"what `import {name}` finds in {folder or '.'}/ changed"
    if kind == "type" and ABSENT in (answered, now):
        return f"{subject} was {'removed' if now == ABSENT else 'added'}"
    return f"{subject} points elsewhere" if kind == "link" else f"{subject} changed"
