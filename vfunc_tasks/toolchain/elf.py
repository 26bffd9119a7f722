"""Just enough ELF to tell code from debug information, and to find a cubin's kernels."""

import hashlib
import re
import struct
from typing import NamedTuple

_SYMTAB, _NOBITS = 2, 8
_FUNCTION, _CUDA_ENTRY = 2, 0x10
# Sections that are not hashed: line tables, tools' notes, and the fat binary, whose cubins are hashed apart.
_NOT_CODE = re.compile(r"debug|^\.note|^\.comment$|^\.nv_fatbin$|^\.shstrtab$")


class Section(NamedTuple):
    name: str
    kind: int
    size: int
    link: int
    info: int
    data: bytes


class Symbol(NamedTuple):
    name: str
    is_kernel: bool
    place: tuple[int, int]  # the index of its section, and its offset there


def _string(table: bytes, offset: int) -> str:
    return table[offset : table.index(b"\0", offset)].decode(errors="replace")


def sections(image: bytes) -> list[Section]:
    """Raises ValueError for anything but little-endian 64-bit ELF."""
    if image[:6] != b"\x7fELF\x02\x01":
        raise ValueError("not a 64-bit ELF file")
    try:
        (start,) = struct.unpack_from("<Q", image, 0x28)
        stride, count, names_index = struct.unpack_from("<HHH", image, 0x3A)
        headers = [struct.unpack_from("<IIQQQQII", image, start + i * stride) for i in range(count)]
        names = image[headers[names_index][4] :][: headers[names_index][5]]
    except (struct.error, IndexError):
        raise ValueError("a damaged ELF file") from None
    found = []
    for name, kind, _, _, at, size, link, info in headers:
        data = b"" if kind == _NOBITS else image[at : at + size]
        found.append(Section(_string(names, name), kind, size, link, info, data))
    return found


def code_digest(image: bytes) -> str:
    """Equal for two cubins or objects that differ only in line tables. Other files are hashed whole."""
    try:
        found = sections(image)
    except ValueError:
        return hashlib.sha256(image).hexdigest()
    digest = hashlib.sha256()
    for section in found:
        if not _NOT_CODE.search(section.name):
            digest.update(f"{section.name}\0{section.size}\0{section.info}\0".encode())
            digest.update(section.data)
    return digest.hexdigest()


def _symbols(found: list[Section]) -> list[Symbol]:
    table = next((section for section in found if section.kind == _SYMTAB), None)
    if table is None:
        return []
    names = found[table.link].data
    return [
        Symbol(_string(names, name), info & 15 == _FUNCTION and bool(other & _CUDA_ENTRY), (section, offset))
        for name, info, other, section, offset, _ in struct.iter_unpack("<IBBHQQ", table.data)
    ]


def kernels(image: bytes) -> list[str]:
    return [symbol.name for symbol in _symbols(sections(image)) if symbol.is_kernel]


def pointed_to(image: bytes, variable: str) -> str | None:
    """The kernel whose address initialises a `__device__` variable."""
    found = sections(image)
    symbols = _symbols(found)
    places = {symbol.place for symbol in symbols if symbol.name == variable}
    for section in found:
        if section.name.startswith(".rel"):
            layout = "<QQ8x" if section.name.startswith(".rela") else "<QQ"
            for offset, info in struct.iter_unpack(layout, section.data):
                if (section.info, offset) in places and symbols[info >> 32].is_kernel:
                    return str(symbols[info >> 32].name)
    return None


def functions(image: bytes) -> list[str]:
    """The names of the code that an object defines, and of all that it needs from elsewhere."""
    found = sections(image)
    code = {0, *(index for index, section in enumerate(found) if section.name.startswith(".text"))}
    return [symbol.name for symbol in _symbols(found) if symbol.place[0] in code]
