"""Lists and reads the files in folders and zips. Nothing is unpacked, and no link within one is followed."""

import contextlib
import io
import os
import re
import stat
import unicodedata
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple

MAX_ENTRIES, MAX_INNER_ZIP_BYTES, MAX_INNER_ZIPS = 20_000, 64 << 20, 8
DAMAGE = (OSError, EOFError, ValueError, RuntimeError, NotImplementedError, zipfile.BadZipFile, zlib.error)
_ONLY_ZIPS = "only folders and zips are opened"
_UNOPENED = (".tar", ".gz", ".tgz", ".bz2", ".xz", ".rar", ".7z")

Reader = Callable[[int], bytes]  # reads a file, up to the given number of bytes
Files = Iterable[tuple[str, Reader]]


class Unusable(Exception):
    pass


def decoded(name: str) -> str:
    """Decode a file's name. One that is not UTF-8 most likely comes from Windows."""
    try:
        return os.fsencode(name).decode()
    except UnicodeDecodeError:
        return os.fsencode(name).decode("cp1252", errors="replace")


def is_junk(name: str) -> bool:
    """Someone who has only one name may be enrolled as `. NAME`, which is no hidden file."""
    is_hidden = name.startswith(".") and not name.startswith((". ", "., "))
    return is_hidden or name in ("__MACOSX", "__pycache__", "Thumbs.db", "desktop.ini")


def folded(text: str) -> str:
    return unicodedata.normalize("NFC", text).casefold()


def base_names(paths: Iterable[str]) -> set[str]:
    return {folded(os.path.basename(path)) for path in paths}


def _read_file(path: str, most: int) -> bytes:
    with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
        return file.read(most)


def _read_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo, most: int) -> bytes:
    if member.flag_bits & 1:
        raise Unusable("the zip has a password")
    # zipfile limits the output only for these two methods. With others, a few bytes could fill the memory.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise Unusable("the zip is compressed by another method than the usual deflate")
    with archive.open(member) as file:
        return file.read(most)


def _refuse_link(most: int) -> bytes:
    raise Unusable("it is a link or a special file, and only plain files are taken")


def _in_folder(top: str) -> Iterator[tuple[str, Reader]]:
    def refuse(error: OSError) -> None:
        raise error

    for folder, folders, names in os.walk(top, onerror=refuse):
        folders[:] = sorted(
            name
            for name in folders
            if not is_junk(name) and not os.path.exists(f"{folder}/{name}/pyvenv.cfg")
        )
        for name in sorted(names):
            plain = stat.S_ISREG(os.lstat(path := f"{folder}/{name}").st_mode)
            yield decoded(os.path.relpath(path, top)), partial(_read_file, path) if plain else _refuse_link


def in_zip(archive: zipfile.ZipFile) -> Iterator[tuple[str, Reader]]:
    """Folders are listed too, with a slash at the end, so that a student's empty one is not overlooked."""
    for member in archive.infolist():
        name = member.filename
        if not member.flag_bits & 0x800:  # macOS writes UTF-8 without saying so
            with contextlib.suppress(UnicodeError):
                name = name.encode("cp437").decode()
        link = stat.S_ISLNK(member.external_attr >> 16)
        yield name, _refuse_link if link else partial(_read_member, archive, member)


def cause(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error)


def _parts(name: str) -> list[str]:
    """The components of a path, or none if it is an operating system's litter."""
    parts = [part for part in re.split(r"[/\\]", name) if part not in ("", ".", "..")]
    return [] if any(map(is_junk, parts)) else parts


def _zip_in_memory(read: Reader) -> zipfile.ZipFile:
    if len(data := read(MAX_INNER_ZIP_BYTES + 1)) > MAX_INNER_ZIP_BYTES:
        raise Unusable(f"it is larger than {MAX_INNER_ZIP_BYTES >> 20} MiB, the limit for a zip in another")
    return zipfile.ZipFile(io.BytesIO(data))


