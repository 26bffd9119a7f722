"""Find the user's lines that lead to a part of a library that is not emulated.

Which parts of its templates a source uses is known only once it is compiled. Each such part is then an
undefined symbol of the object, whose functions are in sections of their own.
"""

import os
import re
from collections.abc import Callable

from ..libraries import LIBRARIES
from ..refusals import PREFIX, Refusal
from ..unsupported import DRIVER_API
from .wrappers import LACKS, RealHeaders

_SYMBOL = re.compile(r"(?m)^[0-9a-f]+ .{7} (\S+)\t[0-9a-f]+ +(?:\.\w+ )?(\S+)$")
_RELOCATION = re.compile(r"(?m)^RELOCATION RECORDS FOR \[(.+)\]:$|^([0-9a-f]+) R_\w+ +([^\s+-]+)")
_FOR_LATER_ARCH = re.compile(r"__cuda_(?:ptx_)?(\w+?)_(?:is_)?not_supported_(?:before|on|in)_\w+")
_PLACE = re.compile(r"(?m)^(?:\./)*(.+):(\d+)")

Run = Callable[[list[str]], str]


def undefined_uses(path: str, users_files: set[str], real: RealHeaders, run: Run) -> list[Refusal]:
    """`run` returns what a command prints."""
    symbols = run(["nm", "--undefined-only", "--format=posix", path]).splitlines()
    names = (line.split()[0] for line in symbols)
    pending = [(name, construct) for name in names if (construct := _construct(name, users_files, real))]
    if not pending:
        return []
    listing = run(["objdump", "--syms", "--reloc", path])
    section_of = {name: section for section, name in _SYMBOL.findall(listing) if section != "*UND*"}
    users: dict[str, dict[str, list[str]]] = {}  # by what is used: each user's section, and the offsets there
    section = ""
    for heading, offset, target in _RELOCATION.findall(listing):
        section = heading or section
        if offset and section.startswith((".text", ".data")):
            users.setdefault(section_of.get(target, target), {}).setdefault(section, []).append(offset)
    files = {os.path.abspath(file): file for file in users_files}
    found, seen = list[Refusal](), set[str]()
    for used, construct in pending:
        for section, offsets in users.get(used, {}).items():
            frames = run(["addr2line", "-ai", "-e", path, "-j", section, *offsets])
            for stack in re.split(r"(?m)^0x\w+$", frames)[1:]:
                places = ((files.get(os.path.abspath(file)), line) for file, line in _PLACE.findall(stack))
                if place := next((f"{file}:{line}" for file, line in places if file and line != "0"), None):
                    found.append(Refusal(construct, place))
                elif section not in seen:
                    seen.add(section)
                    pending.append((section, construct))
    return list(dict.fromkeys(found))


def _construct(symbol: str, users_files: set[str], real: RealHeaders) -> str:
    """What a library's undefined symbol stands for; empty for any other symbol."""
    if symbol.startswith(PREFIX):
        reason = bytes.fromhex(symbol.removeprefix(PREFIX)).decode(errors="replace")
        construct, _, place = reason.removeprefix("needs a GPU: ").rpartition(" (")
        file = place.rpartition(":")[0]
        return "" if file in users_files else f"{construct}, in NVIDIA's {os.path.basename(file)}"
    if symbol.startswith(LACKS):
        return symbol.removeprefix(LACKS).replace("dlopen", "CUDA's driver API") + ", in CCCL"
    if DRIVER_API.fullmatch(symbol) and real.is_drivers(symbol):
        return symbol.partition("_")[0]
    if later := _FOR_LATER_ARCH.search(symbol):
        return f"{later[1]} from libcu++"
    library = next((each for each in LIBRARIES if each.support and re.fullmatch(each.names, symbol)), None)
    return f"{symbol.removesuffix('_v2')} from {library.title}" if library else ""
