"""Finds the files of `submit` in a student's folder or zip, however it is laid out. No link is followed."""

import codecs
import contextlib
import posixpath
import re
from collections.abc import Callable, Collection, Iterator
from difflib import SequenceMatcher
from fnmatch import fnmatchcase
from typing import Literal, NamedTuple, TypedDict, final

from ..cache.files import is_glob
from ..plan import scan
from ..plan.sources import ARCHIVES, COMPILED, HEADERS
from .listing import DAMAGE, Listing, Reader, Unusable, base_names, cause, folded, listing
from .platforms.platform import Submission

MAX_FILES, MAX_FILE_BYTES, MOST_LISTED = 200, 4 << 20, 20
_PLAIN_PATH = re.compile(r"\w[\w .+-]{0,99}(/\w[\w .+-]{0,99})*")


@final
class NotRun(TypedDict):
    """Stands in for the result of a kernel that could not be run."""

    status: Literal["missing", "error"]  # `missing` is the student's fault; an `error` is for the teacher
    message: str


class Taken(NamedTuple):
    files: dict[str, bytes]  # by their paths in the project
    lacking: dict[str, NotRun]  # the starters that nothing replaces
    notes: list[str]


def _contents(name: str, read: Reader) -> bytes:
    """Read a file. In text, UTF-16 becomes UTF-8, a BOM is dropped, and line ends become `\\n`."""
    try:
        data = read(MAX_FILE_BYTES + 1)
    except DAMAGE as error:
        raise Unusable(cause(error)) from None
    if len(data) > MAX_FILE_BYTES:
        raise Unusable(f"it is larger than {MAX_FILE_BYTES >> 20} MiB, the limit")
    if name.endswith((*ARCHIVES, ".cubin")):
        return data
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        data = data.decode("utf-16", errors="replace").encode()
    if b"\0" in data:
        return data
    return re.sub(rb"\r+\n|\r", b"\n", data.removeprefix(codecs.BOM_UTF8)).removesuffix(b"\x1a")


def _likeness(given: str, wanted: str) -> int:
    """How many trailing components the two paths have in common, ignoring case."""
    pairs = zip(*(reversed(folded(path).split("/")) for path in (given, wanted)), strict=False)
    return [*(a == b for a, b in pairs), False].index(False)


def _could_mean(path: str, other: str, wanted: str) -> bool:
    """Whether the path may be meant for another starter: `a/kernel.cu` must not replace `b/kernel.cu`."""
    theirs, ours = _likeness(path, other), _likeness(path, wanted)
    if theirs != ours or other == wanted:
        return theirs > ours
    return other.count("/") < wanted.count("/") or ours <= wanted.count("/")


def _candidates(wanted: str, starters: list[str], given: list[str]) -> list[str]:
    """The given paths that match best. Ties go to those nearest the top, then to the exact spelling."""
    ranks = {
        path: (
            -_likeness(path, wanted),
            path.count("/"),
            posixpath.basename(path) != posixpath.basename(wanted),
        )
        for path in given
        if _likeness(path, wanted) and not any(_could_mean(path, other, wanted) for other in starters)
    }
    return [path for path, rank in ranks.items() if rank == min(ranks.values())]


def _some(paths: list[str], most: int = 3) -> str:
    more = f" and {len(paths) - most:,} more" if paths[most:] else ""
    return ", ".join(f"`{path[-120:]}`" for path in paths[:most]) + more


def _missing_message(wanted: str, unused: list[str]) -> str:
    def nearness(path: str) -> float:
        theirs, ours = (folded(posixpath.basename(each))[:200] for each in (path, wanted))
        return SequenceMatcher(None, theirs, ours).ratio()

    near = _some([*sorted(unused[:500], key=nearness, reverse=True), *unused[500:]])
    return f"`{wanted}` was not handed in" + (f"; you handed in {near}" if near else "")


def _matches_glob(parts: list[str], pattern: list[str]) -> bool:
    if pattern[:1] == ["**"]:
        return any(_matches_glob(parts[start:], pattern[1:] or ["*"]) for start in range(len(parts)))
    if not (parts and pattern):
        return parts == pattern
    return fnmatchcase(parts[0], pattern[0]) and _matches_glob(parts[1:], pattern[1:])


def _additional_files(
    unused: list[str], origins: dict[str, str], patterns: list[str]
) -> Iterator[tuple[str, str]]:
    """The C and CUDA files that a glob of `submit` admits: each one's path in the project, and as given.

    Each keeps its position relative to a starter that was found. A new Python file is never taken, since it
    could shadow a module that a reference imports.
    """
    globs = [pattern.split("/") for pattern in patterns if is_glob(pattern)]
    bases = dict.fromkeys((posixpath.dirname(given), posixpath.dirname(to)) for to, given in origins.items())
    for given in (path for path in unused if globs and path.endswith((*COMPILED, *HEADERS))):
        for theirs, ours in bases or [("", "")]:
            to = posixpath.normpath(posixpath.join(ours, posixpath.relpath(f"/{given}", f"/{theirs}")))
            plain = _PLAIN_PATH.fullmatch(to) and not to.startswith("build/") and to.count("/") < 16
            if plain and any(_matches_glob(to.split("/"), glob) for glob in globs):
                yield to, given
                break