class Entry(NamedTuple):
    """A folder or file at the top of a download. It is on disk at `path`, or else in the download's zip."""

    name: str
    is_folder: bool
    read: Reader = _refuse_link
    path: str = ""
    members: Files = ()  # of a folder in a zip

    @property
    def holds_files(self) -> bool:
        return self.is_folder or self.name.lower().endswith((".zip", *_UNOPENED))

    @property
    def title(self) -> str:
        """The name of the submission that this would be by itself."""
        return self.name if self.is_folder else re.sub(r"(?i)(?<=.)\.zip$", "", self.name)

    def files(self, stack: contextlib.ExitStack) -> Files:
        """What this folder or zip holds."""
        if self.is_folder:
            return _in_folder(self.path) if self.path else self.members
        if not self.name.lower().endswith(".zip"):
            raise Unusable(_ONLY_ZIPS)
        archive = zipfile.ZipFile(self.path) if self.path else _zip_in_memory(self.read)
        return in_zip(stack.enter_context(archive))


def on_disk(path: str) -> Entry:
    name = decoded(os.path.basename(os.path.abspath(path)))
    return Entry(name, os.path.isdir(path), partial(_read_file, path), path)


def top_of(files: Files) -> list[Entry]:
    """The files at the top of a zip or of a folder in one, and the folders that hold the rest."""
    loose, folders = [], dict[str, list[tuple[str, Reader]]]()
    for name, read in files:
        parts, end = _parts(name), "/" if name.endswith(("/", "\\")) else ""
        if len(parts) > 1 or (parts and end):
            folders.setdefault(parts[0], []).append(("/".join(parts[1:]) + end, read))
        elif parts:
            loose.append(Entry(parts[0], False, read))
    return [*loose, *(Entry(name, True, members=members) for name, members in folders.items())]


class Listing(NamedTuple):
    files: dict[str, Reader]
    closed: list[str]  # a phrase for each archive that cannot be opened
    shadowed: list[str]  # loose files that are left out, since a folder or zip has one of that name


def _next_zips(names: Iterable[str], tried: set[str]) -> list[str]:
    zips = [name for name in names if name.lower().endswith(".zip") and name not in tried]
    return zips[: MAX_INNER_ZIPS - len(tried)]


def listing(
    holders: dict[str, Entry], loose: dict[str, Reader], wanted: set[str], stack: contextlib.ExitStack
) -> Listing:
    """A submission's files. Those of a holder are listed below its key, which is empty for the main one.

    A zip inside a submission counts as a folder, since course sites nest them. A zip inside that one is
    opened only while one of the `wanted` names is lacking.
    """
    found: dict[str, Reader] = {}
    closed, tried = dict[str, str](), set[str]()

    def add(prefix: str, entries: Files) -> None:
        for name, read in entries:
            if name.endswith(("/", "\\")):
                continue
            if len(found) == MAX_ENTRIES:
                raise Unusable(f"it has over {MAX_ENTRIES:,} files, the limit")
            if parts := _parts(name):
                found[prefix + "/".join(parts)] = read

    for name, holder in holders.items():
        try:
            add(f"{name}/" if name else "", holder.files(stack))
        except (Unusable, *DAMAGE) as error:
            if len(holders) == 1 and not loose:
                raise
            closed[name or holder.name] = cause(error)
    while zips := _next_zips(found, tried):
        tried.update(zips)
        for name in zips:
            try:
                add(f"{name}/", in_zip(_zip_in_memory(found[name])))
            except (Unusable, *DAMAGE) as error:
                closed[name] = cause(error)
        if wanted <= base_names([*found, *loose]):
            break
    for name in (name for name in found if name not in tried):
        if name.lower().endswith((".zip", *_UNOPENED)):
            is_zip = name.lower().endswith(".zip")
            closed.setdefault(name, "there are too many zips" if is_zip else _ONLY_ZIPS)
    held = base_names(found)
    shadowed = [name for name in loose if folded(name) in held]
    found |= {name: read for name, read in loose.items() if name not in shadowed}
    phrases = [f"`{name[-120:]}`, which cannot be opened: {why}" for name, why in closed.items()]
    return Listing(found, phrases, shadowed)
