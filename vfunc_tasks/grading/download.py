"""Divides a class's folder or zip into submissions, one for each student or group."""

import contextlib
import itertools
import os
import zipfile
from collections.abc import Callable

from ..errors import UsageError
from ..plan.sources import HEADERS
from . import listing
from .listing import DAMAGE, Entry, Reader, base_names, folded
from .platforms import PLAIN, PLATFORMS
from .platforms.platform import Part, Platform, Submission

MAX_SUBMISSIONS, MAX_AT_TOP, MAX_IN_ZIP = 10_000, 100_000, 500_000

Warn = Callable[[str], None]


def one(path: str, starters: list[str]) -> Submission:
    """A single file may still have the prefix that a platform gave it."""
    if not os.path.exists(path):
        raise UsageError(f"there is no folder, zip or file `{path}`")
    entry, wanted = listing.on_disk(path), base_names(starters)
    if entry.holds_files:
        return _plain(entry)
    parts = [] if folded(entry.name) in wanted else _recognise([entry], "")[1]
    if parts:
        return _assemble(parts, wanted)._replace(name=entry.title)
    return Submission(entry.title, entry.title, {}, {entry.name: entry.read})


def find(
    path: str, starters: list[str], left_out: list[str], warn: Warn, stack: contextlib.ExitStack
) -> tuple[Platform, list[Submission]]:
    """Entries whose real paths are in `left_out` are skipped. `stack` keeps a zip open for reading."""
    wanted = base_names(starters)
    name, entries = _in_folder(path, left_out) if os.path.isdir(path) else _in_zip(path, wanted, stack)
    entries.sort(key=lambda entry: (folded(entry.name), entry.name))
    platform, parts = _recognise(entries, name)
    students = _by_student(parts)
    if platform.has_common_names and all(part.entry.holds_files for part in parts):
        students = _kept_apart(students, wanted, warn)
    named = {part.entry.name for part in parts}
    others = [entry for entry in entries if entry.name not in named]
    if strays := ", ".join(entry.name for entry in others if not entry.holds_files):
        what = f"named in {platform.name}'s way" if parts else "a folder"
        warn(f"neither {what} nor a zip, so not graded: {strays}")
    found = [(each[0].entry.name, _assemble(each, wanted)) for each in students]
    if empty := ", ".join(each.name for _, each in found if not each.has_upload):
        warn(f"no file was uploaded, so look for typed text or a link: {empty}")
    found += [(entry.name, _plain(entry)) for entry in others if entry.holds_files]
    if len(found) == 1 and not parts:
        _warn_if_download(found[0][1].holders[""], warn, stack)
    if not found or len(found) > MAX_SUBMISSIONS:
        why = f"over {MAX_SUBMISSIONS:,} submissions, the limit"
        why = why if found else "no subfolder or zip, and no file from Canvas, Moodle or Blackboard"
        raise UsageError(f"`{path}` has {why}", "" if found else f"for one submission: `vfunc grade {path}`")
    return platform, _named_apart(sorted(found, key=lambda pair: (folded(pair[0]), pair[0])), warn)


def _by_student(parts: list[Part]) -> list[list[Part]]:
    students: dict[tuple[str, str], list[Part]] = {}
    for part in parts:
        students.setdefault((folded(part.label), part.id), []).append(part)
    return list(students.values())


def _kept_apart(students: list[list[Part]], wanted: set[str], warn: Warn) -> list[list[Part]]:
    """Zips that seem to be one student's may be several students', if each holds the same piece of work."""
    several = [parts for parts in students if len(parts) > 1]
    if not any(_has_rivals(parts, wanted) for parts in several):
        return students
    names = ", ".join(part.entry.name for parts in several for part in parts)
    warn(f"these may not be one student's, so each is graded by itself: {names}")
    return [[part] for parts in students for part in parts]


def _has_rivals(parts: list[Part], wanted: set[str]) -> bool:
    """Whether two of these zips have one of the wanted files, and neither was renamed for its namesake."""
    renamed_from = {name for part in parts for name in part.names[1:]}
    held: list[str] = []
    for part in (part for part in parts if renamed_from.isdisjoint(part.names[:1])):
        with contextlib.suppress(listing.Unusable, *DAMAGE), contextlib.ExitStack() as stack:
            held += wanted & base_names(listing.listing({"": part.entry}, {}, wanted, stack).files)
    return len(set(held)) < len(held)


def _limit(path: str, count: int, most: int) -> None:
    if count > most:
        raise UsageError(f"`{path}` has over {most:,} files, the limit", "grade the class in parts")


def _in_folder(path: str, left_out: list[str]) -> tuple[str, list[Entry]]:
    try:
        names = os.listdir(path)
    except OSError as error:
        raise UsageError(f"`{path}` cannot be read: {listing.cause(error)}") from None
    _limit(path, len(names), MAX_AT_TOP)
    paths = (os.path.join(path, name) for name in names if not listing.is_junk(name))
    entries = [listing.on_disk(each) for each in paths if os.path.realpath(each) not in left_out]
    # Opening a FIFO that is named like a zip would wait for ever.
    usable = [e if e.is_folder or os.path.isfile(e.path) else Entry(e.name, False) for e in entries]
    return listing.on_disk(path).name, usable


