"""Finds the shared libraries that a program will load, without starting it or the dynamic loader.

A linker lists only the libraries on its command line, and not those that they need in turn.
"""

import mmap
import os
import re
import struct
from collections.abc import Callable

_DYNAMIC_SECTION = 6
_NEEDED, _RPATH, _RUNPATH = 1, 15, 29
_ORIGIN = re.compile(r"\$ORIGIN|\$\{ORIGIN\}")

_Tags = dict[int, list[str]]


def searched(program: bytes, library_path: str, is_system: Callable[[str], bool]) -> list[str]:
    """Every path outside the system's folders at which the loader may look for one of its libraries.

    Empty if there is no library at any of them, so that an ordinary program depends on no path.
    """
    paths: dict[str, None] = {}
    found = False
    # Each item has a file's tags, its folder, and the RPATH of the files that need it.
    pending = [(_tags(program), "$ORIGIN", list[str]())]
    for tags, origin, inherited in pending:
        rpath = [*_folders(tags[_RPATH], origin), *inherited]
        folders = [*rpath, *library_path.split(":"), *_folders(tags[_RUNPATH], origin)]
        for path in (os.path.join(folder, name) for name in tags[_NEEDED] for folder in ("", *folders)):
            # A relative path starts in the program's scratch folder, which holds only its `data`.
            if not os.path.isabs(path):
                continue
            path = os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
            if path not in paths and not is_system(path):
                paths[path] = None
                if os.path.isfile(path):
                    found = True
                    pending.append((_tags_of_file(path), os.path.dirname(path), rpath))
    return list(paths) if found else []


def needed(library: bytes) -> list[str]:
    """The names of the libraries that this one is linked with."""
    return _tags(library)[_NEEDED]


def _folders(lists: list[str], origin: str) -> list[str]:
    return [_ORIGIN.sub(lambda _: origin, folder) for each in lists for folder in each.split(":")]


def _tags_of_file(path: str) -> _Tags:
    try:
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as image:
            return _tags(image)
    except (OSError, ValueError):
        return _tags(b"")


def _tags(image: bytes | mmap.mmap) -> _Tags:
    """The libraries and search paths that a 64-bit ELF file names. Any other file names none."""
    tags: _Tags = {_NEEDED: [], _RPATH: [], _RUNPATH: []}
    if image[:6] != b"\x7fELF\x02\x01":
        return tags
    try:
        start, stride, count = struct.unpack_from("<Q10xHH", image, 0x28)
        sections = [struct.unpack_from("<4xI16xQQI", image, start + i * stride) for i in range(count)]
        for _, offset, size, link in (each for each in sections if each[0] == _DYNAMIC_SECTION):
            for tag, value in struct.iter_unpack("<qQ", image[offset : offset + size]):
                if tag in tags:
                    begin = sections[link][1] + value
                    tags[tag].append(os.fsdecode(image[begin : image.find(b"\0", begin)]))
    except (struct.error, IndexError, OverflowError):
        pass  # the loader refuses a damaged file, so the run fails
    return tags