def _left_behind(files: dict[str, bytes], unused: list[str], is_free: Callable[[str], bool]) -> list[str]:
    """Notes on included headers that `submit` does not list. The compiler would only call them absent."""
    handed_in = {posixpath.basename(path) for path in unused} - set(map(posixpath.basename, files))
    return [
        f"`{name}` was not taken, since it is not among the files to hand in: move its code into `{path}`"
        for path, data in files.items()
        if path.endswith((*COMPILED, *HEADERS))
        for name in scan.mentions(path, data)[:MAX_FILES]
        if posixpath.basename(name) in handed_in and is_free(posixpath.basename(name))
    ][:3]


def take(
    submission: Submission,
    starters: list[str],
    patterns: list[str],
    is_free: Callable[[str], bool],
    left_out: Collection[str] = (),
) -> Taken:
    """`is_free` says whether a submission may add a file, other than a starter, at a path.

    The starters in `left_out` are not being graded, so no note says that they are lacking.
    """
    with contextlib.ExitStack() as stack:
        try:
            listed = listing(submission.holders, submission.loose, base_names(starters), stack)
        except (Unusable, *DAMAGE) as error:
            why = f"the submission cannot be opened: {cause(error)}"
            lacking: dict[str, NotRun] = {path: {"status": "error", "message": why} for path in starters}
            return Taken({}, lacking, [*submission.notes, why])
        taken = _take(listed, starters, patterns, is_free)
    taken.notes.extend(each["message"] for path, each in taken.lacking.items() if path not in left_out)
    passed_over = _passed_over(submission, listed, taken, is_free)
    return taken._replace(notes=[*submission.notes, *taken.notes, *passed_over])


def _is_upload(path: str, submission: Submission, listed: Listing) -> bool:
    """Whether this file of a folder was uploaded by itself, and is not a zip that was opened."""
    if not submission.is_folder_of_uploads or path.partition("/")[0] in submission.holders:
        return False
    is_opened = path.lower().endswith(".zip") and any(each.startswith(f"{path}/") for each in listed.files)
    return not (is_opened or ".zip/" in path.lower())


def _is_other_version(path: str, names: set[str], is_free: Callable[[str], bool]) -> bool:
    """Whether it is named like `k (1).cu` or `k_final.cu` beside `k.cu`, and is not one of the course's."""
    parts = path.split("/")
    patterns = (
        rf"{re.escape(stem)}[\W\d_].*{re.escape(end)}" for stem, end in map(posixpath.splitext, names)
    )
    is_alike = any(re.fullmatch(pattern, folded(parts[-1])) for pattern in patterns)
    return is_alike and all(is_free("/".join(parts[start:])) for start in range(len(parts)))


def _passed_over(
    submission: Submission, listed: Listing, taken: Taken, is_free: Callable[[str], bool]
) -> Iterator[str]:
    """Notes on the uploads and other versions that nothing was taken from, unless another note names them."""
    for name in listed.shadowed:
        yield f"`{name}` was handed in both by itself and in a zip or folder, whose copy counts"
    used = base_names([*taken.files, *taken.lacking])
    # A header may be listed under two names, and either may be the one that was taken.
    wanted = {read for name, read in submission.loose.items() if folded(name) in used}
    idle = {read: name for name, read in submission.loose.items() if read not in wanted}
    unused = (p for p in listed.files if p not in submission.loose and not base_names([p]) & used)
    held = [p for p in unused if _is_upload(p, submission, listed) or _is_other_version(p, used, is_free)]
    said = " ".join(taken.notes)
    if names := [name for name in (*idle.values(), *held) if f"`{name[-120:]}`" not in said]:
        yield f"not part of what is graded: {_some(names, MOST_LISTED)}"


def _take(listed: Listing, starters: list[str], patterns: list[str], is_free: Callable[[str], bool]) -> Taken:
    given, closed = listed.files, listed.closed
    taken, origins = Taken({}, {}, []), {}
    names = base_names(starters)
    plausible = [path for path in given if folded(posixpath.basename(path)) in names]
    matches = {wanted: _candidates(wanted, starters, plausible) for wanted in starters}
    matched = {path for paths in matches.values() for path in paths}
    unused = [path for path in given if path not in matched]
    for wanted, paths in matches.items():
        try:
            versions = {_contents(wanted, given[path]) for path in paths[:16]}
            if len(versions) > 1:
                raise Unusable(f"`{paths[0]}` and `{paths[1]}` differ, and either could be meant")
        except Unusable as problem:
            taken.lacking[wanted] = {"status": "error", "message": f"`{wanted}` cannot be taken: {problem}"}
            continue
        if not versions and closed:
            taken.lacking[wanted] = {"status": "error", "message": f"`{wanted}` may be in {closed[0]}"}
            continue
        if not versions:
            taken.lacking[wanted] = {"status": "missing", "message": _missing_message(wanted, unused)}
            continue
        taken.files[wanted], origins[wanted] = versions.pop(), paths[0]
        others = [path for path in plausible if path not in matched and _likeness(path, wanted)]
        if others or posixpath.basename(paths[0]) != posixpath.basename(wanted):
            rivals = f", and not {_some(others)}" if others else ""
            taken.notes.append(f"`{paths[0]}` was taken as `{wanted}`{rivals}")
    for to, path in _additional_files(unused, origins, patterns):
        clashes = any(f"{to}/".startswith(f"{p}/") or p.startswith(f"{to}/") for p in taken.files)
        if len(taken.files) >= MAX_FILES + len(starters):
            taken.notes.append(f"only {MAX_FILES} further files were taken, the limit")
            break
        try:
            if is_free(to) and not clashes:
                taken.files[to] = _contents(to, given[path])
        except Unusable as problem:
            taken.notes.append(f"`{path}` cannot be taken: {problem}")
    taken.notes.extend(_left_behind(taken.files, unused, is_free))
    return taken