def _in_zip(path: str, wanted: set[str], stack: contextlib.ExitStack) -> tuple[str, list[Entry]]:
    if not os.path.isfile(path):
        raise UsageError(f"there is no folder or zip `{path}`")
    try:
        # Several threads read it. Given a file object, zipfile leaves the closing to its owner.
        archive = zipfile.ZipFile(stack.enter_context(open(path, "rb")))  # noqa: SIM115
    except DAMAGE as error:
        help = "download it again, or unpack it first"
        raise UsageError(f"`{path}` cannot be opened as a zip: {listing.cause(error)}", help) from None
    _limit(path, len(archive.infolist()), MAX_IN_ZIP)
    name, entries = listing.on_disk(path).title, listing.top_of(listing.in_zip(archive))
    # Zipping a folder puts everything below the folder's name.
    if len(entries) == 1 and entries[0].is_folder and not _recognise(entries, name)[1]:
        inner = listing.top_of(entries[0].members)
        if not any(folded(entry.name) in wanted for entry in inner):
            name, entries = entries[0].name, inner
    _limit(path, len(entries), MAX_AT_TOP)
    return name, entries


def _recognise(entries: list[Entry], download: str) -> tuple[Platform, list[Part]]:
    """The platform that accounts for the most entries."""
    readings = ((platform, platform.parts(entries, download)) for platform in (PLAIN, *PLATFORMS))
    return max(readings, key=lambda reading: len(reading[1]))


def _warn_if_download(entry: Entry, warn: Warn, stack: contextlib.ExitStack) -> None:
    with contextlib.suppress(listing.Unusable, *DAMAGE):
        inner = listing.top_of(itertools.islice(entry.files(stack), listing.MAX_ENTRIES))
        if name := _recognise(inner, entry.title)[0].name:
            advice = f"if it is {name}'s download, give it to --submissions"
            warn(f"`{entry.name}` is graded as one submission; {advice}")


def _plain(entry: Entry) -> Submission:
    return Submission(entry.title, entry.title, {"": entry}, {})


def _superseded(earlier: Part, later: Part) -> str:
    return f"`{later.entry.name}` counts, and not the earlier `{earlier.entry.name}`"


def _holders(parts: list[Part], notes: list[str]) -> list[Part]:
    """The folders and zips, less those that were uploaded again. The newest come first in `parts`."""
    kept: list[Part] = []
    newer: dict[str, Part] = {}
    for part in (part for part in parts if part.entry.holds_files):
        if part.names and part.names[0] in newer:
            notes.append(_superseded(part, newer[part.names[0]]))
        else:
            kept.append(part)
            newer = dict.fromkeys(part.names, part) | newer
    return kept


def _assemble(every: list[Part], wanted: set[str]) -> Submission:
    """One student's parts as a submission. One that has a folder or zip is named after it."""
    every = sorted(every, key=lambda part: (part.attempt, part.kind == "work", part.upload), reverse=True)
    first, notes = every[0], list[str]()
    parts = [part for part in every if part.attempt == first.attempt]
    if earlier := sorted({part.attempt for part in every} - {first.attempt}):
        notes.append(f"the attempt of {first.attempt} counts, and not that of {' or '.join(earlier)}")
    notes += [
        f"`{p.entry.name}` has typed text or a link, which is not graded" for p in parts if p.kind == "text"
    ]
    notes += [note for part in parts for note in part.notes]
    held = _holders(parts, notes)
    uploads = [part for part in held if part.kind == "work"]
    if len(uploads) > 1:
        notes.append("taken together: " + ", ".join(f"`{part.entry.name}`" for part in uploads))
    holders = {"" if [part] == (uploads or held) else part.entry.name: part.entry for part in held}
    loose = _loose_files([p for p in parts if p.kind == "work" and not p.entry.holds_files], wanted, notes)
    by_id = first.id if first.label in ("", first.id) else f"{first.label}_{first.id}"
    name = next((part.entry.title for part in held if part.kind == first.kind), by_id)
    whole = Submission(name, first.id, holders, loose, first.label, first.late, first.feedback_name, notes)
    return whole._replace(has_upload=first.kind == "work", is_folder_of_uploads=first.is_folder_of_uploads)


def _loose_files(parts: list[Part], wanted: set[str], notes: list[str]) -> dict[str, Reader]:
    """The files by the names that the student gave them. The newest come first in `parts`."""
    chosen: dict[str, Part] = {}
    for part in parts:
        names = part.names or (part.entry.name,)
        name = next((name for name in names if folded(name) in wanted), names[0])
        if name in chosen:
            notes.append(_superseded(part, chosen[name]))
        else:
            chosen[name] = part
    # `tile-2.cuh` may be the student's own name or a renamed `tile.cuh`, so it can be included as either.
    aliases = {name: p for p in reversed(chosen.values()) for name in p.names if name.endswith(HEADERS)}
    aliases = {name: part for name, part in aliases.items() if folded(name) not in wanted}
    notes += [_superseded(p, aliases[name]) for name, p in chosen.items() if aliases.get(name, p) is not p]
    return {name: part.entry.read for name, part in (chosen | aliases).items()}


def _named_apart(found: list[tuple[str, Submission]], warn: Warn) -> list[Submission]:
    """Where a name is taken, the submission gets the full name of its entry, which is given beside it."""
    named: dict[str, Submission] = {}
    for entry, each in found:
        title = entry if each.name in named else each.name
        while title in named:
            title += "+"
        if title != each.name:
            warn(f"there are two of `{each.name}`; one is `{title}`")
        named[title] = each._replace(name=title)
    return list(named.values())
